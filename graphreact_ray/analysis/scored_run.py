"""A run's predictions as compact arrays, and the paired comparison of two runs."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.labels import UNLABELLED, read_labels
from graphreact_ray.reasoning.trace import KNOWN
from graphreact_ray.runs.parts import PREDICTIONS
from graphreact_ray.runs.scoring import class_numbers
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.tables.rows import TEXT

_COLUMNS = ["node_index", "label", "confidence", "source", "stop_reason", "error"]
_ROW = np.dtype(
    [("node", "i8"), ("part", "i4"), ("predicted", "i4"), ("truth", "i4"), ("confidence", "f4"), ("by_llm", "?")]
)


class ScoredRun:
    """`rows` has a record for each node, in ascending order. Its `truth` is `UNLABELLED` where it is not scored."""

    def __init__(self, run: Run, graph: Graph | None) -> None:
        self.run = run
        self.graph = graph
        self.labels = read_labels(graph) if graph else None
        self.stop_reasons: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        parts = run.parts()
        pieces = [np.empty(0, _ROW)]
        for number, table in parts.map(lambda number: (number, parts.table(PREDICTIONS, number, _COLUMNS))):
            pieces.append(self._records(number, table))
            self.stop_reasons.update(
                {c["values"]: c["counts"] for c in table["stop_reason"].value_counts().to_pylist()}
            )
            self.errors.update(error[:200] for error in table["error"].drop_null().to_pylist())
        self.rows = np.concatenate(pieces)

    @cached_property
    def ids(self) -> pa.ChunkedArray:
        return self.run.predictions(["node_id"])["node_id"].cast(TEXT)

    def _records(self, number: int, table: pa.Table) -> np.ndarray:
        rows = np.empty(len(table), _ROW)
        rows["node"] = table["node_index"]
        rows["part"] = number
        rows["predicted"] = class_numbers(table["label"], self.run.manifest.classes)
        rows["confidence"] = table["confidence"].fill_null(0)
        rows["by_llm"] = pc.equal(table["source"], "llm")
        rows["truth"] = UNLABELLED if self.labels is None else self.labels[rows["node"]]
        rows["truth"][np.asarray(pc.equal(table["stop_reason"], KNOWN))] = UNLABELLED
        return rows


@dataclass(frozen=True)
class Comparison:
    shared: int
    agreement: float  # the share of shared nodes with the same label in both runs
    scored: int
    accuracies: tuple[float, float] | None
    only_first: int  # nodes that the first run alone got right
    only_second: int

    @property
    def p_value(self) -> float:
        return paired_p_value(self.only_first, self.only_second)


def paired_p_value(only_first: int, only_second: int) -> float:
    """McNemar's exact test, two-sided."""
    from scipy.stats import binomtest

    return float(binomtest(only_first, only_first + only_second).pvalue) if only_first + only_second else 1.0


def compare(first: ScoredRun, second: ScoredRun) -> Comparison | None:
    """Two runs on the ids that they share. There is nothing to compare if they share none, or differ in classes."""
    if first.run.manifest.classes != second.run.manifest.classes:
        return None
    places = np.asarray(pc.index_in(first.ids, second.ids).fill_null(-1))
    one = first.rows[places >= 0]
    other = second.rows[places[places >= 0]]
    if not len(one):
        return None
    scored = (one["truth"] != UNLABELLED) & (one["truth"] == other["truth"])
    right, also = ((rows["predicted"] == rows["truth"])[scored] for rows in (one, other))
    return Comparison(
        shared=len(one),
        agreement=float((one["predicted"] == other["predicted"]).mean()),
        scored=len(right),
        accuracies=(float(right.mean()), float(also.mean())) if len(right) else None,
        only_first=int((right & ~also).sum()),
        only_second=int((also & ~right).sum()),
    )
