"""CSV and its kin. Every value stays the text that was typed."""

import csv
import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import IO, Any

import pyarrow as pa

from graphreact_ray.errors import InputError
from graphreact_ray.tables.columns import Wanted
from graphreact_ray.tables.rows import BATCH_CHARS, BATCH_ROWS, MAX_TEXT_BYTES, TEXT, Problems, Rows

logger = logging.getLogger(__name__)
Opener = Callable[[], AbstractContextManager[IO[str]]]
_DELIMITERS = ("\t", ",", ";", "|", " ")
_LINES_TO_SEARCH = 100


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: list[str] | None
    skipped: int  # lines before the first row of data
    quoting: Any = csv.QUOTE_MINIMAL


def read_delimited(
    opener: Opener, name: str, wanted: Wanted, problems: Problems, delimiter: str | None
) -> Iterator[tuple[Rows, dict[str, list[int]]]]:
    """Batches whose columns are named by their positions, each with the positions of the wanted columns."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))
    with opener() as file:
        start = list(itertools.islice(file, _LINES_TO_SEARCH))
    layout = _find_layout(start, name, wanted, (delimiter,) if delimiter else _DELIMITERS)
    if not layout:
        return
    found = wanted.match(layout.header, name) if layout.header else {"src": [0], "dst": [1]}
    if layout.delimiter == "\t" and not wanted.is_edges and not _quotes_pair_up(opener, name, layout):
        layout = replace(layout, quoting=csv.QUOTE_NONE)  # Many programs write TSV with no quoting at all.
    used = sorted({position for positions in found.values() for position in positions})
    for numbers, records in _batches(_whole_records(opener, name, layout, problems)):
        columns = {str(at): pa.array([record[at] for record in records], TEXT) for at in used}
        yield Rows(pa.table(columns), name, numbers), found


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return [
            field.strip() for field in next(csv.reader([line.strip("\n ")], delimiter=delimiter, skipinitialspace=True))
        ]
    except csv.Error:
        return []


def _find_layout(lines: list[str], name: str, wanted: Wanted, delimiters: tuple[str, ...]) -> _Layout | None:
    """The header is the first line that names the most wanted columns. Titles and comments may come before it."""
    layouts = [
        _Layout(delimiter, _split(line.lstrip("#% "), delimiter), number)
        for number, line in enumerate(lines, 1)
        if len(line) < 2**20
        for delimiter in delimiters
        if delimiter != " " or wanted.is_edges or len(delimiters) == 1
    ]
    data = [(number, line) for number, line in enumerate(lines) if line.strip() and line[0] not in "#%"]

    def merit(layout: _Layout) -> tuple[int, bool]:
        return wanted.fit(layout.header or []), lines[layout.skipped - 1][0] not in "#%"

    best = max(layouts, key=merit, default=None)
    if best and merit(best)[0] >= (2 if wanted.is_edges else 1):
        return best
    if not data:
        return None
    delimiter = max(delimiters, key=lambda d: sum(len(_split(line, d)) > 1 for _, line in data))
    first, line = next((pair for pair in data if sum(map(bool, _split(pair[1], delimiter))) > 1), data[0])
    if wanted.is_edges and not wanted.named:
        logger.info("%s has no header that names src and dst, so its first two columns are used", name)
        return _Layout(delimiter, None, first)
    return _Layout(delimiter, _split(line, delimiter) or [line], first + 1)  # `match` says what it lacks.


def _records(opener: Opener, name: str, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """Numbered records, without comments. A line that starts with # is data only if it could be nothing else."""
    width = len(layout.header or "ab")
    number = layout.skipped
    between_records = True
    comments = 0

    def is_comment(line: str) -> bool:
        fields = _split(line, layout.delimiter)
        is_whole = len(fields) == width or (len(fields) < width and line.count('"') % 2 == 1 and len(fields) > 1)
        return line[1:2] in " #%\n" or not is_whole or (width > 1 and not any(fields[1:]))

    def lines(file: IO[str]) -> Iterator[str]:
        nonlocal number, between_records, comments
        for line in itertools.islice(file, layout.skipped, None):
            if between_records:
                number += 1
                if line[0] in "#%" and is_comment(line):
                    comments += 1
                    continue
            between_records = False
            yield line

    with opener() as file:
        options = {"delimiter": layout.delimiter, "quoting": layout.quoting}
        try:
            for record in csv.reader(lines(file), skipinitialspace=True, strict=True, **options):
                yield number, record
                between_records = True
        except csv.Error as error:
            remedy = 'Close the quote, and write a quote inside a quoted text twice, as "".'
            if "limit" in str(error):
                remedy = f"A text may have {MAX_TEXT_BYTES:,} bytes. Shorten it, or close the quote that it opens."
            raise InputError(f"{name}, row {number}: {error}. {remedy}") from None
    if comments:
        logger.info("Skipped %s comment lines in %s", f"{comments:,}", name)


def _quotes_pair_up(opener: Opener, name: str, layout: _Layout) -> bool:
    try:
        return all(True for _ in _records(opener, name, layout))
    except InputError:
        return False


def _whole_records(opener: Opener, name: str, layout: _Layout, problems: Problems) -> Iterator[tuple[int, list[str]]]:
    header = layout.header
    width = len(layout.header or "ab")
    while header and width > 1 and not header[width - 1]:
        width -= 1
    for number, record in _records(opener, name, layout):
        if not "".join(record).strip() or record == header:  # Joined files repeat their header.
            continue
        if len(record) < width or (header and any(record[len(header) :])):
            remedy = "Give every column, and put quotes around a text that holds the separator or a line break."
            problems.report(
                "ragged rows", f"{name}, row {number}", f"it has {len(record)} fields, not {width}. {remedy}"
            )
        else:
            yield number, record


def _batches(records: Iterator[tuple[int, list[str]]]) -> Iterator[tuple[list[int], list[list[str]]]]:
    numbers: list[int] = []
    batch: list[list[str]] = []
    chars = 0
    for number, record in records:
        numbers.append(number)
        batch.append(record)
        chars += sum(map(len, record))
        if len(batch) == BATCH_ROWS or chars > BATCH_CHARS:
            yield numbers, batch
            numbers = []
            batch = []
            chars = 0
    if batch:
        yield numbers, batch
