"""Batches of rows that remember where they came from, and what to do with a bad one."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphreact_ray.errors import InputError

BATCH_ROWS = 65_536
BATCH_CHARS = 2**26
MAX_TEXT_BYTES = 16_000_000
TEXT = pa.large_string()


@dataclass(frozen=True)
class Rows:
    table: pa.Table
    file: str
    numbers: Sequence[int] | np.ndarray  # each row's number in the file, from 1, as a spreadsheet counts

    def place(self, row: int) -> str:
        return f"{self.file}, row {self.numbers[row]}"


class Problems:
    """A bad row is an error, unless the user asked for such rows to be dropped and counted."""

    def __init__(self, drop: bool | None = None) -> None:
        """`drop` is None where there is no such choice."""
        self._drop = drop
        self.dropped: Counter[str] = Counter()

    def report(self, kind: str, place: str, message: str, count: int = 1) -> None:
        if not self._drop:
            choice = "" if self._drop is None else " To leave such rows out, add source.drop_bad_rows=true."
            raise InputError(f"{place}: {message}{choice}")
        self.dropped[kind] += count

    def check(self, kind: str, rows: Rows, bad: np.ndarray, message: Callable[[int], str]) -> np.ndarray:
        """Report the rows where `bad` is true, and return it."""
        if bad.any():
            first = int(bad.argmax())
            self.report(kind, rows.place(first), message(first), int(bad.sum()))
        return bad


def quoted(value: object) -> str:
    """A value as a message shows it."""
    text = "" if value is None else str(value)
    return repr(text if len(text) <= 80 else text[:80] + "…")
