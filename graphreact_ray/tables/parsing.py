"""Parsing a block of delimited rows with pyarrow."""

import functools
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from graphreact_ray.tables.dialect import Dialect, split
from graphreact_ray.tables.rows import BATCH_ROWS, TEXT, Problems, Rows

_ALIGNING_SPACES = re.compile(r'("[^"]*")|(?<![^ \n]) +')
_UNIT_SEPARATOR = "\x1f"  # stands in for a delimiter that is not ASCII, which pyarrow cannot take


@dataclass(frozen=True)
class BlockParser:
    dialect: Dialect
    name: str
    least_width: int  # the fields that a row must have
    problems: Problems

    def parse(self, block: str, numbers: range) -> Rows:
        """The columns are named by their positions."""
        delimiter = self.dialect.delimiter
        if delimiter == " " and ("  " in block or "\n " in block or block[0] == " "):
            block = _ALIGNING_SPACES.sub(r"\1", block)
        first_row = self.dialect.header or split(block.lstrip("\n").partition("\n")[0], delimiter)
        names = list(map(str, range(max(self.least_width, len(first_row)))))
        separator = delimiter if delimiter.isascii() else _UNIT_SEPARATOR
        unusual: dict[int, str] = {}

        def set_aside(row: csv.InvalidRow) -> str:
            unusual[numbers[row.number - 1]] = row.text.replace(separator, delimiter)
            return "skip"

        data = block.replace(delimiter, separator).encode()
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if self.dialect.has_quotes else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
        )
        if separator != delimiter:
            table = pa.table([pc.replace_substring(column, separator, delimiter) for column in table.columns], names)
        rows = Rows(table, self.name, np.arange(numbers.start, numbers.stop))
        return self._without_padding(self._with_unusual(rows, unusual) if unusual else rows)

    def _with_unusual(self, rows: Rows, unusual: dict[int, str]) -> Rows:
        """Rows of another length are kept if they have every column, and hold nothing beyond the header."""
        names = rows.table.column_names
        kept = {}
        ragged = {}
        for number, text in unusual.items():
            fields = split(text, self.dialect.delimiter, self.dialect.has_quotes)
            if any(fields) and (len(fields) < self.least_width or (self.dialect.header and any(fields[len(names) :]))):
                ragged[number] = len(fields)
            else:
                kept[number] = dict(zip(names, fields + [""] * len(names), strict=False))
        if ragged:
            number, count = next(iter(ragged.items()))
            message = (
                f"it has {count} fields, not {self.least_width}. "
                "Give every column, and put quotes around a text that holds the separator or a line break."
            )
            among = len(rows.numbers) if number < BATCH_ROWS else None
            self.problems.report("ragged rows", f"{self.name}, row {number}", message, len(ragged), among)
        usual = np.setdiff1d(rows.numbers, list(unusual), assume_unique=True)
        numbers = np.append(usual, list(kept)).astype(np.int64)
        table = pa.concat_tables([rows.table, pa.Table.from_pylist(list(kept.values()), rows.table.schema)])
        order = np.argsort(numbers)
        return Rows(table.take(order), self.name, numbers[order])

    def _without_padding(self, rows: Rows) -> Rows:
        """Less empty rows, and the header where joined files repeat it."""
        columns = [pc.utf8_trim_whitespace(column) for column in rows.table.columns]

        def are_equal_to(cells: list[str]) -> np.ndarray:
            return np.asarray(functools.reduce(pc.and_, map(pc.equal, columns, cells)), bool)

        padding = are_equal_to([""] * len(columns))
        if self.dialect.header:
            repeats = are_equal_to(self.dialect.header)
            self.problems.skip("repeated headers", int(repeats.sum()))
            padding = padding | repeats
        if not padding.any():
            return rows
        return Rows(rows.table.filter(~padding), self.name, np.asarray(rows.numbers)[~padding])
