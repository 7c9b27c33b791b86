"""A delimited file as blocks of whole rows that pyarrow can parse.

pyarrow knows nothing of comments or of spaces before a quote, and lets an open quote swallow the rows after it.
"""

import re
from collections.abc import Callable, Iterator
from typing import IO

from graphreact_ray.errors import InputError
from graphreact_ray.tables.dialect import COMMENT_MARKS, Dialect
from graphreact_ray.tables.files import read_line
from graphreact_ray.tables.limits import check_row_length

_BLOCK_CHARS = 2**22
_OPEN_QUOTE = '"(?:[^"]++|"")*+'
_QUOTED = f'{_OPEN_QUOTE}"'


class QuoteError(InputError):
    """A quoted text does not end where its field does."""


class Blocks:
    def __init__(self, dialect: Dialect, name: str, is_comment: Callable[[str], bool]) -> None:
        self._dialect = dialect
        self._name = name
        self._is_comment = is_comment
        mark = re.escape(dialect.delimiter)
        bare = f'(?! *")[^{mark}\n]*+' if dialect.has_quotes else f"[^{mark}\n]*+"
        quoted = _QUOTED if dialect.has_quotes else "(?!)"
        spaced = f" *+(?:{quoted}|{bare})"
        tidy = f"(?:{quoted}|{bare})"
        self._tidy_rows = re.compile(f"(?:(?![{COMMENT_MARKS}]){tidy}(?:{mark}{tidy})*+\n)*+")
        self._row = re.compile(f"{spaced}(?:{mark}{spaced})*+\n")
        self._unfinished_row = re.compile(f"(?:{spaced}{mark})*+ *+{_OPEN_QUOTE}")
        self._field = re.compile(f" *+({quoted}|{bare})[{mark}\n]")
        self._quoted_field = re.compile(f"(?<![^{mark}\n]){quoted}")

    def read(self, file: IO[str]) -> Iterator[tuple[range, str]]:
        """Each block with the numbers of its rows. A comment becomes an empty row."""
        for _ in range(self._dialect.skipped):
            read_line(file, self._name)
        first = self._dialect.skipped + 1
        rest = ""
        while text := file.read(_BLOCK_CHARS) + read_line(file, f"{self._name}, at or after row {first}, a line"):
            block, rest = self._whole_rows(rest + text.removesuffix("\n") + "\n", first)
            numbers = range(first, first + self._count(block))
            first = numbers.stop
            check_row_length(len(rest), f"{self._name}, row {first}")
            if block:
                yield numbers, block
        if rest:
            raise self._quote_error(first)

    def _whole_rows(self, text: str, first: int) -> tuple[str, str]:
        """The rows that end in the text, and the start of one that does not."""
        if not any(character in text for character in f'"{COMMENT_MARKS}'):
            return text, ""
        pieces = []
        at = 0
        while True:
            tidy = self._tidy_rows.match(text, at)
            assert tidy is not None  # It matches nothing, too.
            pieces.append(tidy[0])
            at = tidy.end()
            line = text[at : text.find("\n", at) + 1]
            row = self._row.match(text, at)
            if line and line[0] in COMMENT_MARKS and self._is_comment(line):
                pieces.append("\n")
                at += len(line)
            elif row:
                pieces.append(self._dialect.delimiter.join(self._field.findall(row[0])) + "\n")
                at = row.end()
            elif not line or self._unfinished_row.fullmatch(text, at):
                return "".join(pieces), text[at:]
            else:
                raise self._quote_error(first + self._count("".join(pieces)))

    def _count(self, block: str) -> int:
        return (self._quoted_field.sub("", block) if '"' in block else block).count("\n")

    def _quote_error(self, row: int) -> QuoteError:
        return QuoteError(
            f"{self._name}, row {row}: a quoted text does not end with its field. "
            'Close the quote, and write a quote inside a quoted text twice, as "".'
        )
