"""Opening a file whatever its compression, as bytes or as text. Each limit is met before the memory is spent."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import chardet
import pyarrow as pa

from graphreact_ray.errors import InputError

COMPRESSIONS = r"\.(gz|bz2|xz|zst|zip)"
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
_DETECTED_BYTES = 2**26
_SURE = 0.2  # chardet's confidence in a wrong guess, which it makes on a few words, is far lower.
_OPENERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(str(path), compression="zstd"),
}
MAX_TEXT_BYTES = 16_000_000
MAX_ROW_CHARS = 128_000_000  # room for the longest text with every character escaped
MAX_INFLATION = 200  # real tables shrink 3 to 30 times
ALWAYS_INFLATED_BYTES = 500_000_000
_TEXT_LIMIT = f"The limit for one text is {MAX_TEXT_BYTES:,} bytes."


class _Inflating(io.RawIOBase):
    """A compressed file's content, up to the inflation limit."""

    def __init__(self, file: IO[bytes], stored: int, name: str) -> None:
        self._file = file
        self._stored = stored
        self._name = name
        self._inflated = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._inflated += len(data)
        check_inflation(self._inflated, self._stored, self._name)
        return len(data)


@contextmanager
def open_bytes(path: Path, name: str) -> Iterator[IO[bytes]]:
    """The content, known by its first bytes rather than its name. `name` is what messages call the file."""
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            start = file.peek(8)
            opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
            opener = bz2.open if path.suffix == ".bz2" else opener
            if start.startswith(b"PK\x03\x04"):
                content = _only_member(stack.enter_context(zipfile.ZipFile(file)), name)
            elif opener:
                content = opener(path)
            else:
                yield file
                return
            yield io.BufferedReader(_Inflating(stack.enter_context(content), path.stat().st_size, name), 2**16)
    except DAMAGE as error:
        raise damaged(name, error) from error


def damaged(name: str, error: Exception) -> InputError:
    return InputError(f"{name} is cut short or damaged ({error}). Download, copy or export it again.")


def _only_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    members = [member for member in archive.namelist() if not member.endswith("/") and "__MACOSX" not in member]
    if len(members) != 1:
        raise InputError(f"{name} is an archive of {len(members)} files. Save the table as one CSV or xlsx file.")
    return archive.open(members[0])


def encoding_of(path: Path, name: str) -> str:
    """What chardet says. A weak guess stands only if it reads the file as a Western spreadsheet would have meant it."""
    with open_bytes(path, name) as file:
        content = file.read(_DETECTED_BYTES + 1)
    guess = chardet.detect(content, max_bytes=_DETECTED_BYTES)
    encoding = guess["encoding"] or "ascii"
    if guess["confidence"] < _SURE and content.decode(encoding, "replace") != content.decode("cp1252", "replace"):
        raise InputError(
            f"{name} is not UTF-8, and has too little text to tell its encoding. Save it as UTF-8, or name the "
            f"encoding, such as source.encoding=cp1252 for Western Europe. The likeliest is {encoding}."
        )
    return encoding


@contextmanager
def open_text(path: Path, name: str, encoding: str) -> Iterator[IO[str]]:
    """Every kind of line ending is read as a line feed."""
    codec = "utf-8-sig" if codecs.lookup(encoding).name in ("ascii", "utf-8") else encoding
    try:
        with open_bytes(path, name) as file:
            yield io.TextIOWrapper(file, codec)
    except UnicodeError:
        with open_bytes(path, name) as file, suppress(UnicodeError):
            lines = enumerate(read_lines(io.TextIOWrapper(file, codec, "replace"), name), 1)
            name += next((f", row {number}" for number, line in lines if "\ufffd" in line), "")
        expected = codec.upper().removesuffix("-SIG")
        raise InputError(f"{name}: this is not {expected}. Save the file as UTF-8, or set source.encoding.") from None


def read_line(file: IO[str], place: str) -> str:
    line = file.readline(MAX_ROW_CHARS + 1)
    check_row_length(len(line), place)
    return line


def read_lines(file: IO[str], name: str) -> Iterator[str]:
    number = 1
    while line := read_line(file, f"{name}, row {number}"):
        yield line
        number += 1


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
