"""Any table as batches with the wanted columns under their own names."""

import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.tables.delimited import Opener, read_delimited
from graphreact_ray.tables.files import COMPRESSIONS, encoding_of, open_bytes, open_text, read_lines
from graphreact_ray.tables.json_tables import json_records
from graphreact_ray.tables.parquet import read_parquet
from graphreact_ray.tables.records import graphml_records, read_records, rows_in_memory
from graphreact_ray.tables.rows import Problems, Rows, Wanted
from graphreact_ray.tables.workbook import is_workbook, sheet_as_csv

_FORMATS = "csv|tsv|tab|txt|edgelist|adjlist|jsonl|ndjson|json|parquet|pq|xlsx|graphml"
ENDINGS = rf"(\.({_FORMATS}))({COMPRESSIONS})?|{COMPRESSIONS}"
GRAPHML_NAME = re.compile(r"\.graphml(\.\w+)?$", re.IGNORECASE)
PARQUET_NAME = re.compile(r"\.(parquet|pq)$", re.IGNORECASE)
_START_BYTES = 4096


@dataclass(frozen=True)
class Reader:
    problems: Problems = field(default_factory=Problems)
    config: SourceConfig = field(default_factory=SourceConfig)

    def rows(self, folder: Folder, name: str, wanted: Wanted, beside_nodes: bool = False) -> Iterator[Rows]:
        """A column that is optional and absent is null. Values are text or integers, and vectors may be lists.

        With `beside_nodes`, these are the edges in a file of nodes, where its format can hold both.
        """
        path = folder.fetch(name)
        shown = f"{folder}/{name}"
        problems = self.problems
        match _format_of(path, shown):
            case "workbook":
                table = sheet_as_csv(path, shown, wanted, problems, beside_nodes)
                config = self.config.replace(delimiter=",", quotes=True)
                yield from read_delimited(partial(io.StringIO, table, None), shown, wanted, problems, config)
            case "graphml":
                with open_bytes(path, shown) as file:
                    yield from read_records(graphml_records(file, shown, wanted.is_edges), shown, wanted, problems)
            case "json":
                with self._opener(path, shown)() as text:
                    records = json_records(text, shown, wanted, problems, beside_nodes)
                    yield from read_records(records, shown, wanted, problems)
            case "parquet" if not beside_nodes:
                with open_bytes(path, shown) as file:
                    source = path if file.seekable() else pa.py_buffer(file.read())
                    yield from read_parquet(source, path.stat().st_size, shown, wanted, problems)
            case "delimited" if not beside_nodes:
                yield from read_delimited(self._opener(path, shown), shown, wanted, problems, self.config)

    def given(self, table: Any, name: str, wanted: Wanted) -> Iterator[Rows]:
        """From a file's address, or from columns in memory, which messages call by `name`."""
        if not isinstance(table, str | os.PathLike | Folder):
            return rows_in_memory(pa.table(table), name, wanted)
        folder, name = Folder.of_file(table)
        if not folder.exists(name):
            columns = f"column{'s' * (len(wanted.required) > 1)} {' and '.join(wanted.required)}"
            raise InputError(f"{folder}/{name} is not there. Give a table with the {columns}.")
        return self.rows(folder, name, wanted)

    def lines(self, folder: Folder, name: str, wanted: Wanted) -> list[str] | None:
        """Of a small text file, or of a workbook's sheet as CSV. Other formats have none."""
        path, shown = folder.fetch(name), f"{folder}/{name}"
        match _format_of(path, shown):
            case "workbook":
                return list(io.StringIO(sheet_as_csv(path, shown, wanted, self.problems, False)))
            case "delimited":
                with self._opener(path, shown)() as file:
                    return list(read_lines(file, shown))
        return None

    def _opener(self, path: Path, name: str) -> Opener:
        return partial(open_text, path, name, self.config.encoding or encoding_of(path, name))


def _format_of(path: Path, name: str) -> str:
    """By the first bytes where they tell, and otherwise by the name."""
    if is_workbook(path, name):
        return "workbook"
    with open_bytes(path, name) as file:
        start = file.read(_START_BYTES)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or encrypted workbook. Save it as xlsx with no password, or as CSV.")
    if start.startswith(b"PAR1") or PARQUET_NAME.search(name):
        return "parquet"
    letters = bytes(byte for byte in start if 32 < byte < 127)  # These are the same in every encoding.
    if re.match(rb"(<[?!][^>]*>)*<graphml", letters) or GRAPHML_NAME.search(name):
        return "graphml"
    is_json = re.match(rb'\[?\{"', letters) or re.search(r"\.(nd)?jsonl?(\.\w+)?$", name, re.IGNORECASE)
    return "json" if is_json else "delimited"
