"""CSV and its kin. Every value stays the text that was typed."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.errors import InputError
from graphreact_ray.tables.blocks import Blocks, QuoteError
from graphreact_ray.tables.columns import Wanted
from graphreact_ray.tables.dialect import Dialect, find_dialect, holds_data, split
from graphreact_ray.tables.edge_layout import ADJACENCY, TWO_ROWS, find_edge_layout
from graphreact_ray.tables.files import read_lines
from graphreact_ray.tables.naming import named_rows
from graphreact_ray.tables.parsing import BlockParser
from graphreact_ray.tables.rows import BATCH_CHARS, BATCH_ROWS, TEXT, Problems, Rows, quoted

Opener = Callable[[], AbstractContextManager[IO[str]]]
_LINES_TO_SEARCH = 100
_FREE_TEXT = ("title", "text", "label", "description")


def read_delimited(
    opener: Opener, name: str, wanted: Wanted, problems: Problems, config: SourceConfig
) -> Iterator[Rows]:
    start = _first_lines(opener, name)
    dialect = find_dialect(start, wanted, config.delimiter)
    if not dialect:
        return
    found = wanted.match(dialect.header, name) if dialect.header else {}
    above = start[: dialect.skipped - bool(dialect.header)]
    kind = None
    if not dialect.header:
        assert wanted.are_nodes is not None
        sample = [split(line, dialect.delimiter) for line in start[dialect.skipped :] if holds_data(line)]
        layout = find_edge_layout(sample, wanted.are_nodes, config.edge_layout, name, problems)
        found = {"src": [layout.columns[0]], "dst": [layout.columns[1]]}
        kind = layout.kind
        if kind == ADJACENCY and not layout.has_header:  # A first node may have no neighbours.
            dialect = replace(dialect, skipped=0)
            above = []
        if layout.has_header:
            problems.skip("headers with unknown names")
            dialect = replace(dialect, skipped=dialect.skipped + 1)
    problems.skip("lines above the data", sum(bool(line.strip()) for line in above))
    passed_over = next(filter(holds_data, above), None)
    if passed_over and not dialect.header:
        problems.warn(
            f"{name} has no header, and its edges start on line {dialect.skipped + 1}. "
            f"What comes before is skipped: {quoted(passed_over.strip())}."
        )
    table = _Table(opener, name, dialect, found, problems)
    if kind in (ADJACENCY, TWO_ROWS):
        yield from table.adjacency() if kind == ADJACENCY else table.two_rows()
        return
    if config.quotes is not None:
        table = table.with_quotes(config.quotes)
    elif dialect.delimiter == "\t" and not wanted.is_edges:
        table = table.with_quotes(table.has_quotes())
    for rows in table.rows():
        yield named_rows(rows, found, dialect.header or (), problems)


def _first_lines(opener: Opener, name: str) -> list[str]:
    lines: list[str] = []
    with opener() as file:
        for line in itertools.islice(read_lines(file, name), _LINES_TO_SEARCH):
            lines.append(line)
            if sum(map(len, lines)) > BATCH_CHARS and len(lines) > 2:
                break
    return lines


def _shape(cell: str) -> str:
    """`B07x` and `item12a` have the same one."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", cell))


