"""Lines of a delimited file that may be rows, and would be lost if they were taken for something else.

Such a line may look like a comment, stand above the header, or lie between two stray quotes. It is asked about if it
resembles the file's other rows.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow.compute as pc

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.errors import InputError
from graphreact_ray.tables.columns import Wanted
from graphreact_ray.tables.dialect import COMMENT_MARKS, Dialect, holds_data, split
from graphreact_ray.tables.rows import TEXT, quoted

_FREE_TEXT = ("title", "text", "label", "description")
_ROWS_COMPARED = 1000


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
            return first not in self._marked_ids and (is_remark or not self.wanted.are_nodes(rest[:1]).any())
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
    def _marked_ids(self) -> set[str]:
        assert self.wanted.ids is not None
        ids = self.wanted.ids.cast(TEXT)
        return set(ids.filter(pc.match_substring_regex(ids, f"^[{COMMENT_MARKS}]")).to_pylist())

    @cached_property
    def _width(self) -> int:
        return len(self.dialect.header or self.found)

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
