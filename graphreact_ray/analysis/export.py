"""`export`: a run's predictions as one file."""

import csv
import json
import logging
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from graphreact_ray.errors import ConfigError
from graphreact_ray.runs.parts import PREDICTIONS
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Folder, Location

logger = logging.getLogger(__name__)
_CSV_COLUMNS = ("node_id", "label", "confidence", "source", "status", "error")
_FORMULA = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
# Some spreadsheets split at semicolons and tabs whatever the quotes, so a cell can also start after one.
_CELL_START = re.compile(rf"^(?=[\t\r\n]|\s*{_FORMULA})|(?<=[;\t\r\n])(?=[ \"]*{_FORMULA})")


def export(run: Location, out: Location) -> int:
    """Write the predictions to a `.csv` or `.parquet` file, under the user's own ids, and return their number."""
    opened = Run.open(run)
    folder, name = Folder.of_file(out)
    if not name.lower().endswith((".csv", ".parquet")):
        raise ConfigError(f"Cannot tell a format from {name}. End the name with .csv or .parquet.")
    if f"{folder}/".startswith(f"{opened.folder}/{PREDICTIONS}/"):
        raise ConfigError(f"{folder} holds the run's own parts. Give --out a file elsewhere.")
    parts = opened.parts()
    count = 0

    def tables(columns: list[str]) -> Iterator[pa.Table]:
        nonlocal count
        for table in parts.map(lambda number: parts.table(PREDICTIONS, number, columns)):
            count += len(table)
            yield table

    with folder.writing(name) as path:
        if name.lower().endswith(".parquet"):
            schema = parts.schemas[PREDICTIONS].with_metadata({"classes": json.dumps(opened.manifest.classes)})
            with pq.ParquetWriter(path, schema, compression="zstd") as writer:
                for table in tables(schema.names):
                    writer.write_table(table)
        else:
            with path.open("w", encoding="utf-8", newline="") as file:
                rows = csv.writer(file)
                rows.writerow(_CSV_COLUMNS)
                for table in tables(list(_CSV_COLUMNS)):
                    rows.writerows(zip(*(map(cell, column.to_pylist()) for column in table.columns), strict=True))
    if count < opened.manifest.nodes:
        logger.warning("The run is unfinished: it has %s of %s nodes", f"{count:,}", f"{opened.manifest.nodes:,}")
    return count


def cell(value: object) -> object:
    """A value for a CSV file. An apostrophe goes before whatever a spreadsheet could take for a formula."""
    if isinstance(value, str):
        return value if re.fullmatch(r"-\d+", value) else _CELL_START.sub("'", value)
    return round(value, 6) if isinstance(value, float) else value
