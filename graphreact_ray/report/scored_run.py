"""A run's predictions as compact arrays, beside the true labels and the audit's."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.audit.answers import UNANSWERED
from graphreact_ray.audit.sample import Audit
from graphreact_ray.graph.format import UNLABELLED, Graph
from graphreact_ray.labels.people import People
from graphreact_ray.labels.resolve import BY_PERSON
from graphreact_ray.labels.tag_space import TagSpace
from graphreact_ray.run.scoring import true_labels
from graphreact_ray.run.store import PREDICTIONS
from graphreact_ray.run.stored_run import Run
from graphreact_ray.run.truth import predicted_tags, truth_of
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.tables.rows import TEXT

_COLUMNS = ["node_index", "label", "confidence", "source", "status", "stop_reason", "error"]
_NUMBERS = [("node", "i8"), ("part", "i4"), ("predicted", "i4"), ("truth", "i4"), ("confidence", "f4")]
_ROW = np.dtype([*_NUMBERS, ("by_llm", "?"), ("by_person", "?"), ("failed", "?")])


class ScoredRun:
    """A run's predictions, ready for scoring.

    `rows` has a record for each node, in ascending order. A record's `truth` is `UNLABELLED` if it is not scored.
    """

    def __init__(self, run: Run, graph: Graph | None) -> None:
        self.run = run
        self.graph = graph
        self.truth = truth_of(graph, run.store) if graph else None
        self.errors: Counter[str] = Counter()
        pieces = [np.empty(0, _ROW)]
        for number, table in run.store.parts().each(PREDICTIONS, _COLUMNS):
            pieces.append(self._records(number, table))
            self.errors.update(error[:200] for error in table["error"].drop_null().to_pylist())
        self.rows = np.concatenate(pieces)

    @cached_property
    def ids(self) -> pa.ChunkedArray:
        return self.run.predictions(["node_id"])["node_id"].cast(TEXT)

    @cached_property
    def tags(self) -> Any:
        """A sparse matrix of the predicted tags, aligned with `rows`, or None if each node has one label."""
        return predicted_tags(self.run.store, Workers()) if isinstance(self.run.space, TagSpace) else None

    @cached_property
    def people(self) -> People:
        return self.run.store.people()

    @cached_property
    def audit(self) -> Audit:
        return Audit.stored(self.run.store, self.people)

    @cached_property
    def own(self) -> np.ndarray:
        """A copy of `rows` as if there had been no audit.

        A node that a person had labelled before stays `by_person`.
        """
        rows = self.rows.copy()
        positions, audit = self.under_audit
        rows["predicted"][positions], rows["confidence"][positions] = audit.predicted, audit.confidence
        rows["by_person"][positions] = False
        return rows

    @cached_property
    def under_audit(self) -> tuple[np.ndarray, Audit]:
        """The audited nodes that nobody had labelled before the draw: their indices in `rows`, and their audit."""
        audit = self.audit.asked
        given = list(self.people.audit.given) if self.people.audit else []
        audit = audit.take(np.isin(audit.nodes, self.rows["node"]) & ~np.isin(audit.nodes, given))
        return np.searchsorted(np.ascontiguousarray(self.rows["node"]), audit.nodes), audit

    @cached_property
    def audited(self) -> np.ndarray:
        return self.judged_by(self.audit.asked)

    @property
    def mistakes(self) -> np.ndarray:
        """The indices in `audited` where the auditor's label differs from the run's."""
        rows = self.audited
        return np.flatnonzero((rows["truth"] != UNLABELLED) & (rows["truth"] != rows["predicted"]))

    def judged_by(self, audit: Audit) -> np.ndarray:
        """Return a copy of `rows` in which the audited nodes have the auditor's `truth` and the run's prediction."""
        rows = self.rows.copy()
        rows["truth"] = UNLABELLED
        is_there = np.isin(audit.nodes, rows["node"]) & (audit.truth != UNANSWERED)
        positions = np.searchsorted(np.ascontiguousarray(rows["node"]), audit.nodes[is_there])
        for name in ("truth", "predicted", "confidence"):
            rows[name][positions] = getattr(audit, name)[is_there]
        rows["by_person"][positions] = False
        return rows

    @cached_property
    def likely_classes(self) -> np.ndarray:
        """Each node's true class if the graph has labels, or else its predicted one.

        Indexing by `NO_NODE` gives none.
        """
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
