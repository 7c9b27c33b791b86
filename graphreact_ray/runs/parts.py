"""Predictions and traces, stored in parts.

Each node belongs to one fixed part, and a part's file is only ever replaced whole. So no order of
crashes, retries or rival writers can give a node two rows.
"""

import dataclasses
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.reasoning.ports import Node
from graphreact_ray.reasoning.trace import KNOWN, Answer, Step
from graphreact_ray.storage import Folder

PREDICTIONS = "predictions"
TRACES = "traces"
CALIBRATION = "calibration"  # the subfolder for the job that measures the class bias
NO_CLASS_NAME = "(none)"  # what a person writes where no class fits
PERSON = "person"  # the source of a known or reviewed label
NO_ANSWER = -1  # in place of a class number, for a node whose trajectory failed
NO_CLASS = -2  # and for one of which a person said that no class fits, in a run without `policy.other`
COSTS = ("llm_calls", "prompt_tokens", "cached_tokens", "generated_tokens")
Value = TypeVar("Value")
_STAMP = b"graphreact.run"
_NAME = re.compile(r"part-([0-9]{6})\.parquet")  # Any other file is a stray, such as a backup.


@dataclass(frozen=True, slots=True)
class NodeResult:
    node: Node
    steps: list[Step]
    answer: Answer | None
    error: str | None = None


@dataclass(frozen=True)
class Part:
    predictions: pa.Table
    traces: pa.Table

    def without(self, nodes: np.ndarray) -> "Part":
        drop = pc.field("node_index").isin(pa.array(nodes, pa.int64()))
        return Part(self.predictions.filter(~drop), self.traces.filter(~drop))

    def only(self, nodes: np.ndarray) -> "Part":
        keep = pc.field("node_index").isin(pa.array(nodes, pa.int64()))
        return Part(self.predictions.filter(keep), self.traces.filter(keep))

    def updated(self, newer: "Part") -> "Part":
        kept = self.without(np.asarray(newer.predictions["node_index"]))
        return Part(
            pa.concat_tables([kept.predictions, newer.predictions]).sort_by("node_index"),
            pa.concat_tables([kept.traces, newer.traces]).sort_by([("node_index", "ascending"), ("step", "ascending")]),
        )

    def missing(self, nodes: np.ndarray, retry_failed: bool) -> np.ndarray:
        done = self.predictions.filter(pc.field("status") == "ok") if retry_failed else self.predictions
        return nodes[~np.isin(nodes, np.asarray(done["node_index"]))]


def spent_tokens(cost: Mapping[str, Any]) -> Any:
    """The tokens that an engine computed or generated, which is what a token budget counts."""
    return cost["prompt_tokens"] - cost["cached_tokens"] + cost["generated_tokens"]


