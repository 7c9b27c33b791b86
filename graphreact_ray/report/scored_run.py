"""A run's predictions as compact arrays, and the paired comparison of two runs."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.format import UNLABELLED, Graph
from graphreact_ray.labels.audit import UNANSWERED, Audit
from graphreact_ray.labels.people import People
from graphreact_ray.labels.resolve import BY_PERSON
from graphreact_ray.labels.space import NO_ANSWER, NO_CLASS, LabelSpace
from graphreact_ray.run.scoring import paired_p_value, predicted_tags, true_labels
from graphreact_ray.run.store import PREDICTIONS
from graphreact_ray.run.stored_run import Run
from graphreact_ray.run.truth import Truth
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.tables.rows import TEXT, respelled

_COLUMNS = ["node_index", "label", "confidence", "source", "status", "stop_reason", "error"]
_NUMBERS = [("node", "i8"), ("part", "i4"), ("predicted", "i4"), ("truth", "i4"), ("confidence", "f4")]
_ROW = np.dtype([*_NUMBERS, ("by_llm", "?"), ("by_person", "?"), ("failed", "?")])


class ScoredRun:
    """`rows` has a record for each node, in ascending order. Its `truth` is `UNLABELLED` where it is not scored."""

    def __init__(self, run: Run, graph: Graph | None) -> None:
        self.run = run
        self.graph = graph
        self.truth = Truth(graph, run.store) if graph else None
        self.stop_reasons: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        pieces = [np.empty(0, _ROW)]
        for number, table in run.store.parts().each(PREDICTIONS, _COLUMNS):
            pieces.append(self._records(number, table))
            self.stop_reasons.update(table["stop_reason"].to_pylist())
            self.errors.update(error[:200] for error in table["error"].drop_null().to_pylist())
        self.rows = np.concatenate(pieces)

    @cached_property
    def ids(self) -> pa.ChunkedArray:
        return self.run.predictions(["node_id"])["node_id"].cast(TEXT)

    @cached_property
    def tags(self) -> Any:
        """In a run of several labels a node, a sparse matrix with one row for each of `rows`."""
        return predicted_tags(self.run.store, Workers()) if self.run.space.multi_label else None

    @cached_property
    def people(self) -> People:
        return self.run.store.people()

    @cached_property
    def audit(self) -> Audit:
        return self.run.store.audit(self.people)

    @cached_property
    def own(self) -> np.ndarray:
        """Like `rows`, as if there had been no audit. A node that a person had labelled is still `by_person`."""
        rows = self.rows.copy()
        places, audit = self.under_audit
        rows["predicted"][places], rows["confidence"][places] = audit.predicted, audit.confidence
        rows["by_person"][places] = False
        return rows

    @cached_property
    def under_audit(self) -> tuple[np.ndarray, Audit]:
        """The audit of the nodes that nobody had labelled before it, after their places in `rows`."""
        audit = self.audit.asked
        given = list(self.people.audit.given) if self.people.audit else []
        audit = audit.take(np.isin(audit.nodes, self.rows["node"]) & ~np.isin(audit.nodes, given))
        return np.searchsorted(np.ascontiguousarray(self.rows["node"]), audit.nodes), audit

    @cached_property
    def audited(self) -> np.ndarray:
        return self.judged_by(self.audit.asked)

    @property
    def mistakes(self) -> np.ndarray:
        """The places in `audited` where the auditor gave another label."""
        rows = self.audited
        return np.flatnonzero((rows["truth"] != UNLABELLED) & (rows["truth"] != rows["predicted"]))

    def judged_by(self, audit: Audit) -> np.ndarray:
        """Like `rows`, with the audit's labels as `truth`, and the run's own label for the nodes in it."""
        rows = self.rows.copy()
        rows["truth"] = UNLABELLED
        is_there = np.isin(audit.nodes, rows["node"]) & (audit.truth != UNANSWERED)
        places = np.searchsorted(np.ascontiguousarray(rows["node"]), audit.nodes[is_there])
        for name in ("truth", "predicted", "confidence"):
            rows[name][places] = getattr(audit, name)[is_there]
        rows["by_person"][places] = False
        return rows

    @cached_property
    def likely_classes(self) -> np.ndarray:
        """By node: the true class if the graph has labels, else the predicted one. `NO_NODE` has none."""
        if self.truth and (self.truth.labels != UNLABELLED).any():
            return self.truth.labels
        classes = np.full((self.graph.manifest.nodes if self.graph else self.rows["node"].max()) + 2, UNLABELLED)
        classes[self.rows["node"]] = self.rows["predicted"]
        return classes

    def _records(self, number: int, table: pa.Table) -> np.ndarray:
        rows = np.empty(len(table), _ROW)
        rows["node"] = table["node_index"]
        rows["part"] = number
        rows["predicted"] = self.run.space.numbers(table["label"])
        rows["confidence"] = table["confidence"].fill_null(0)
        rows["by_llm"] = pc.equal(table["source"], "llm")
        rows["truth"] = true_labels(table, self.truth, rows["predicted"])
        rows["failed"] = pc.equal(table["status"], "failed")
        rows["by_person"] = pc.equal(table["stop_reason"], BY_PERSON)
        return rows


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
