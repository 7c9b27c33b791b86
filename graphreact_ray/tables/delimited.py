"""CSV and its kin. Every value stays the text that was typed."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.errors import InputError
from graphreact_ray.tables.csv_rows import CsvRows, QuoteError
from graphreact_ray.tables.dialect import Dialect, Doubts, find_dialect, holds_data, split
from graphreact_ray.tables.edge_layout import ADJACENCY, MATRIX, TWO_ROWS, find_edge_layout, is_number
from graphreact_ray.tables.files import read_lines
from graphreact_ray.tables.records import named_rows
from graphreact_ray.tables.rows import BATCH_CHARS, BATCH_ROWS, TEXT, Problems, Rows, Wanted

Opener = Callable[[], AbstractContextManager[IO[str]]]
_LINES_TO_SEARCH = 100


def read_delimited(
    opener: Opener, name: str, wanted: Wanted, problems: Problems, config: SourceConfig
) -> Iterator[Rows]:
    start = _first_lines(opener, name)
    dialect = find_dialect(start, wanted, config.delimiter)
    if not dialect:
        return
    dialect = replace(dialect, has_quotes=config.quotes is not False)
    found = wanted.match(dialect.header, name) if dialect.header else {"src": [0], "dst": [1]}
    table = _Table(opener, name, dialect, wanted, found, config, problems)
    above = start[: dialect.skipped - bool(dialect.header)]
    if not dialect.header:
        yield from _edges_without_header(table, above, start[dialect.skipped :])
        return
    table.doubts().check_above(above, start[dialect.skipped :], name)
    problems.skip("lines above the data", sum(bool(line.strip()) for line in above))
    if dialect.delimiter == "\t" and config.quotes is None and not table.quotes_pair_up():
        table = replace(table, dialect=replace(dialect, has_quotes=False))  # Many programs write TSV with no quoting.
    yield from table.rows()


def read_columns(
    opener: Opener, name: str, dialect: Dialect, wanted: Wanted, problems: Problems, config: SourceConfig
) -> Iterator[Rows]:
    """For a file that does not name its columns. The `dialect` does."""
    return _Table(opener, name, dialect, wanted, wanted.match(dialect.header or (), name), config, problems).rows()


def _edges_without_header(table: "_Table", above: list[str], below: list[str]) -> Iterator[Rows]:
    dialect = table.dialect
    sample = [split(line, dialect.delimiter) for line in below if holds_data(line)]
    may_be_pandas = not above and dialect.delimiter != " "
    is_header_above = table.config.edge_header and any(map(holds_data, above))
    config = table.config.replace(edge_header=None) if is_header_above else table.config
    layout = find_edge_layout(sample, table.wanted, config, table.name, may_be_pandas)
    if layout.kind == MATRIX:
        return table.matrix()
    if layout.kind == ADJACENCY and not layout.has_header:  # A first node may have no neighbours.
        return replace(table, dialect=replace(dialect, skipped=0)).adjacency()
    table.doubts().check_before_edges(above, table.name)
    table.problems.skip("lines above the data", sum(bool(line.strip()) for line in above))
    table.problems.skip("headers with unknown names", layout.has_header)
    found = {"src": [layout.columns[0]], "dst": [layout.columns[1]]}
    names = sample[0] if layout.has_header and len(sample[0]) > max(layout.columns) else []
    found |= replace(table.wanted, required=()).match(names, table.name)
    dialect = replace(dialect, skipped=dialect.skipped + layout.has_header)
    table = replace(table, dialect=dialect, found=found, unknown_header=names)
    return {ADJACENCY: table.adjacency, TWO_ROWS: table.two_rows}.get(layout.kind, table.rows)()


def _first_lines(opener: Opener, name: str) -> list[str]:
    lines: list[str] = []
    with opener() as file:
        for line in itertools.islice(read_lines(file, name), _LINES_TO_SEARCH):
            lines.append(line)
            if sum(map(len, lines)) > BATCH_CHARS and len(lines) > 2:
                break
    return lines


@dataclass(frozen=True)
class _Table:
    opener: Opener
    name: str
    dialect: Dialect
    wanted: Wanted
    found: dict[str, list[int]]
    config: SourceConfig
    problems: Problems
    unknown_header: Sequence[str] = ()  # of edges whose ends were found by their values

    def doubts(self) -> Doubts:
        return Doubts(self.dialect, self.wanted, self.found, self.config)

    def quotes_pair_up(self) -> bool:
        try:
            with replace(self, problems=Problems(True, is_quiet=True))._parser() as parser:
                deque(parser.tables(), 0)
        except QuoteError:
            return False
        return True

    def rows(self) -> Iterator[Rows]:
        with self._parser() as parser:
            for rows in parser.tables():
                size = max(1, len(rows.table)) if self.wanted.is_edges else BATCH_ROWS
                for start in range(0, len(rows.table), size):
                    batch = Rows(rows.table.slice(start, size), self.name, rows.numbers[start : start + size])
                    yield named_rows(batch, self.found, self.dialect.header or self.unknown_header, self.problems)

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

    def matrix(self) -> Iterator[Rows]:
        """Its rows and columns are the nodes in their order, unless a header and a first column name them."""
        assert self.wanted.ids is not None
        ids = self.wanted.ids.in_order()
        with self._parser() as parser:
            rows = [(number, list(map(str.strip, row))) for batch in parser.records() for number, row in batch.items()]
        has_header = len(rows) == len(ids) + 1
        columns = rows[0][1][-len(ids) :] if has_header else ids
        for at, (number, row) in enumerate(rows[has_header:]):
            names, cells = row[: -len(ids)], row[-len(ids) :]
            is_square = len(rows) - has_header == len(ids) == len(cells) and len(names) <= 1
            if not (is_square and all(map(is_number, filter(None, cells)))):
                raise InputError(
                    f"{self.name}, row {number}: a matrix needs a row and a column of numbers for each of the "
                    f"{len(ids):,} nodes. Correct it, or set another source.edge_layout."
                )
            linked = {column: cell for column, cell in zip(columns, cells, strict=True) if float(cell or 0)}
            edges = {"src": [names[0] if names else columns[at]] * len(linked), "dst": list(linked)}
            edges |= {} if (self.wanted.named or {}).get("weight") == [] else {"weight": list(linked.values())}
            if linked:
                table = pa.table({name: pa.array(ends, TEXT) for name, ends in edges.items()})
                yield Rows(table, self.name, [number] * len(linked))

    def _lists(self) -> Iterator[tuple[list[int], pa.Array]]:
        """For rows that are lists of ids, of any length."""
        with self._parser() as parser:
            for records in filter(None, parser.records()):
                lists = [list(filter(None, map(str.strip, fields))) for fields in records.values()]
                yield list(records), pa.array(lists, pa.list_(TEXT))

    @contextmanager
    def _parser(self) -> Iterator[CsvRows]:
        used = [at for positions in self.found.values() for at in positions]
        least_width = 1 + max(used + [at for at, column in enumerate(self.dialect.header or ()) if column])
        doubts = self.doubts()
        with self.opener() as file:
            yield CsvRows(file, self.name, self.dialect, least_width, doubts, self.problems)
        doubts.settle(self.name)
