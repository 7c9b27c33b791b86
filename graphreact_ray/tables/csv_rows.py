"""The rows of a delimited file. The csv module parses them, or pyarrow, far faster, where a block is plain."""

import csv
import functools
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphreact_ray.errors import InputError
from graphreact_ray.tables.dialect import COMMENT_MARKS, Dialect, Doubts, parse, split
from graphreact_ray.tables.files import check_row_length, read_line
from graphreact_ray.tables.rows import BATCH_ROWS, TEXT, Problems, Rows

_BLOCK_CHARS = 2**22
_FENCE = "```"  # ends a table that was copied from a chat
Records = dict[int, list[str]]  # fields, by row number


class QuoteError(InputError):
    """A quoted text does not end where its field does."""


@dataclass
class CsvRows:
    file: IO[str]
    name: str
    dialect: Dialect
    least_width: int  # the fields that a row must have
    doubts: Doubts
    problems: Problems
    _number: int = 0  # of the last row read

    def tables(self) -> Iterator[Rows]:
        """The columns are named by their positions."""
        for block in self._blocks():
            yield self._without_padding(self._plain(block) or self._table(self._records(block)))

    def records(self) -> Iterator[Records]:
        """For rows of any length."""
        return map(self._records, self._blocks())

    def _blocks(self) -> Iterator[str]:
        for _ in range(self.dialect.skipped):
            read_line(self.file, self.name)
        self._number = self.dialect.skipped
        while block := self.file.read(_BLOCK_CHARS):
            yield block + read_line(self.file, f"{self.name}, at or after row {self._number + 1}, a line")

    def _plain(self, block: str) -> Rows | None:
        """pyarrow lets a stray quote pass, so it gets quotes only around edges' ids, which are checked later."""
        delimiter = self.dialect.delimiter
        quotes = '"' if self.dialect.has_quotes else ""
        odd = [f"\n{mark}" for mark in f"{COMMENT_MARKS} "] + ["  "] * (delimiter == " ")
        if quotes:
            odd.append(' "' if self.doubts.wanted.is_edges else '"')
        lines = "\n" + block.removesuffix("\n")
        if not delimiter.isascii() or any(text in lines for text in odd):
            return None
        names = self._names(split(block.partition("\n")[0], delimiter))
        data = block.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=quotes or False, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != lines.count("\n"):
            return None
        self._number += len(table)
        return Rows(table, self.name, np.arange(self._number - len(table), self._number) + 1)

    def _records(self, block: str) -> Records:
        """The rows that start in the block. The last may go on in the file."""
        taken: list[str] = []  # the lines of the row that is being parsed

        def lines() -> Iterator[str]:
            for line in io.StringIO(block, newline="\n"):
                place = f"{self.name}, row {self._number + 1}"
                is_comment = not taken and line[0] in COMMENT_MARKS and self.doubts.is_comment(line, place)
                self.problems.skip("comments", is_comment)
                taken.append("\n" if is_comment else line)
                yield taken[-1]
            chars = 0
            while taken and (line := read_line(self.file, place)):
                chars += len(line)
                check_row_length(chars, place)
                taken.append(line)
                yield line

        records = {}
        try:
            for fields in parse(lines(), self.dialect.delimiter, self.dialect.has_quotes, strict=True):
                self._number += 1
                if any(map(str.strip, fields)) and fields != [_FENCE]:
                    self.doubts.see(fields, taken, self._number)
                    records[self._number] = fields
                taken.clear()
        except csv.Error:
            raise QuoteError(
                f"{self.name}, row {self._number + 1}: a quoted text does not end with its field. Close the quote, and "
                'write a quote inside a quoted text twice, as "". If quotes are just text, set source.quotes=false.'
            ) from None
        return records

    def _names(self, first_row: list[str]) -> list[str]:
        return list(map(str, range(max(self.least_width, len(self.dialect.header or first_row)))))

    def _table(self, records: Records) -> Rows:
        """Rows of another length are kept if they have every column, and hold nothing beyond the header."""
        names = self._names([])
        ragged = [
            number
            for number, fields in records.items()
            if len(fields) < self.least_width or (self.dialect.header and "".join(fields[len(names) :]).strip())
        ]
        if ragged:
            self.doubts.settle(self.name)
            fields = records[ragged[0]]
            message = (
                f"it has {len(fields)} fields, not {self.least_width}. "
                "Give every column, and put quotes around a text that holds the separator or a line break."
            )
            if fields[0].startswith(tuple(COMMENT_MARKS)):
                message += f" If all lines that start with {fields[0][0]} are comments, set source.comments=true."
            among = len(records) if ragged[0] < BATCH_ROWS else None
            self.problems.report("ragged rows", f"{self.name}, row {ragged[0]}", message, len(ragged), among)
        for number in ragged:
            del records[number]
        columns = [[row[at] if at < len(row) else "" for row in records.values()] for at in range(len(names))]
        return Rows(pa.table([pa.array(cells, TEXT) for cells in columns], names), self.name, np.array(list(records)))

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
