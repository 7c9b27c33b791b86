"""`export`: a run's predictions as one file, and which of them can be promised at a precision."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphreact_ray.analysis.acceptance import Acceptance
from graphreact_ray.analysis.explain import Reasons
from graphreact_ray.analysis.review.reader import export_ref
from graphreact_ray.config.schema import Config
from graphreact_ray.errors import ConfigError, InputError, logger
from graphreact_ray.execution.session import open_session
from graphreact_ray.labels.space import NO_ANSWER, LabelSpace
from graphreact_ray.outputs import Output
from graphreact_ray.runs.store import ANNOTATIONS, PREDICTIONS, REVIEWS, TRACES
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.runtime.tasks import send_with_its_module
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.storage import Location
from graphreact_ray.tables.spreadsheet import CSV_ENCODING, as_csv

_CSV_COLUMNS = ("node_id", "label", "confidence", "source", "status", "error", "answer")


def export(
    run: Location, out: Location, precision: float | None = None, graph: Location | None = None, partial: bool = False
) -> int:
    """Write the predictions to a `.csv` or `.parquet` file, under the user's own ids, and return their number.

    With `precision`, the column `accepted` marks the labels of which that share can be promised to be right.
    With `policy.levels`, a label may then be a parent. The last columns give the likeliest name at each level.
    An unfinished run is exported only with `partial`.
    """
    opened = Run.open(run)
    output = Output.at(out, "export")
    if not output.has_ending(".csv", ".parquet"):
        raise ConfigError(f"Cannot tell a format from {output.name}. End the name with .csv or .parquet.")
    if f"{output.folder}/".startswith(
        tuple(f"{opened.folder}/{own}/" for own in (PREDICTIONS, ANNOTATIONS, TRACES, REVIEWS))
    ):
        raise ConfigError(f"{output.folder} holds the run's own files. Give --out a file elsewhere.")
    if not partial:
        opened.check_finished("it is exported only with --partial")
    output.check()
    acceptance = None if precision is None else Acceptance(opened, precision)
    exporter = _Exporter(
        opened.space, Reasons(opened, opened.graph_if_there(graph)), acceptance, output.has_ending(".csv")
    )
    if explainer := exporter.reasons.explainer:
        send_with_its_module(type(explainer.fitted.student))
    with open_session(Config(run=opened.store.config().run)) as session, output.writing() as path:
        workers = session.workers(opened.manifest.nodes)
        count, accepted, at_parents = workers.call(exporter.write, path, workers, here=True)
        if count < opened.manifest.nodes:
            state = f"{opened.folder} is unfinished: it has {count:,} of {opened.manifest.nodes:,} nodes."
            if not partial:
                raise InputError(f"{state} Give `run` again to resume it, or add --partial.")
            logger.warning("%s", state)
    if acceptance:
        acceptance.log(accepted, at_parents, count)
    return int(count)


@dataclass
class _Exporter:
    space: LabelSpace
    reasons: Reasons
    acceptance: Acceptance | None
    is_csv: bool

    def write(self, path: Path, workers: Workers) -> list[int]:
        """Any machine makes a part's rows. Returns the number of rows, of those accepted, and of those at a parent."""
        if self.reasons.explainer:
            self.reasons.explainer = self.reasons.explainer.for_tasks(workers)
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
        added |= {"accepted": pa.bool_()} if self.acceptance else {}
        for number in range(1, len(self._levels) + 1):
            added |= {f"level_{number}": pa.string(), f"level_{number}_confidence": pa.float32()}
        return added

    @property
    def _schema(self) -> pa.Schema:
        fields = [*self.reasons.parts.schema(PREDICTIONS), *self._added.items()]
        return pa.schema(fields, {"classes": json.dumps(self.space.classes)})

    def _part(self, number: int) -> tuple[pa.Table | str, list[int]]:
        space, reasons = self.space, self.reasons
        rows = reasons.parts.table(PREDICTIONS, number)
        probabilities = space.matrix(rows)
        sentences = list(reasons.of(rows, *reasons.answers(number, np.asarray(rows["node_index"]))))
        columns = [sentences, space.names(space.ranked(probabilities, 2)[:, 1])]
        counts = [len(rows), 0, 0]
        if self.acceptance:
            rows, is_accepted, at_parents = self.acceptance.applied_to(rows)
            columns.append(is_accepted)
            counts = [len(rows), int(is_accepted.sum()), at_parents]
        for level in self._levels:
            places, sums = level.decide(probabilities)
            columns += [level.names(places), pa.array(sums, mask=places == NO_ANSWER)]
        refs = list(map(export_ref, rows["node_id"].to_pylist(), rows["label"].to_pylist()))
        table = pa.table([*rows.columns, refs, *columns], schema=self._schema)
        if not self.is_csv:
            return table, counts
        return as_csv(zip(*(table[name].to_pylist() for name in (*_CSV_COLUMNS, *self._added)), strict=True)), counts

    @contextmanager
    def _writer(self, path: Path) -> Iterator[Callable[[Any], object]]:
        if not self.is_csv:
            with pq.ParquetWriter(path, self._schema, compression="zstd") as writer:
                yield writer.write_table
            return
        with path.open("w", encoding=CSV_ENCODING, newline="") as file:
            file.write(as_csv([[*_CSV_COLUMNS, *self._added]]))
            yield file.write