@dataclass(frozen=True)
class _Table:
    opener: Opener
    name: str
    dialect: Dialect
    found: dict[str, list[int]]
    problems: Problems

    @functools.cached_property
    def least_width(self) -> int:
        """How many fields a row must have."""
        used = [at for positions in self.found.values() for at in positions]
        return 1 + max(used + [at for at, column in enumerate(self.dialect.header or ()) if column])

    def with_quotes(self, has_quotes: bool) -> "_Table":
        return replace(self, dialect=replace(self.dialect, has_quotes=has_quotes))

    def has_quotes(self) -> bool:
        """Many programs write TSV with no quoting at all, so a quote counts only if all of them pair up."""
        rows = 0
        lines = 0
        widths: set[int] = set()
        id_shapes = set()
        id_at = self.found.get("id", [0])[0]
        try:
            for numbers, block in replace(self, problems=Problems(is_quiet=True))._blocks():
                rows += len(numbers)
                lines += block.count("\n")
                if '"' in block and len(widths) < 2:
                    unquoted = [line.split("\t") for line in block.split("\n") if line]
                    widths |= set(map(len, unquoted))
                    id_shapes |= {_shape("".join(row[id_at:][:1])) for row in unquoted}
        except QuoteError:
            return False
        if lines == rows or widths != {len(self.dialect.header or ())} or self.least_width == 1:
            return True
        question = (
            f"{self.name} has {lines:,} rows if its quotes are part of the text, and {rows:,} if they enclose texts "
            "of several lines. Set source.quotes=false for the first, or source.quotes=true for the second."
        )
        if lines > rows + 1 or len(id_shapes) == 1:
            raise InputError(question)
        self.problems.warn(f"{question} It is read the second way, since the extra row has an unusual id.")
        return True

    def rows(self) -> Iterator[Rows]:
        """Batches whose columns are named by their positions."""
        parser = BlockParser(self.dialect, self.name, self.least_width, self.problems)
        for numbers, block in self._blocks():
            rows = parser.parse(block, numbers)
            size = BATCH_ROWS if "src" not in self.found else max(1, len(rows.table))
            for start in range(0, len(rows.table), size):
                yield Rows(rows.table.slice(start, size), self.name, rows.numbers[start : start + size])

    def adjacency(self) -> Iterator[Rows]:
        for numbers, lists in self._lists():
            neighbours = pc.list_slice(lists, 1)
            owners = np.asarray(pc.list_parent_indices(neighbours))
            table = pa.table({"src": pc.list_element(lists, 0).take(owners), "dst": neighbours.flatten()})
            yield Rows(table, self.name, np.array(numbers)[owners])

    def two_rows(self) -> Iterator[Rows]:
        rows = [(number, ids.values) for batch in self._lists() for number, ids in zip(*batch, strict=True)]
        if len(rows) != 2 or len(rows[0][1]) != len(rows[1][1]):
            raise InputError(f"{self.name} is not two rows of one length. Set another source.edge_layout.")
        yield Rows(pa.table({"src": rows[0][1], "dst": rows[1][1]}), self.name, np.full(len(rows[0][1]), rows[0][0]))

    def _lists(self) -> Iterator[tuple[list[int], pa.Array]]:
        """For rows that are lists of ids, of any length."""
        for numbers, block in self._blocks():
            fields = ([cell for cell in split(line, self.dialect.delimiter) if cell] for line in block.split("\n"))
            rows = {number: cells for number, cells in zip(numbers, fields, strict=False) if cells}
            if rows:
                yield list(rows), pa.array(rows.values(), pa.list_(TEXT))

    def _blocks(self) -> Iterator[tuple[range, str]]:
        with self.opener() as file:
            yield from Blocks(self.dialect, self.name, self._is_comment).read(file)

    def _is_comment(self, line: str) -> bool:
        """For a line that starts with # or %. It is data if it has every column, and does not read like a remark."""
        delimiter = self.dialect.delimiter
        width = len(self.dialect.header or ()) or self.least_width
        fields = split(line, delimiter, self.dialect.has_quotes)
        is_whole = len(fields) == width or (1 < len(fields) < width and line.count('"') % 2 == 1)
        is_whole = is_whole and (width == 1 or any(fields[1:]))
        if any(0 in self.found.get(name, ()) for name in _FREE_TEXT):
            is_remark = line[1:2] in " #%\n" and line.partition(delimiter)[2].startswith(" ")
        else:
            is_remark = line[1:2] in " #%\n"
        if is_remark or not is_whole:
            self.problems.skip("comments")
        if is_remark and is_whole and delimiter != " ":
            self.problems.warn(
                f"{self.name} has lines that start like comments and yet have every column. They are skipped. "
                "To keep one, put quotes around its first field."
            )
        return is_remark or not is_whole
