"""`export`: a run's predictions as one file."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphreact_ray.analysis.acceptance import Acceptance
from graphreact_ray.analysis.reasons import Reasons
from graphreact_ray.analysis.refs import export_ref
from graphreact_ray.errors import ConfigError, InputError, logger
from graphreact_ray.labels.space import NO_ANSWER
from graphreact_ray.outputs import Output
from graphreact_ray.runs.parts import ANNOTATIONS, PREDICTIONS, TRACES
from graphreact_ray.runs.store import REVIEWS
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Location
from graphreact_ray.tables.spreadsheet import CSV_ENCODING, as_csv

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
    if f"{output.folder}/".startswith(
        tuple(f"{opened.folder}/{own}/" for own in (PREDICTIONS, ANNOTATIONS, TRACES, REVIEWS))
    ):
        raise ConfigError(f"{output.folder} holds the run's own files. Give --out a file elsewhere.")
    if not partial:
        opened.check_finished("it is exported only with --partial")
    output.check()
    acceptance = None if precision is None else Acceptance(opened, precision)
    reasons = Reasons(opened, opened.graph_if_there(graph))
    space = opened.space
    added = dict.fromkeys(("ref", "reason", "runner_up"), pa.string())
    added |= {"accepted": pa.bool_()} if acceptance else {}
    levels = space.levels if space.parents else []
    for number in range(1, len(levels) + 1):
        added |= {f"level_{number}": pa.string(), f"level_{number}_confidence": pa.float32()}
    schema = pa.schema([*reasons.parts.schema(PREDICTIONS), *added.items()], {"classes": json.dumps(space.classes)})
    count = 0
    accepted = 0
    with output.writing() as path:
        with _writer(path, schema, [*_CSV_COLUMNS, *added], output.has_ending(".csv")) as write:
            for number, rows in reasons.parts.each(PREDICTIONS):
                probabilities = space.matrix(rows)
                sentences = list(reasons.of(rows, *reasons.answers(number, np.asarray(rows["node_index"]))))
                columns = [sentences, space.names(space.ranked(probabilities, 2)[:, 1])]
                if acceptance:
                    rows, is_accepted = acceptance.applied_to(rows)
                    columns.append(is_accepted)
                    accepted += int(is_accepted.sum())
                for level in levels:
                    places, sums = level.decide(probabilities)
                    columns += [level.names(places), pa.array(sums, mask=places == NO_ANSWER)]
                refs = list(map(export_ref, rows["node_id"].to_pylist(), rows["label"].to_pylist()))
                write(pa.table([*rows.columns, refs, *columns], schema=schema))
                count += len(rows)
        if count < opened.manifest.nodes:
            state = f"{opened.folder} is unfinished: it has {count:,} of {opened.manifest.nodes:,} nodes."
            if not partial:
                raise InputError(f"{state} Give `run` again to resume it, or add --partial.")
            logger.warning("%s", state)
    if acceptance:
        acceptance.log(accepted, count)
    return count


@contextmanager
def _writer(path: Path, schema: pa.Schema, shown: list[str], is_csv: bool) -> Iterator[Callable[[pa.Table], object]]:
    if not is_csv:
        with pq.ParquetWriter(path, schema, compression="zstd") as writer:
            yield writer.write_table
        return
    with path.open("w", encoding=CSV_ENCODING, newline="") as file:
        file.write(as_csv([shown]))
        yield lambda table: file.write(as_csv(zip(*(table[name].to_pylist() for name in shown), strict=True)))
