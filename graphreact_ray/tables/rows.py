"""Batches of rows that remember where they came from, and what to do with a bad one."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from graphreact_ray.errors import InputError, logger

BATCH_ROWS = 65_536
BATCH_CHARS = 2**26
TEXT = pa.large_string()
_LISTED = 10
_LAYOUT = " Most rows are like this one, so check the header, the separator and the `source` settings for columns."


@dataclass(frozen=True)
class Rows:
    table: pa.Table
    file: str
    numbers: Sequence[int] | np.ndarray  # each row's number in the file, from 1, as a spreadsheet counts
    header: Mapping[str, str] = field(default_factory=dict)  # what the file calls each column, if it has a header

    def place(self, row: int) -> str:
        return f"{self.file}, row {self.numbers[row]}"


class Problems:
    """What a reader has to tell. A bad row is an error, unless the user asked for such rows to be dropped."""

    def __init__(self, drop: bool | None = None, is_quiet: bool = False) -> None:
        """`drop` is None where there is no such choice."""
        self._drop = drop
        self._is_quiet = is_quiet
        self.dropped: Counter[str] = Counter()  # bad rows
        self.skipped: Counter[str] = Counter()  # rows that add nothing to a graph, such as comments
        self.warnings: list[str] = []

    def report(self, kind: str, place: str, message: str, count: int = 1, among: int | None = None) -> None:
        """If most rows `among` those read are bad, the cause is the layout, and dropping them is no remedy."""
        if self._drop:
            self.dropped[kind] += count
        elif self._drop is None:
            raise InputError(f"{place}: {message}")
        elif among is not None and 2 * count > among:
            raise InputError(f"{place}: {message}{_LAYOUT}")
        else:
            raise InputError(f"{place}: {message} To leave such rows out, add source.drop_bad_rows=true.")

    def check(self, kind: str, rows: Rows, bad: np.ndarray, message: Callable[[int], str]) -> np.ndarray:
        """Report the rows where `bad` is true, and return it."""
        if bad.any():
            first = int(bad.argmax())
            is_first_batch = rows.numbers[0] < BATCH_ROWS  # A last, short batch says nothing about the layout.
            among = len(bad) if is_first_batch else None
            self.report(kind, rows.place(first), message(first), int(bad.sum()), among)
        return bad

    def skip(self, kind: str, count: int = 1) -> None:
        if count:
            self.skipped[kind] += count

    def summary(self) -> dict[str, object]:
        return {"dropped": dict(self.dropped), "skipped": dict(self.skipped), "warnings": self.warnings}

    def warn(self, sentence: str) -> None:
        if sentence not in self.warnings and not self._is_quiet:
            self.warnings.append(sentence)
            logger.warning("%s", sentence)


def listed(values: Sequence[object]) -> str:
    """The first few, as a message shows them."""
    more = f" and {len(values) - _LISTED:,} more" if len(values) > _LISTED else ""
    return ", ".join(map(quoted, values[:_LISTED])) + more


def quoted(value: object) -> str:
    """A value as a message shows it."""
    text = "" if value is None else str(value)
    return repr(text if len(text) <= 80 else text[:80] + "…")
