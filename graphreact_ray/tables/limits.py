"""How large an input may be. Each limit is met before the memory is spent."""

import zipfile

from graphreact_ray.errors import InputError

MAX_TEXT_BYTES = 16_000_000
MAX_ROW_CHARS = 128_000_000  # room for the longest text with every character escaped
MAX_INFLATION = 200  # real tables shrink 3 to 30 times
ALWAYS_INFLATED_BYTES = 500_000_000
_TEXT_LIMIT = f"The limit for one text is {MAX_TEXT_BYTES:,} bytes."


def check_inflation(inflated: int, stored: int, name: str) -> None:
    if inflated > max(ALWAYS_INFLATED_BYTES, MAX_INFLATION * stored):
        raise InputError(
            f"{name} is over the inflation limit: its {stored:,} bytes hold more than {ALWAYS_INFLATED_BYTES:,}, and "
            f"over {MAX_INFLATION} times their size. {_TEXT_LIMIT} Shorten its texts, or give it as a plain CSV."
        )


def check_zip_inflation(archive: zipfile.ZipFile, stored: int, name: str) -> None:
    check_inflation(sum(member.file_size for member in archive.infolist()), stored, name)


def check_row_length(chars: int, place: str) -> None:
    if chars > MAX_ROW_CHARS:
        raise InputError(
            f"{place} is over the row limit of {MAX_ROW_CHARS:,} characters. {_TEXT_LIMIT} "
            "Shorten the row, or close the quote that it opens."
        )


def check_document_length(chars: int, name: str) -> None:
    if chars > MAX_ROW_CHARS:
        raise InputError(
            f"{name} is over the limit of {MAX_ROW_CHARS:,} characters for one JSON value or workbook. "
            f"{_TEXT_LIMIT} Save a larger table as JSON Lines, CSV or Parquet."
        )
