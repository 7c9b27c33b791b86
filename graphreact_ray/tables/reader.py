"""Any table as batches with the wanted columns under their own names."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.tables.columns import Wanted
from graphreact_ray.tables.delimited import Opener, read_delimited
from graphreact_ray.tables.files import COMPRESSIONS, encoding_of, open_bytes, open_text, read_lines
from graphreact_ray.tables.graphml import graphml_records
from graphreact_ray.tables.json_tables import json_records
from graphreact_ray.tables.naming import rows_in_memory
from graphreact_ray.tables.parquet import read_parquet
from graphreact_ray.tables.records import read_records
from graphreact_ray.tables.rows import Problems, Rows
from graphreact_ray.tables.workbook import is_workbook, sheet_as_csv

_FORMATS = "csv|tsv|tab|txt|edgelist|adjlist|jsonl|ndjson|json|parquet|pq|xlsx|graphml"
ENDINGS = rf"(\.({_FORMATS}))({COMPRESSIONS})?|{COMPRESSIONS}"
GRAPHML_NAME = re.compile(r"\.graphml(\.\w+)?$", re.IGNORECASE)
_START_BYTES = 4096


class _Format(Enum):
    DELIMITED = auto()
    JSON = auto()
    PARQUET = auto()
    WORKBOOK = auto()
    GRAPHML = auto()


@dataclass(frozen=True)
class Reader:
    problems: Problems = field(default_factory=Problems)
    config: SourceConfig = field(default_factory=SourceConfig)

    def rows(self, folder: Folder, name: str, wanted: Wanted) -> Iterator[Rows]:
        """A column that is optional and absent is null. Values are text or integers, and vectors may be lists."""
        path = folder.fetch(name)
        shown = f"{folder}/{name}"
        match _format_of(path, shown):
            case _Format.PARQUET:
                yield from self._parquet(path, shown, wanted)
            case _Format.WORKBOOK:
                yield from self._workbook(path, shown, wanted, is_beside_nodes=False)
            case _Format.GRAPHML:
                with open_bytes(path, shown) as file:
                    yield from read_records(graphml_records(file, shown, wanted.is_edges), shown, wanted, self.problems)
            case _Format.JSON:
                with self._opener(path, shown)() as text:
                    records = json_records(text, shown, wanted, self.problems)
                    yield from read_records(records, shown, wanted, self.problems)
            case _Format.DELIMITED:
                yield from read_delimited(self._opener(path, shown), shown, wanted, self.problems, self.config)

    def given(self, table: Any, name: str, wanted: Wanted) -> Iterator[Rows]:
        """From a file's address, or from columns in memory, which messages call by `name`."""
        if not isinstance(table, str | os.PathLike | Folder):
            return rows_in_memory(pa.table(table), name, wanted)
        folder, name = Folder.of_file(table)
        if not folder.exists(name):
            columns = f"column{'s' * (len(wanted.required) > 1)} {' and '.join(wanted.required)}"
            raise InputError(f"{folder}/{name} is not there. Give a table with the {columns}.")
        return self.rows(folder, name, wanted)

    def edges_beside_nodes(self, folder: Folder, name: str, wanted: Wanted) -> Iterator[Rows]:
        """The edges in a file of nodes, where its format can hold both."""
        path = folder.fetch(name)
        shown = f"{folder}/{name}"
        kind = _format_of(path, shown)
        if kind is _Format.WORKBOOK:
            yield from self._workbook(path, shown, wanted, is_beside_nodes=True)
        elif kind is _Format.GRAPHML:
            yield from self.rows(folder, name, wanted)
        elif kind is _Format.JSON:
            with self._opener(path, shown)() as text:
                records = json_records(text, shown, wanted, Problems(is_quiet=True), only_node_link=True)
                yield from read_records(records, shown, wanted, self.problems)

    def lines(self, folder: Folder, name: str) -> Iterator[str]:
        shown = f"{folder}/{name}"
        with self._opener(folder.fetch(name), shown)() as file:
            yield from read_lines(file, shown)

    def _opener(self, path: Path, name: str) -> Opener:
        return partial(open_text, path, name, self.config.encoding or encoding_of(path, name))

    def _parquet(self, path: Path, name: str, wanted: Wanted) -> Iterator[Rows]:
        with open_bytes(path, name) as file:
            source = path if file.seekable() else pa.py_buffer(file.read())
            yield from read_parquet(source, path.stat().st_size, name, wanted, self.problems)

    def _workbook(self, path: Path, name: str, wanted: Wanted, is_beside_nodes: bool) -> Iterator[Rows]:
        text = sheet_as_csv(path, name, wanted, self.problems, is_beside_nodes)
        config = self.config.replace(delimiter=",", quotes=True)
        return read_delimited(lambda: nullcontext(io.StringIO(text, None)), name, wanted, self.problems, config)


def _format_of(path: Path, name: str) -> _Format:
    """By the first bytes where they tell, and otherwise by the name."""
    if is_workbook(path, name):
        return _Format.WORKBOOK
    with open_bytes(path, name) as file:
        start = file.read(_START_BYTES)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or encrypted workbook. Save it as xlsx with no password, or as CSV.")
    if start.startswith(b"PAR1") or re.search(r"\.(parquet|pq)$", name, re.IGNORECASE):
        return _Format.PARQUET
    letters = bytes(byte for byte in start if 32 < byte < 127)  # These are the same in every encoding.
    if re.match(rb"(<[?!][^>]*>)*<graphml", letters) or GRAPHML_NAME.search(name):
        return _Format.GRAPHML
    is_json = re.match(rb'\[?\{"', letters) or re.search(r"\.(nd)?jsonl?(\.\w+)?$", name, re.IGNORECASE)
    return _Format.JSON if is_json else _Format.DELIMITED
