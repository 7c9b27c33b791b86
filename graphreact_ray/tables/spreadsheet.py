"""What spreadsheets do to the text in a CSV file, and how to get it back."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

CSV_ENCODING = "utf-8-sig"  # Without the byte order mark, Excel would not read a file as UTF-8.
_FORMULA = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
# Some spreadsheets split at semicolons and tabs whatever the quotes, so a cell can also start after one.
_CELL_START = re.compile(rf"^(?=[\t\r\n]|\s*{_FORMULA})|(?<=[;\t\r\n])(?=[ \"]*{_FORMULA})")
_APOSTROPHE = re.compile(r"(?:^|(?<=[;\t\r\n]))'")
NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
_DATE = re.compile(r"(?:[\d\W]|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+|am|pm)++", re.IGNORECASE)
_SHOWN_DIGITS = 1e-2  # A long number may be saved as it is shown: 1.23E+17.


def cell(value: object) -> object:
    """A value for a CSV file. An apostrophe goes before whatever a spreadsheet could take for a formula."""
    if isinstance(value, str):
        return value if re.fullmatch(r"-\d+", value) else _CELL_START.sub("'", value)
    if isinstance(value, bool):
        return str(value).lower()
    return round(value, 6) if isinstance(value, float) else value


def as_csv(rows: Iterable[Iterable[object]], line_end: str = "\r\n") -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end).writerows(map(cell, row) for row in rows)
    return text.getvalue()


def unescaped(text: str) -> str:
    return _APOSTROPHE.sub("", text)


def as_typed(text: str) -> str:
    """Without the apostrophes that `cell` adds, and with any others."""
    plain = unescaped(text)
    return plain if cell(plain) == text else text


def number_in(text: str) -> float | None:
    return float(text.replace(",", ".")) if re.match(NUMBER, text) else None


def is_same_value(written: str, saved: str) -> bool:
    """Whether the texts are two spellings of what a cell holds."""
    before, after = unescaped(written), unescaped(saved)
    if before.casefold() in ("true", "false"):
        return before.casefold() == after.casefold()
    number = number_in(before)
    return before == after or (number is not None and abs(number) < 1e15 and number == number_in(after))


def could_become(written: str, saved: str) -> bool:
    """Whether opening and saving a file could have turned the one text into the other, at some loss."""
    before = number_in(written)
    after = number_in(saved)
    if before is not None and after is not None:
        return math.isclose(before, after, rel_tol=_SHOWN_DIGITS if "e" in saved.lower() else 1e-14)
    is_lost = not saved or re.fullmatch(r"#[A-Z/0]+[?!]|Err:\d+", saved)
    is_recoded = not written.isascii() and _plain_letters(written) == _plain_letters(saved)
    is_date = before is None and _DATE.fullmatch(written) and _DATE.fullmatch(saved)
    return bool(is_lost or is_recoded or is_date)


def _plain_letters(text: str) -> str:
    """What survives any encoding."""
    return re.sub(r"[^A-Za-z0-9]", "", text)


def meant_name(text: str, names: Sequence[str]) -> str | None:
    """The one name that a cell stands for, in any case, and as a number however it is written."""
    if text in names:
        return text
    plain = unescaped(text)
    if plain in names:
        return plain
    number = number_in(plain)
    found = [name for name in names if name.casefold() == plain.casefold()]
    if not found and number is not None:
        found = [name for name in names if number_in(name) == number]
    return found[0] if len(found) == 1 else None
