"""How a delimited file is written: its separator, and where its header and its data start."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphreact_ray.tables.columns import Wanted

COMMENT_MARKS = "#%"
_DELIMITERS = ("\t", ",", ";", "|", " ")
_LONGEST_HEADER = 2**20


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: list[str] | None
    skipped: int  # lines before the first row of data
    has_quotes: bool = True


def split(line: str, delimiter: str, has_quotes: bool = True) -> list[str]:
    """The fields of one row, for a header or a row of an unusual length."""
    csv.field_size_limit(max(csv.field_size_limit(), len(line)))
    quoting: Any = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    rows = csv.reader([line.strip("\n ")], delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    return [field.strip() for field in next(rows)]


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
    if wanted.is_edges and not wanted.named:
        return Dialect(delimiter, None, first)
    return Dialect(delimiter, split(line, delimiter) or [line], first + 1)  # `Wanted.match` says what it lacks.
