"""`export`: a run's predictions as one file, and which of them can be promised at a precision."""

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

from graphreact_ray.audit.precision import Acceptance, TagAcceptance, acceptance_of, check_share
from graphreact_ray.audit.recall import RecallAcceptance
from graphreact_ray.config.memory_tables import TAG_SEPARATOR
from graphreact_ray.errors import ConfigError, InputError, logger
from graphreact_ray.execution.session import open_session
from graphreact_ray.labels.space import NO_ANSWER, LabelSpace
from graphreact_ray.outputs import Output
from graphreact_ray.report.explanations import Reasons
from graphreact_ray.review.reader import export_ref
from graphreact_ray.run.settings import compute_settings
from graphreact_ray.run.store import ANNOTATIONS, PREDICTIONS, REVIEWS, TRACES
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.tasks import send_with_its_module
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.storage import Location
from graphreact_ray.tables.spreadsheet import CSV_ENCODING, as_csv

_CSV_COLUMNS = ("node_id", "label", "confidence", "source", "status", "error", "answer")
_TAG_COLUMNS = ("labels", "unsure_labels")


def export(
    run: Location,
    out: Location,
    precision: float | None = None,
    graph: Location | None = None,
    partial: bool = False,
    *,
    class_name: str | None = None,
    recall: float | None = None,
) -> int:
    """Write the predictions to a `.csv` or `.parquet` file, under the user's own ids, and return their number.

    With `precision`, the column `accepted` marks the labels of which that share can be promised to be right.
    With `policy.levels`, a label may then be a parent. The last columns give the likeliest name at each level.
    With `class_name` and `recall`, it marks a set of nodes that holds that share of the class.
    An unfinished run is exported only with `partial`.
    """
    if (class_name is None) != (recall is None) or (recall is not None and precision is not None):
        raise ConfigError("Give --class and --recall together, and without --precision.")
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
    acceptance: Acceptance | RecallAcceptance | None = None if precision is None else acceptance_of(opened, precision)
    if class_name is not None and recall is not None:
        check_share("--recall", recall)
        acceptance = RecallAcceptance(opened, class_name, recall)
    exporter = _Exporter(
        opened.space, Reasons(opened, opened.graph_if_there(graph)), acceptance, output.has_ending(".csv")
    )
    if explainer := exporter.reasons.explainer:
        send_with_its_module(type(explainer.fitted.student))
    with open_session(compute_settings(opened.store)) as session, output.writing() as path:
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
    acceptance: Acceptance | RecallAcceptance | None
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
    def _csv_columns(self) -> list[str]:
        return [*_CSV_COLUMNS, *(name for name in _TAG_COLUMNS if name in self._schema.names), *self._added]

    @property
    def _schema(self) -> pa.Schema:
        unsure = [("unsure_labels", pa.list_(pa.string()))] * isinstance(self.acceptance, TagAcceptance)
        fields = [*self.reasons.parts.schema(PREDICTIONS), *unsure, *self._added.items()]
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
        refs = list(
            map(export_ref, rows["node_id"].to_pylist(), rows["labels" if space.multi_label else "label"].to_pylist())
        )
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
