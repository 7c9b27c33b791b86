"""Writing an export: each prediction with its reason, its `ref`, and whether a promise accepts it."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphreact_ray.audit.promise import Promise
from graphreact_ray.config.memory_tables import TAG_SEPARATOR
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.space import NO_ANSWER, LabelSpace
from graphreact_ray.llm.protocol import cut_at_word
from graphreact_ray.report.reasons import Reasons
from graphreact_ray.review.refs import export_ref
from graphreact_ray.run.store import PREDICTIONS
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.tables.spreadsheet import CSV_ENCODING, as_csv

_CSV_COLUMNS = ("node_id", "label", "confidence", "source", "status", "error", "answer")
_TAG_COLUMNS = ("labels", "unsure_labels")
_TITLE_CHARS = 32_000  # A spreadsheet's cell holds little more.
_START_CHARS = 80  # of the text, which stands in for a missing title


@dataclass
class Exporter:
    space: LabelSpace
    reasons: Reasons
    promise: Promise | None
    is_csv: bool
    titles: GraphReader | None = None  # of the graph, if the export carries titles

    def write(self, path: Path, workers: Workers) -> list[int]:
        """Write the file, from parts that any machine may prepare.

        It returns the number of rows, of accepted rows, and of accepted rows that fell back to a parent class.
        """
        self.reasons.prepare_for_tasks(workers)
        totals = np.zeros(3, int)
        with self._writer(path) as write:
            for content, counts in self.reasons.parts.mapped(PREDICTIONS, self._part, workers):
                write(content)
                totals += counts
        return list(totals.tolist())

    @property
    def _levels(self) -> list[LabelSpace]:
        return self.space.levels if self.space.parents else []

    @property
    def _added(self) -> dict[str, pa.DataType]:
        added = dict.fromkeys(("ref", "reason", "runner_up"), pa.string())
        added |= {"accepted": pa.bool_()} if self.promise else {}
        for number in range(1, len(self._levels) + 1):
            added |= {f"level_{number}": pa.string(), f"level_{number}_confidence": pa.float32()}
        return added | ({"title": pa.string()} if self.titles else {})

    @property
    def _csv_columns(self) -> list[str]:
        return [*_CSV_COLUMNS, *(name for name in _TAG_COLUMNS if name in self._schema.names), *self._added]

    @property
    def _schema(self) -> pa.Schema:
        of_promise = self.promise.extra_columns if self.promise else {}
        fields = [*self.reasons.parts.schema(PREDICTIONS), *of_promise.items(), *self._added.items()]
        return pa.schema(fields, {"classes": json.dumps(self.space.classes)})

    def _part(self, number: int) -> tuple[pa.Table | str, list[int]]:
        space, reasons = self.space, self.reasons
        rows = reasons.parts.table(PREDICTIONS, number)
        probabilities = space.matrix(rows)
        sentences = list(reasons.of(rows, *reasons.answers(number, np.asarray(rows["node_index"]))))
        columns = [sentences, space.names(space.ranked(probabilities, 2)[:, 1])]
        counts = [len(rows), 0, 0]
        if self.promise:
            rows, is_accepted, at_parents = self.promise.mark(rows)
            columns.append(is_accepted)
            counts = [len(rows), int(is_accepted.sum()), at_parents]
        for level in self._levels:
            class_numbers, sums = level.decide(probabilities)
            columns += [level.names(class_numbers), pa.array(sums, mask=class_numbers == NO_ANSWER)]
        if self.titles:
            records = self.titles.records(rows["node_index"], _TITLE_CHARS)
            columns.append([title or cut_at_word(text, _START_CHARS) for _, title, text in records])
        refs = list(map(export_ref, rows["node_id"].to_pylist(), rows[space.label_column].to_pylist()))
        table = pa.table([*rows.columns, refs, *columns], schema=self._schema)
        if not self.is_csv:
            return table, counts
        cells = (
            pc.binary_join(table[name], TAG_SEPARATOR) if name in _TAG_COLUMNS else table[name]
            for name in self._csv_columns
        )
        return as_csv(zip(*(column.to_pylist() for column in cells), strict=True)), counts

    @contextmanager
    def _writer(self, path: Path) -> Iterator[Callable[[Any], object]]:
        if not self.is_csv:
            with pq.ParquetWriter(path, self._schema, compression="zstd") as writer:
                yield writer.write_table
            return
        with path.open("w", encoding=CSV_ENCODING, newline="") as file:
            file.write(as_csv([self._csv_columns]))
            yield file.write
