"""Parquet files, a batch at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphreact_ray.errors import InputError
from graphreact_ray.tables.files import ALWAYS_INFLATED_BYTES, MAX_ROW_CHARS, check_inflation, check_row_length
from graphreact_ray.tables.records import named_rows
from graphreact_ray.tables.rows import BATCH_ROWS, Problems, Rows, Wanted

_LEAST_BYTES_A_VALUE = 4


def read_parquet(
    source: Any, stored: int, name: str, wanted: Wanted, problems: Problems, groups: range | None = None
) -> Iterator[Rows]:
    """`stored` is the file's size on disk. `groups` are the row groups to read, if not all."""
    file = pq.ParquetFile(source)
    sizes = group_sizes(file)
    groups = range(len(sizes)) if groups is None else groups
    share = max(1, sum(sizes[groups.start : groups.stop])) / max(1, sum(sizes))
    columns = file.schema_arrow.names
    index = _range_index(file.schema_arrow)
    header = [*columns, index["name"] or ""] if index else columns
    found = wanted.match(header, name)
    used = {header[at]: str(at) for positions in found.values() for at in positions if at < len(columns)}
    inflated = _page_bytes(file.metadata, list(used), name)
    check_inflation(inflated, stored, name)
    if inflated < ALWAYS_INFLATED_BYTES:  # A text that is stored once may stand for any number of rows.
        texts = [column.path for column in file.schema if column.physical_type == "BYTE_ARRAY"]
        file = pq.ParquetFile(source, read_dictionary=[column for column in texts if column in used])
    start = sum(sizes[: groups.start])
    decoded = 0
    try:
        for batch in file.iter_batches(BATCH_ROWS, list(groups), list(used)):
            decoded += sum(map(_decoded_bytes, batch.columns))
            check_inflation(int(decoded / share), stored, name)
            numbers = np.arange(start, start + len(batch))
            table = {number: batch[column] for column, number in used.items()}
            if index:
                table[str(len(columns))] = index["start"] + index["step"] * numbers
            yield named_rows(Rows(pa.table(table), name, numbers + 1), found, header, problems)
            start += len(batch)
    except MemoryError:
        raise InputError(
            f"{name}, at or after row {start + 1}: the rows do not fit in memory. "
            f"The row limit is {MAX_ROW_CHARS:,} characters. Shorten the texts."
        ) from None


def group_sizes(file: pq.ParquetFile) -> list[int]:
    return [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]


def _range_index(schema: pa.Schema) -> dict | None:
    """pandas stores an index of evenly spaced numbers as a note, and not as a column."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    return next((index for index in indexes if isinstance(index, dict) and index.get("kind") == "range"), None)


def _page_bytes(metadata: pq.FileMetaData, used: list[str], name: str) -> int:
    prefixes = tuple(f"{column}." for column in used)
    total = 0
    start = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        columns = map(group.column, range(group.num_columns))
        chunks = [chunk for chunk in columns if f"{chunk.path_in_schema}.".startswith(prefixes)]
        size = sum(max(chunk.total_uncompressed_size, _LEAST_BYTES_A_VALUE * chunk.num_values) for chunk in chunks)
        check_row_length(size // max(1, group.num_rows), f"{name}, at or after row {start + 1}, a row")
        total += size
        start += group.num_rows
    return total


def _decoded_bytes(column: pa.Array) -> int:
    if not pa.types.is_dictionary(column.type):
        return 0
    return int(pc.sum(pc.binary_length(column.dictionary).take(column.indices), min_count=0).as_py())
