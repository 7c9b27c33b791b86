"""JSON Lines: one object on each line. Keys may differ from line to line."""

import json
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa

from graphreact_ray.tables.columns import Wanted, simplified
from graphreact_ray.tables.rows import BATCH_CHARS, BATCH_ROWS, TEXT, Problems, Rows

_DECODER = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None)  # An id such as 1e5 stays as typed.


def read_json_lines(
    file: IO[str], name: str, wanted: Wanted, problems: Problems
) -> Iterator[tuple[Rows, dict[str, list[int]]]]:
    keys: dict[str, str] = {}
    for numbers, records in _batches(file, name, problems):
        for key in {key: None for record in records for key in record}:
            keys.setdefault(simplified(key), key)
        found = wanted.match(list(keys.values()), name)
        simple = list(keys)
        spelled = {key: simplified(key) for key in {key for record in records for key in record}}
        records = [{spelled[key]: value for key, value in record.items()} for record in records]
        used = {at for positions in found.values() for at in positions}
        columns = {str(at): column_of([record.get(simple[at]) for record in records]) for at in used}
        yield Rows(pa.table(columns), name, numbers), found


def column_of(values: Sequence[Any]) -> pa.Array:
    """Python values as integers if they all are, else as text. A list becomes its items, with spaces between."""
    if all(type(value) is int and abs(value) < 2**63 for value in values):
        return pa.array(values, pa.int64())
    texts = [
        None if value is None else " ".join(map(str, value)) if isinstance(value, list) else str(value)
        for value in values
    ]
    try:
        return pa.array(texts, TEXT)
    except UnicodeEncodeError:  # Half of an emoji, left by a program that cut the text.
        return pa.array([text and text.encode(errors="replace").decode() for text in texts], TEXT)


def _batches(file: IO[str], name: str, problems: Problems) -> Iterator[tuple[list[int], list[dict[str, Any]]]]:
    numbers: list[int] = []
    batch: list[dict[str, Any]] = []
    chars = 0
    for number, line in enumerate(file, 1):
        if not line.strip() or line.lstrip().startswith(("#", "//")):
            continue
        try:
            record = _DECODER.decode(line)
            if not isinstance(record, dict):
                raise ValueError("not an object")
        except (ValueError, RecursionError) as error:
            remedy = 'Write one whole JSON object on each line, such as {"id": "a", "text": "b"}.'
            problems.report(
                "lines that are not JSON", f"{name}, row {number}", f"{getattr(error, 'msg', error)}. {remedy}"
            )
            continue
        numbers.append(number)
        batch.append(record)
        chars += len(line)
        if len(batch) == BATCH_ROWS or chars > BATCH_CHARS:
            yield numbers, batch
            numbers = []
            batch = []
            chars = 0
    if batch:
        yield numbers, batch
