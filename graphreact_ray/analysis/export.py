"""`export`: a run's predictions as one file."""

import csv
import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphreact_ray.analysis.acceptance import Acceptance
from graphreact_ray.analysis.opening import graph_of
from graphreact_ray.analysis.reasons import Reasons
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.outputs import Output
from graphreact_ray.runs.levels import Level, Levels
from graphreact_ray.runs.parts import NO_ANSWER, PREDICTIONS, probabilities_of, probability_matrix
from graphreact_ray.runs.refs import export_ref
from graphreact_ray.runs.spreadsheet import CSV_ENCODING, cell
from graphreact_ray.runs.stored_run import ANSWERS, Run
from graphreact_ray.storage import Location

logger = logging.getLogger(__name__)
_CSV_COLUMNS = ("node_id", "label", "confidence", "source", "status", "error")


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
    if f"{output.folder}/".startswith(tuple(f"{opened.folder}/{own}/" for own in (PREDICTIONS, ANSWERS, "reviews"))):
        raise ConfigError(f"{output.folder} holds the run's own files. Give --out a file elsewhere.")
    if not partial:
        opened.check_finished("it is exported only with --partial")
    output.check()
    acceptance = None if precision is None else Acceptance(opened, precision)
    reasons = Reasons(opened, graph_of(opened, graph))
    classes = opened.manifest.classes
    parts = opened.parts()
    added = dict.fromkeys(("ref", "reason", "runner_up"), pa.string()) | (
        {"accepted": pa.bool_()} if acceptance else {}
    )
    levels = Levels.of(opened).if_layered
    for number in range(1, len(levels) + 1):
        added |= {f"level_{number}": pa.string(), f"level_{number}_confidence": pa.float32()}
    schema = pa.schema([*parts.schemas[PREDICTIONS], *added.items()], {"classes": json.dumps(classes)})
    count = 0
    accepted = 0

    def tables() -> Iterator[pa.Table]:
        nonlocal count, accepted
        for number, rows in parts.map(lambda number: (number, parts.table(PREDICTIONS, number))):
            columns = [reasons.of(number, rows), _runners_up(rows, classes)]
            if acceptance:
                rows, is_accepted = acceptance.applied_to(rows)
                columns.append(is_accepted)
                accepted += int(is_accepted.sum())
            refs = list(map(export_ref, rows["node_id"].to_pylist(), rows["label"].to_pylist()))
            columns = [*rows.columns, refs, *columns, *_level_columns(rows, levels)]
            count += len(rows)
            yield pa.table(columns, schema=schema)

    with output.writing() as path:
        if output.has_ending(".parquet"):
            _write_parquet(path, schema, tables())
        else:
            _write_csv(path, [*_CSV_COLUMNS, *added], tables())
        if count < opened.manifest.nodes:
            state = f"{opened.folder} is unfinished: it has {count:,} of {opened.manifest.nodes:,} nodes."
            if not partial:
                raise InputError(f"{state} Give `run` again to resume it, or add --partial.")
            logger.warning("%s", state)
    if acceptance:
        acceptance.log(accepted, count)
    return count


def _runners_up(rows: pa.Table, classes: list[str]) -> pa.Array:
    """The second likeliest class, where another has any probability."""
    probabilities = probability_matrix(rows, len(classes)).copy()
    probabilities[range(len(probabilities)), probabilities.argmax(1)] = 0
    second = np.full(len(rows), -1)
    second[np.asarray(rows["probabilities"].is_valid())] = np.where(probabilities.any(1), probabilities.argmax(1), -1)
    return pc.take(pa.array(classes), pa.array(second, mask=second < 0))


def _level_columns(rows: pa.Table, levels: list[Level]) -> Iterator[pa.Array]:
    if not levels:
        return
    probabilities = probabilities_of(np.asarray(rows["node_index"]), rows, len(levels[-1].names))
    for level in levels:
        places, sums = level.likeliest(probabilities)
        yield pc.take(pa.array(level.names), pa.array(places, mask=places == NO_ANSWER))
        yield pa.array(sums, mask=places == NO_ANSWER)


def _write_parquet(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for table in tables:
            writer.write_table(table)


def _write_csv(path: Path, columns: list[str], tables: Iterable[pa.Table]) -> None:
    with path.open("w", encoding=CSV_ENCODING, newline="") as file:
        rows = csv.writer(file)
        rows.writerow(columns)
        for table in tables:
            rows.writerows(zip(*(map(cell, table[name].to_pylist()) for name in columns), strict=True))
