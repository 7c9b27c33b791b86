"""Models' annotations, their traces and the predictions, stored in parts.

Each node belongs to one fixed part, and a part's file is only ever replaced whole. So no order of crashes, retries or
rival writers can give a node two predictions, or two answers in one round.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.labels.annotations import aligned, among, annotation_schema
from graphreact_ray.labels.resolve import prediction_schema
from graphreact_ray.storage import Folder

ANNOTATIONS = "annotations"
TRACES = "traces"
PREDICTIONS = "predictions"
COSTS = ("llm_calls", "prompt_tokens", "cached_tokens", "generated_tokens")

Members = dict[int, np.ndarray]  # some nodes, ascending, by the number of their part

_STAMP = b"graphreact.run"
_NAME = re.compile(r"part-([0-9]{6})\.parquet")  # Any other file is a stray, such as a backup.


def spent_tokens(cost: Mapping[str, Any]) -> Any:
    """The tokens that an engine computed or generated, which is what a token budget counts."""
    return cost["prompt_tokens"] - cost["cached_tokens"] + cost["generated_tokens"]


def trace_schema(id_type: pa.DataType) -> pa.Schema:
    step = {"node_id": id_type, "step": pa.int32(), "action": pa.string(), "retrieved": pa.list_(id_type)}
    step |= {"documents": pa.list_(pa.string()), "output": pa.string(), **dict.fromkeys(COSTS, pa.int64())}
    return pa.schema(step | {"seconds": pa.float32(), "node_index": pa.int64(), "round": pa.int32()})


@dataclass(frozen=True)
class Parts:
    folder: Folder
    stamp: str  # the run's fingerprint; a part with another is ignored and replaced
    size: int
    id_type: pa.DataType
    predictions_in: Folder | None = None  # where they are not beside the rest

    def schema(self, kind: str) -> pa.Schema:
        schemas = {ANNOTATIONS: annotation_schema, TRACES: trace_schema, PREDICTIONS: prediction_schema}
        return schemas[kind](self.id_type).with_metadata({_STAMP: self.stamp})

    def split(self, nodes: np.ndarray, selected: np.ndarray) -> Members:
        """Parts are cut from the `selected` nodes. Any other node goes with the next of those."""
        nodes = np.sort(nodes)
        owners = np.minimum(np.searchsorted(selected, nodes), max(0, len(selected) - 1)) // self.size
        numbers, starts = np.unique(owners, return_index=True)
        return dict(zip(numbers.tolist(), np.split(nodes, starts)[1:], strict=True))

    def lacking(self, members: Members, turn: int) -> Members:
        """Those of the nodes that have no annotation from a round."""

        def of_part(number: int) -> np.ndarray:
            held = self.table(ANNOTATIONS, number, ["node_index", "round"]).filter(pc.field("round") == turn)
            return np.setdiff1d(members[number], held["node_index"])

        found = zip(members, self.folder.map(of_part, list(members)), strict=True)
        return {number: nodes for number, nodes in found if len(nodes)}

    def add(self, number: int, annotations: pa.Table, traces: pa.Table) -> pa.Table:
        """Commit more rows to a part, and return all its annotations. Traces go first, so that each has its own."""
        held = self.table(ANNOTATIONS, number)
        steps = self.table(TRACES, number)
        annotations = pa.concat_tables([held, annotations.filter(~_is_in(annotations, held))])
        traces = pa.concat_tables([steps.filter(_is_in(steps, held)), traces.filter(~_is_in(traces, held))])
        self.write(TRACES, number, traces.sort_by([(name, "ascending") for name in ("node_index", "round", "step")]))
        self.write(ANNOTATIONS, number, annotations)
        return annotations

    def write(self, kind: str, number: int, table: pa.Table) -> None:
        self._folder(kind).write_table(_name(number), table.replace_schema_metadata({_STAMP: self.stamp}))

    def table(self, kind: str, number: int, columns: Sequence[str] | None = None) -> pa.Table:
        if self._folder(kind).exists(_name(number)):
            table = self._folder(kind).read_table(_name(number), columns)
            if (table.schema.metadata or {}).get(_STAMP) == self.stamp.encode():
                return table.cast(self._empty(kind, table.column_names).schema)
        return self._empty(kind, columns)

    def numbers(self, kind: str) -> list[int]:
        return [int(found[1]) for found in map(_NAME.fullmatch, self._folder(kind).names()) if found]

    def each(self, kind: str, columns: Sequence[str] | None = None) -> Iterator[tuple[int, pa.Table]]:
        return self.folder.map(lambda number: (number, self.table(kind, number, columns)), self.numbers(kind))

    def whole(self, kind: str, columns: Sequence[str] | None = None) -> pa.Table:
        return pa.concat_tables([self._empty(kind, columns), *(table for _, table in self.each(kind, columns))])

    def rows_of(self, kind: str, nodes: np.ndarray, selected: np.ndarray) -> pa.Table:
        """For each of the nodes its last row, or nulls."""
        members = self.split(nodes, selected)
        tables = self.folder.map(lambda number: self.table(kind, number).filter(among(members[number])), list(members))
        return aligned(pa.concat_tables([self._empty(kind), *tables]), nodes)

    def costs(self) -> dict[str, int]:
        totals = [[np.asarray(column).sum() for column in steps.columns] for _, steps in self.each(TRACES, COSTS)]
        return dict(zip(COSTS, np.sum([[0] * len(COSTS), *totals], axis=0).tolist(), strict=True))

    def _folder(self, kind: str) -> Folder:
        return self.predictions_in if kind == PREDICTIONS and self.predictions_in else self.folder / kind

    def _empty(self, kind: str, columns: Sequence[str] | None = None) -> pa.Table:
        empty = self.schema(kind).empty_table()
        return empty if columns is None else empty.select(columns)


def _is_in(rows: pa.Table, others: pa.Table) -> np.ndarray:
    """Whether the others have a row for the same node and round."""
    ours, theirs = (np.asarray(t["node_index"]) << 24 | np.asarray(t["round"]) for t in (rows, others))
    return np.isin(ours, theirs)


def _name(number: int) -> str:
    return f"part-{number:06d}.parquet"
