"""Opening a file whatever its compression, and as text whatever its encoding."""

import bz2
import codecs
import gzip
import io
import logging
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from graphreact_ray.errors import InputError

logger = logging.getLogger(__name__)
COMPRESSIONS = r"\.(gz|bz2|xz|zst|zip)"
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)
_OPENERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: io.BufferedReader(pa.input_stream(str(path), compression="zstd")),
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ESCAPED = re.compile("[\udc80-\udcff]")


@contextmanager
def open_bytes(path: Path, name: str) -> Iterator[IO[bytes]]:
    """The content, known by its first bytes rather than its name. `name` is what messages call the file."""
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            start = file.peek(8)
            if start.startswith(b"PK\x03\x04"):
                archive = stack.enter_context(zipfile.ZipFile(file))
                members = [m for m in archive.namelist() if not m.endswith("/") and not m.startswith("__MACOSX")]
                if len(members) != 1:
                    raise InputError(
                        f"{name} is a workbook, or an archive of {len(members)} files. Save it as one CSV."
                    )
                yield stack.enter_context(archive.open(members[0]))
                return
            opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
            opener = bz2.open if path.suffix == ".bz2" else opener
            yield stack.enter_context(opener(path)) if opener else file
    except DAMAGE as error:
        raise InputError(f"{name} is cut short or damaged ({error}). Download, copy or export it again.") from error


def find_encoding(path: Path, name: str) -> str:
    """UTF-16 or UTF-32 by its mark or its zeros, else UTF-8, else Windows-1252 if the text looks Western."""
    with open_bytes(path, name) as file:
        start = file.read(4096)
    marked = next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), None)
    if marked:
        return marked
    if start.count(0) > len(start) / 4:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    line = 1
    first_bad = 0
    has_utf8 = start.startswith(codecs.BOM_UTF8)
    high = 0
    in_runs = 0
    with open_bytes(path, name) as file:
        reader = io.TextIOWrapper(file, "utf-8", "surrogateescape")
        try:
            while block := reader.read(2**22):
                if not block.isascii():
                    found = _ESCAPED.search(block)
                    if found:
                        first_bad = first_bad or line + block.count("\n", 0, found.start())
                        high += len(_ESCAPED.findall(block))
                        in_runs += sum(map(len, re.findall("[\udc80-\udcff]{4,}", block)))
                    has_utf8 = has_utf8 or not _ESCAPED.sub("", block).isascii()
                line += block.count("\n")
        except DAMAGE as error:
            raise InputError(
                f"{name} is cut short or damaged at or after row {line} ({error}). Download or copy it again."
            ) from error
    if not first_bad:
        return "utf-8-sig"
    if has_utf8 or in_runs > high / 4:
        raise InputError(
            f"{name}, row {first_bad}: this is not UTF-8, and the file is not all Windows-1252 either. "
            "Save it as UTF-8, or name its encoding, such as source.encoding=cp1251."
        )
    logger.info("%s is not UTF-8, so it is read as Windows-1252", name)
    return "cp1252"


@contextmanager
def open_text(path: Path, name: str, encoding: str) -> Iterator[IO[str]]:
    """Every kind of line ending is read as a line feed."""
    with open_bytes(path, name) as file:
        try:
            yield io.TextIOWrapper(file, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)
        except UnicodeError as error:
            raise InputError(
                f"{name} is not whole {encoding} text ({error}). Save it as UTF-8, or set source.encoding."
            ) from error
