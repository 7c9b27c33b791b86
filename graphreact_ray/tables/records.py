"""Rows from records, whose keys may differ from one to the next."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from graphreact_ray.tables.columns import Wanted, simplified
from graphreact_ray.tables.naming import column_of, named_rows
from graphreact_ray.tables.rows import BATCH_CHARS, BATCH_ROWS, Problems, Rows


class Record(NamedTuple):
    number: int
    fields: dict[str, Any]
    chars: int = 0  # roughly, where the records are not all in memory already


def read_records(records: Iterable[Record], name: str, wanted: Wanted, problems: Problems) -> Iterator[Rows]:
    keys: dict[str, str] = {}
    for batch in _batches(records):
        spelled = {key: simplified(key) for key in {key: None for record in batch for key in record.fields}}
        for key, simple in spelled.items():
            keys.setdefault(simple, key)
        header = list(keys.values())
        found = wanted.match(header, name)
        rows = [{spelled[key]: value for key, value in record.fields.items()} for record in batch]
        used = {at: simplified(header[at]) for positions in found.values() for at in positions}
        columns = {str(at): column_of([row.get(key) for row in rows]) for at, key in used.items()}
        yield named_rows(Rows(pa.table(columns), name, [record.number for record in batch]), found, header, problems)


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch: list[Record] = []
    chars = 0
    for record in records:
        batch.append(record)
        chars += record.chars
        if len(batch) == BATCH_ROWS or chars > BATCH_CHARS:
            yield batch
            batch = []
            chars = 0
    if batch:
        yield batch