def part_size(nodes: int, for_engines: bool = True) -> int:
    """Small enough to share a small run between engines, large enough to keep a large one to a few thousand files."""
    return int(np.clip(nodes // 64, 16, 1024 if for_engines else 16_384))


def probability_rows(probabilities: np.ndarray) -> pa.Array:
    offsets = pa.array(np.arange(len(probabilities) + 1) * probabilities.shape[1], pa.int32())
    return pa.ListArray.from_arrays(offsets, probabilities.astype(np.float32).ravel())


def probability_matrix(predictions: pa.Table, classes: int) -> np.ndarray:
    """The probabilities of the rows that have them."""
    return np.asarray(pc.list_flatten(predictions["probabilities"])).reshape(-1, classes)


def probabilities_of(nodes: np.ndarray, predictions: pa.Table, classes: int) -> np.ndarray:
    """A row for each of some ascending nodes, of zeros if `predictions`, which are among them, has none for it."""
    present = np.asarray(predictions["node_index"].filter(predictions["probabilities"].is_valid()))
    probabilities = np.zeros((len(nodes), classes), np.float32)
    probabilities[np.searchsorted(nodes, present)] = probability_matrix(predictions, classes)
    return probabilities


def class_numbers(labels: pa.ChunkedArray, classes: Sequence[str]) -> np.ndarray:
    return np.asarray(pc.index_in(labels, pa.array(classes)).fill_null(NO_ANSWER))


@dataclass(frozen=True)
class Parts:
    folder: Folder
    stamp: str  # the run's fingerprint; a part with another is ignored and replaced
    size: int
    id_type: pa.DataType
    classes: Sequence[str]
    predictions_in: Folder | None = None  # where they are not beside the traces

    @property
    def schemas(self) -> dict[str, pa.Schema]:
        text = pa.string()
        count = pa.int64()
        predictions = {"node_id": self.id_type, "label": text, "confidence": pa.float32()}
        predictions |= {"probabilities": pa.list_(pa.float32()), "source": text, "status": text, "error": text}
        traces = {"node_id": self.id_type, "step": pa.int32(), "action": text, "retrieved": pa.list_(self.id_type)}
        traces |= {"documents": pa.list_(text), "output": text, **dict.fromkeys(COSTS, count), "seconds": pa.float32()}
        return {
            PREDICTIONS: pa.schema(predictions | {"stop_reason": text, "node_index": count}, {_STAMP: self.stamp}),
            TRACES: pa.schema(traces | {"node_index": count}, {_STAMP: self.stamp}),
        }

    def tabulate(self, results: Sequence[NodeResult]) -> Part:
        predictions: list[dict[str, Any]] = []
        traces = []
        names = [field.name for field in dataclasses.fields(Step)]
        for result in results:
            node = {"node_id": result.node.id, "node_index": result.node.index}
            row = {"source": "llm", "status": "failed", "error": result.error, "stop_reason": "failed"}
            answer = result.answer
            if answer is not None and answer.stop_reason == KNOWN and not answer.probabilities.any():
                predictions.append({**node, "source": PERSON, "status": "ok", "stop_reason": KNOWN})
            elif answer is not None:
                label = self.classes[int(answer.probabilities.argmax())]
                probabilities = answer.probabilities.tolist()
                row |= {"status": "ok", "label": label, "stop_reason": answer.stop_reason}
                row["source"] = PERSON if answer.stop_reason == KNOWN else "llm"
                predictions.append({**node, **row, "confidence": answer.confidence, "probabilities": probabilities})
            else:
                predictions.append({**node, **row})
            for number, step in enumerate(result.steps, 1):
                traces.append({**node, "step": number, **{name: getattr(step, name) for name in names}})
        schemas = self.schemas
        return Part(
            pa.Table.from_pylist(predictions, schemas[PREDICTIONS]), pa.Table.from_pylist(traces, schemas[TRACES])
        )

    def commit(self, number: int, part: Part) -> None:
        """Traces go first, so that a visible prediction has its trace."""
        self.write(TRACES, number, part.traces)
        self.write(PREDICTIONS, number, part.predictions)

    def write(self, kind: str, number: int, table: pa.Table) -> None:
        self.folder_of(kind).write_table(_name(number), table)

    def folder_of(self, kind: str) -> Folder:
        return self.predictions_in if kind == PREDICTIONS and self.predictions_in else self.folder / kind

    def read(self, number: int) -> Part:
        """The nodes that a part holds whole."""
        predictions, traces = (self.table(kind, number) for kind in (PREDICTIONS, TRACES))
        traced = pc.field("node_index").isin(traces["node_index"].unique())
        predictions = predictions.filter(traced | (pc.field("status") == "failed") | (pc.field("source") != "llm"))
        return Part(predictions, traces.filter(pc.field("node_index").isin(predictions["node_index"].unique())))

    def table(self, kind: str, number: int, columns: Sequence[str] | None = None) -> pa.Table:
        folder = self.folder_of(kind)
        empty = self.schemas[kind].empty_table()
        if folder.exists(_name(number)):
            table = folder.read_table(_name(number), columns)
            if (table.schema.metadata or {}).get(_STAMP) == self.stamp.encode():
                return table.cast(empty.select(table.column_names).schema)
        return empty if columns is None else empty.select(columns)

    def map(self, function: Callable[[int], Value]) -> Iterator[Value]:
        """Call `function` with the number of each stored part."""
        found = map(_NAME.fullmatch, self.folder_of(PREDICTIONS).names())
        numbers = [int(match[1]) for match in found if match]
        return self.folder.map(function, numbers)

    def whole(self, kind: str, columns: Sequence[str] | None = None) -> pa.Table:
        empty = self.schemas[kind].empty_table()
        tables = self.map(lambda number: self.table(kind, number, columns))
        return pa.concat_tables([empty if columns is None else empty.select(columns), *tables])

    def rows_of(self, wanted: np.ndarray, nodes: np.ndarray) -> pa.Table:
        """The predictions for some of a job's nodes, in node order."""
        is_wanted = pc.field("node_index").isin(pa.array(wanted, pa.int64()))
        numbers = np.unique(np.searchsorted(nodes, wanted) // self.size).tolist()
        tables = self.folder.map(lambda number: self.table(PREDICTIONS, number).filter(is_wanted), numbers)
        return pa.concat_tables([self.schemas[PREDICTIONS].empty_table(), *tables])

    def members(self, number: int, nodes: np.ndarray) -> np.ndarray:
        """Those of a job's nodes that belong to one part."""
        return nodes[number * self.size : (number + 1) * self.size]

    def unfinished(self, nodes: np.ndarray, retry_failed: bool) -> dict[int, np.ndarray]:
        """For each part that is not complete, the nodes that it lacks."""
        wanted = {number: self.members(number, nodes) for number in range(math.ceil(len(nodes) / self.size))}
        wanted |= dict(self.map(lambda n: (n, self.read(n).missing(wanted.get(n, nodes[:0]), retry_failed))))
        return {number: lacking for number, lacking in wanted.items() if len(lacking)}


def _name(number: int) -> str:
    return f"part-{number:06d}.parquet"
