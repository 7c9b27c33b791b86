"""Any table as batches with the wanted columns under their own names."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.tables.columns import Wanted
from graphreact_ray.tables.delimited import read_delimited
from graphreact_ray.tables.json_lines import read_json_lines
from graphreact_ray.tables.rows import BATCH_ROWS, TEXT, Problems, Rows
from graphreact_ray.tables.text_files import COMPRESSIONS, find_encoding, open_bytes, open_text

logger = logging.getLogger(__name__)
ENDINGS = rf"(\.(csv|tsv|tab|txt|edgelist|jsonl|ndjson|json|parquet|pq))({COMPRESSIONS})?|{COMPRESSIONS}"
_Batches = Iterator[tuple[Rows, dict[str, list[int]]]]


@dataclass(frozen=True)
class Reader:
    problems: Problems = field(default_factory=Problems)
    encoding: str | None = None
    delimiter: str | None = None

    def rows(self, folder: Folder, name: str, wanted: Wanted) -> Iterator[Rows]:
        """A column that is optional and absent is null. Values are text or integers, and vectors may be lists."""
        for rows, found in self._batches(folder.fetch(name), f"{folder}/{name}", wanted):
            yield _named(rows, found)

    def lines(self, folder: Folder, name: str) -> list[str]:
        path = folder.fetch(name)
        shown = f"{folder}/{name}"
        with open_text(path, shown, self.encoding or find_encoding(path, shown)) as file:
            return file.read().split("\n")

    def _batches(self, path: Path, name: str, wanted: Wanted) -> _Batches:
        with open_bytes(path, name) as file:
            if file.read(4) == b"PAR1" or re.search(r"\.(parquet|pq)$", name, re.IGNORECASE):
                with path.open("rb") as raw:
                    is_plain = raw.read(4) == b"PAR1"
                yield from _parquet(
                    pq.ParquetFile(path if is_plain else pa.py_buffer(b"PAR1" + file.read())), name, wanted
                )
                return
        opener = partial(open_text, path, name, self.encoding or find_encoding(path, name))
        with opener() as text:
            is_json = text.read(4096).lstrip().startswith('{"') or re.search(
                r"\.(nd)?jsonl?(\.\w+)?$", name, re.IGNORECASE
            )
        if is_json:
            with opener() as text:
                yield from read_json_lines(text, name, wanted, self.problems)
        else:
            yield from read_delimited(opener, name, wanted, self.problems, self.delimiter)


def rows_in_memory(table: pa.Table, name: str, wanted: Wanted) -> Iterator[Rows]:
    found = wanted.match(table.column_names, name)
    table = table.rename_columns([str(at) for at in range(table.num_columns)])
    for start in range(0, len(table), BATCH_ROWS):
        batch = table.slice(start, BATCH_ROWS)
        yield _named(Rows(batch, name, range(start + 1, start + 1 + len(batch))), found)


def _parquet(file: pq.ParquetFile, name: str, wanted: Wanted) -> _Batches:
    header = file.schema_arrow.names
    first = 1
    found = wanted.match(header, name)
    used = {header[at]: str(at) for positions in found.values() for at in positions}
    for batch in file.iter_batches(BATCH_ROWS, columns=list(used)):
        table = pa.table({number: batch[column] for column, number in used.items()})
        yield Rows(table, name, range(first, first + len(batch))), found
        first += len(batch)


def _named(rows: Rows, found: dict[str, list[int]]) -> Rows:
    columns = {}
    for name, positions in found.items():
        pieces = [_plain(rows.table[str(at)], name, rows.file) for at in positions] or [pa.nulls(len(rows.table))]
        if len(pieces) > 1:
            pieces = [pc.binary_join_element_wise(*(p.cast(TEXT).fill_null("") for p in pieces), pa.scalar("\n", TEXT))]
        columns[name] = pieces[0]
    return replace(rows, table=pa.table(columns))


def _plain(column: pa.ChunkedArray, name: str, file: str) -> pa.ChunkedArray:
    try:
        if pa.types.is_nested(column.type) and name == "embedding":
            return column.cast(pa.large_list(pa.float32()))
        if pa.types.is_nested(column.type):
            column = pc.binary_join(column.cast(pa.large_list(TEXT)), pa.scalar(" ", TEXT))
        if pa.types.is_integer(column.type) and column.type != pa.uint64():
            return column.cast(pa.int64())
        return pc.utf8_trim_whitespace(column.cast(TEXT))
    except pa.ArrowException as error:
        raise InputError(f"{file}: the `{name}` column holds {column.type} ({error}). Convert it to text.") from error
