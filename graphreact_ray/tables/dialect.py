"""How a delimited file is written: its separator, its header, and which of its lines are rows.

Such a line may look like a comment, stand above the header, or lie between two stray quotes. It is asked about if it
resembles the file's other rows.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.errors import InputError
from graphreact_ray.tables.files import MAX_ROW_CHARS
from graphreact_ray.tables.rows import Wanted, quoted

COMMENT_MARKS = "#%"
_DELIMITERS = ("\t", ",", ";", "|", " ")
_LONGEST_HEADER = 2**20
_FREE_TEXT = ("title", "text", "label", "description")
_ROWS_COMPARED = 1000


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: list[str] | None
    skipped: int  # lines before the first row of data
    has_quotes: bool = True


def parse(lines: Iterable[str], delimiter: str, has_quotes: bool, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_CHARS))
    quoting: Any = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)


def split(line: str, delimiter: str, has_quotes: bool = True) -> list[str]:
    return [field.strip() for field in next(parse([line.strip("\n ")], delimiter, has_quotes))]


def holds_data(line: str) -> bool:
    return bool(line.strip(" \t\n,;|")) and line[0] not in COMMENT_MARKS


def find_dialect(lines: Sequence[str], wanted: Wanted, delimiter: str | None) -> Dialect | None:
    """The header is the first line that names the most wanted columns. Titles and comments may come before it.

    An edge list may have none. There is no dialect where there is no data.
    """
    lines = [line[:_LONGEST_HEADER] for line in lines]
    delimiters = (delimiter,) if delimiter else _DELIMITERS
    dialects = [
        Dialect(option, split(line.lstrip(f"{COMMENT_MARKS} "), option), number)
        for number, line in enumerate(lines, 1)
        for option in delimiters
        if len(line) < _LONGEST_HEADER and (option != " " or wanted.is_edges or delimiter)
    ]

    def merit(dialect: Dialect) -> tuple[int, bool, int, bool]:
        header = dialect.header or []
        is_comment = lines[dialect.skipped - 1][0] in COMMENT_MARKS
        return wanted.fit(header), not is_comment, -dialect.skipped, len(header) > 1

    best = max(dialects, key=merit, default=None)
    if best and merit(best)[0] >= (2 if wanted.is_edges else 1):
        return best
    data = [(number, line) for number, line in enumerate(lines) if holds_data(line)]
    if not data:
        return None
    delimiter = max(delimiters, key=lambda option: sum(len(split(line, option)) > 1 for _, line in data))
    first, line = next((pair for pair in data if sum(map(bool, split(pair[1], delimiter))) > 1), data[0])
    if wanted.is_edges and not wanted.names_an_end:
        return Dialect(delimiter, None, first)
    return Dialect(delimiter, split(line, delimiter) or [line], first + 1)  # `Wanted.match` says what it lacks.


@dataclass
class Doubts:
    dialect: Dialect
    wanted: Wanted
    found: dict[str, list[int]]  # the positions of the wanted columns
    config: SourceConfig
    _shapes: set[str] = field(default_factory=set)  # of the rows' ids
    _rows_seen: int = 0
    _comments: dict[str, str] = field(default_factory=dict)  # a place, by the shape of a lone word that was skipped
    _joined: dict[frozenset[str], int] = field(default_factory=dict)  # a row, by the shapes of its further lines' ids
    _fits_without_quotes: bool = True

    def check_above(self, above: list[str], below: list[str], name: str) -> None:
        """A sorted sheet, or files that were joined, can have the header below some rows."""
        shapes = {self._shape_of_row(line) for line in below} - {None}
        for number, line in enumerate(above, 1):
            if holds_data(line) and self._shape_of_row(line) in shapes:
                raise InputError(
                    f"{name}, row {number} looks like data, and the header is on row {len(above) + 1}. "
                    "Move the header to the top, or delete the lines above it."
                )

    def is_comment(self, line: str, place: str) -> bool:
        """For a line that starts with # or %."""
        if self.config.comments is not None:
            return self.config.comments
        first, *rest = split(line, self.dialect.delimiter, self.dialect.has_quotes)
        is_remark = line[1:2] in f" \n{COMMENT_MARKS}"
        if self.wanted.ids is not None:
            return not self.wanted.are_nodes([first] if is_remark else [first, *rest[:1]]).any()
        if not any(rest):
            if not is_remark:
                self._comments.setdefault(_shape(first), place)
            return is_remark or self._width > 1
        if not is_remark:
            return False
        if line.partition(self.dialect.delimiter)[2].startswith(" "):  # A sentence has a space after a comma.
            return True
        if any(0 in self.found.get(name, ()) for name in _FREE_TEXT):
            return False
        if 1 + len(rest) >= self._width:
            raise _comment_question(place)
        return True

    def see(self, fields: list[str], lines: list[str], number: int) -> None:
        """Each row that has been parsed, and the lines that it took."""
        widths = [line.count(self.dialect.delimiter) + 1 for line in lines if line.strip()]
        self._fits_without_quotes &= set(widths) == {self._width} and not any('""' in line for line in lines)
        self._rows_seen += 1
        if (self._rows_seen <= _ROWS_COMPARED or len(lines) > 1 or lines[0][0] in COMMENT_MARKS) and self._width > 1:
            self._shapes.add(_shape("".join(fields[self._key :][:1]).strip()))
        if len(widths) > 1 and min(widths) >= self._width > 1 and self.config.quotes is None:
            further = [line.split(self.dialect.delimiter) for line in lines[1:] if line.strip()]
            is_padded = self.dialect.delimiter + " " in lines[0].partition('"')[0]
            if is_padded or not any(cells[1].startswith(" ") for cells in further):  # Otherwise they are sentences.
                self._joined.setdefault(frozenset(_shape(cells[self._key].strip()) for cells in further), number)

    def settle(self, name: str) -> None:
        """Ask about what has been seen so far."""
        for shape in self._comments.keys() & self._shapes:
            raise _comment_question(self._comments[shape])
        for shapes, number in self._joined.items():
            if self._fits_without_quotes or shapes <= self._shapes:
                raise InputError(
                    f"{name}, row {number}: quotes enclose a text of several lines, and each line looks like a row. If "
                    "the quotes are part of the texts, set source.quotes=false. If not, set source.quotes=true."
                )

    def check_before_edges(self, above: list[str], name: str) -> None:
        """For a file with no header. A title or a count may come first."""
        for number, line in enumerate(above, 1):
            words = re.split(r"[\s,;|]+", line.strip())
            if holds_data(line) and self.config.edge_header is None and self.wanted.are_nodes(words).all():
                raise InputError(
                    f"{name}, row {number}: {quoted(line.strip())} names nodes, and is not written like the edges "
                    "below it. Correct it, or set source.edge_header=true if it is no edge."
                )

    @cached_property
    def _width(self) -> int:
        return len(self.dialect.header or self.wanted.required)

    @cached_property
    def _key(self) -> int:
        return self.found[self.wanted.required[0]][0] if self.dialect.header else 0

    def _shape_of_row(self, line: str) -> str | None:
        """That of its id, if the line fills the columns that must be there."""
        fields = split(line, self.dialect.delimiter, self.dialect.has_quotes)
        is_whole = len(fields) == self._width and fields[self._key] and sum(map(bool, fields)) > 1
        return _shape(fields[self._key]) if is_whole else None


def _shape(cell: str) -> str:
    """`B07x` and `item12a` have the same one."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", cell[:100]))


def _comment_question(place: str) -> InputError:
    return InputError(
        f"{place} starts like a comment, and looks like a row. If it is a row, set source.comments=false. "
        "If all lines that start with # or % are comments, set source.comments=true."
    )
