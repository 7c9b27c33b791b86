"""The paired comparison of two runs."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.labels.space import NO_ANSWER, NO_CLASS, LabelSpace
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run.scoring import paired_p_value
from graphreact_ray.tables.rows import respelled


@dataclass(frozen=True)
class Comparison:
    shared: int
    agreement: float | None  # the share with the same label, of the nodes that both runs labelled themselves
    scored: int
    accuracies: tuple[float, float] | None
    only_first: int  # nodes that the first run alone got right
    only_second: int
    on_audit: bool  # whether it is judged by an audit, or by the graph's true labels

    @property
    def p_value(self) -> float:
        return paired_p_value(self.only_first, self.only_second)


def compare(first: ScoredRun, second: ScoredRun, on_audit: bool = False) -> Comparison | None:
    """Two runs on the ids that they share, if any, and by the names of their classes.

    The audit of either run judges both, but for the nodes whose label either was taught.
    """
    places = np.asarray(pc.index_in(first.ids, second.ids).fill_null(-1))
    if not (places >= 0).any():
        return None
    spaces = (first.run.space, second.run.space)

    def shared(run: ScoredRun, rows: np.ndarray) -> np.ndarray:
        return _renumbered(rows[places >= 0 if run is first else places[places >= 0]], run.run.space, spaces)

    one, other = (shared(run, run.own) for run in (first, second))
    is_same = (one["predicted"] == other["predicted"])[~one["by_person"] & ~other["by_person"]]
    agreement = float(is_same.mean()) if len(is_same) else None
    one, other = (shared(run, run.judged_by(run.audit.uniform) if on_audit else run.rows) for run in (first, second))
    if on_audit:
        for rows, partner in ((one, other), (other, one)):
            rows["truth"] = np.where(rows["truth"] == UNLABELLED, partner["truth"], rows["truth"])
    scored = (one["truth"] != UNLABELLED) & (one["truth"] == other["truth"]) & ~one["by_person"] & ~other["by_person"]
    right, also = ((rows["predicted"] == rows["truth"])[scored] for rows in (one, other))
    accuracies = (float(right.mean()), float(also.mean())) if len(right) else None
    alone = (int((right & ~also).sum()), int((also & ~right).sum()))
    return Comparison(len(one), agreement, len(right), accuracies, *alone, on_audit)


def _renumbered(rows: np.ndarray, space: LabelSpace, spaces: tuple[LabelSpace, LabelSpace]) -> np.ndarray:
    """With one number for each name in both lists. A `policy.other` that one list lacks means that no class fits."""
    own, *lists = (respelled(each.classes, spaces[0].classes) for each in (space, *spaces))
    numbers = {name: number for number, name in enumerate(dict.fromkeys([*lists[0], *lists[1]]))}
    new = np.array([*map(numbers.get, own), NO_CLASS, NO_ANSWER])
    if space.other is not None and not all(own[space.other] in each for each in lists):
        new[space.other] = NO_CLASS
    for name in ("predicted", "truth"):
        rows[name] = new[rows[name]]
    return rows
