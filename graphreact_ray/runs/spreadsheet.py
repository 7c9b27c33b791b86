"""What spreadsheets do to the text in a CSV file, and how to get it back."""

import math
import re
from collections.abc import Sequence

_FORMULA = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
# Some spreadsheets split at semicolons and tabs whatever the quotes, so a cell can also start after one.
_CELL_START = re.compile(rf"^(?=[\t\r\n]|\s*{_FORMULA})|(?<=[;\t\r\n])(?=[ \"]*{_FORMULA})")
_APOSTROPHE = re.compile(r"(?:^|(?<=[;\t\r\n]))'")
NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
_DATE = re.compile(r"(?:[\d\W]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|am|pm)+", re.IGNORECASE)
_SHOWN_DIGITS = 1e-2  # A long number may be saved as it is shown: 1.23E+17.


def cell(value: object) -> object:
    """A value for a CSV file. An apostrophe goes before whatever a spreadsheet could take for a formula."""
    if isinstance(value, str):
        return value if re.fullmatch(r"-\d+", value) else _CELL_START.sub("'", value)
    if isinstance(value, bool):
        return str(value).lower()
    return round(value, 6) if isinstance(value, float) else value


def unescaped(text: str) -> str:
    return _APOSTROPHE.sub("", text)


def number_in(text: str) -> float | None:
    return float(text.replace(",", ".")) if re.match(NUMBER, text) else None


def could_become(written: str, saved: str) -> bool:
    """Whether opening and saving a file could have turned the one text into the other."""
    if unescaped(written).casefold() == unescaped(saved).casefold() or not written.isascii():
        return True
    before = number_in(written)
    after = number_in(saved)
    if before is not None and after is not None:
        is_rounded = "e" in saved.lower() or len(written) > 10
        return math.isclose(before, after, rel_tol=_SHOWN_DIGITS if is_rounded else 0)
    is_error = re.fullmatch(r"#[A-Z/0]+[?!]|Err:\d+", saved)
    return bool(is_error or (re.search(r"\d", written) and not written.isdigit() and _DATE.fullmatch(saved)))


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
