"""The paired comparison of two runs."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.labels.people import TEACHES
from graphreact_ray.labels.space import NO_ANSWER, NO_CLASS, LabelSpace
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run.guide import Guide
from graphreact_ray.run.settings import StoredSettings, spell_setting
from graphreact_ray.tables.rows import respelled

_Z = 1.96
_UNSET = "the default"
_CHANGE_NO_LABEL = ("run.", "ray.", "price.", "source.", "embedding.", "graph.", "estimate.", "sweep.", "train.")


@dataclass(frozen=True)
class Comparison:
    shared: int
    agreement: float | None  # The share with the same label, among the nodes that no person labelled in either run.
    scored: int
    accuracies: tuple[float, float] | None
    only_first: int  # The number of nodes that only the first run got right.
    only_second: int
    on_audit: bool  # Whether the runs are judged by an audit, rather than by the graph's true labels.

    @property
    def gap(self) -> tuple[float, float, float]:
        """The first run's lead in accuracy, and the ends of its 95% interval (Agresti and Min, 2005)."""
        first, second, total = self.only_first + 0.5, self.only_second + 0.5, self.scored + 2
        centre = (first - second) / total
        reach = _Z * math.sqrt(first + second - (first - second) ** 2 / total) / total
        return (self.only_first - self.only_second) / self.scored, max(-1, centre - reach), min(1, centre + reach)


def differences(first: ScoredRun, second: ScoredRun) -> dict[str, tuple[str, str]]:
    """Return what each of two runs had to go on, where that differs. Their settings come last."""
    one, other = _inputs(first), _inputs(second)
    return {
        name: pair for name in one | other if (pair := (one.get(name, _UNSET), other.get(name, _UNSET)))[0] != pair[1]
    }


def _inputs(scored_run: ScoredRun) -> dict[str, str]:
    run = scored_run.run
    answers, people = run.store.answer_counts(), scored_run.people
    inputs = {
        "answers": ", ".join(f"{count:,} from {by}" for by, count in answers.items()) or "none",
        "labels from people": f"{len(people.nodes(TEACHES)):,}",
        "the number of categories": f"{len(run.space):,}",
        "categories with a description": f"{len(Guide.of(run.store).descriptions):,}",
        "the graph's version": run.spec.digests.graph,
    }
    given = StoredSettings.of(run.store).last
    shown = (key for key in given if not key.startswith(_CHANGE_NO_LABEL))
    return inputs | {f"`{key}`": spell_setting(given[key]) for key in shown}


def compare(first: ScoredRun, second: ScoredRun, on_audit: bool = False) -> Comparison | None:
    """Compare two runs on the ids that they share, matching their classes by name. Return None if they share no id.

    With `on_audit`, the audit of either run judges both. Nodes whose label a person gave to either run are not scored.
    """
    in_second = np.asarray(pc.index_in(first.ids, second.ids).fill_null(-1))
    if not (in_second >= 0).any():
        return None
    spaces = (first.run.space, second.run.space)

    def shared(run: ScoredRun, rows: np.ndarray) -> np.ndarray:
        return _renumbered(rows[in_second >= 0 if run is first else in_second[in_second >= 0]], run.run.space, spaces)

    one, other = (shared(run, run.own) for run in (first, second))
    is_same = (one["predicted"] == other["predicted"])[~one["by_person"] & ~other["by_person"]]
    agreement = float(is_same.mean()) if len(is_same) else None
    one, other = (shared(run, run.judged_by(run.audit.uniform) if on_audit else run.rows) for run in (first, second))
    if on_audit:
        for rows, partner in ((one, other), (other, one)):
            rows["truth"] = np.where(rows["truth"] == UNLABELLED, partner["truth"], rows["truth"])
    scored = (one["truth"] != UNLABELLED) & (one["truth"] == other["truth"]) & ~one["by_person"] & ~other["by_person"]
    first_right, second_right = ((rows["predicted"] == rows["truth"])[scored] for rows in (one, other))
    accuracies = (float(first_right.mean()), float(second_right.mean())) if len(first_right) else None
    alone = (int((first_right & ~second_right).sum()), int((second_right & ~first_right).sum()))
    return Comparison(len(one), agreement, len(first_right), accuracies, *alone, on_audit)


def _renumbered(rows: np.ndarray, space: LabelSpace, spaces: tuple[LabelSpace, LabelSpace]) -> np.ndarray:
    """Renumber the rows' classes so that a name has the same number in both runs.

    If only one run has the class of `policy.other`, that class becomes `NO_CLASS`.
    """
    names, *lists = (respelled(each.classes, spaces[0].classes) for each in (space, *spaces))
    numbers = {name: number for number, name in enumerate(dict.fromkeys([*lists[0], *lists[1]]))}
    new = np.array([*map(numbers.get, names), NO_CLASS, NO_ANSWER])
    if space.other is not None and not all(names[space.other] in each for each in lists):
        new[space.other] = NO_CLASS
    for name in ("predicted", "truth"):
        rows[name] = new[rows[name]]
    return rows
