"""From a table's own columns, from records or from GraphML, to the wanted ones: text, integers or vectors."""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.memory_tables import NO_CLASS_NAME, TAG_COLUMNS, TAG_SEPARATOR, joined
from graphreact_ray.errors import InputError
from graphreact_ray.tables.rows import (
    BATCH_CHARS,
    BATCH_ROWS,
    FIELD,
    TEXT,
    Problems,
    Rows,
    Wanted,
    is_index,
    property_name,
    simplified,
)


def in_batches(columns: dict[str, object], file: str, first: int = 1) -> list[Rows]:
    """`first` is the number of the first row."""
    table = pa.table(columns)
    batches = ((start, table.slice(start, BATCH_ROWS)) for start in range(0, len(table), BATCH_ROWS))
    return [Rows(batch, file, np.arange(len(batch)) + start + first) for start, batch in batches]


def rows_in_memory(table: pa.Table, name: str, wanted: Wanted, first: int = 1) -> Iterator[Rows]:
    header = table.column_names
    found = wanted.match(header, name)
    for rows in in_batches({str(at): column for at, column in enumerate(table.columns)}, name, first):
        yield named_rows(rows, found, header, Problems())


def named_rows(rows: Rows, found: dict[str, list[int]], header: Sequence[str], problems: Problems) -> Rows:
    """The columns of `rows` are named by their positions. A column that is optional and absent is null."""
    columns: dict[str, pa.ChunkedArray] = {}
    for name, positions in found.items():
        pieces = [_plain(rows.table[str(at)], name, rows.file) for at in positions] or [pa.nulls(len(rows.table))]
        if len(pieces) > 1:
            columns |= {FIELD + property_name(header[at]): piece for at, piece in zip(positions, pieces, strict=True)}
            pieces = [pc.binary_join_element_wise(*(p.cast(TEXT).fill_null("") for p in pieces), pa.scalar("\n", TEXT))]
        columns[name] = pieces[0]
    own_names = {name: header[positions[0]] for name, positions in found.items() if positions and header}
    if is_index(own_names.get("id", "id")):
        problems.warn(f"{rows.file} has no column called id, so its index gives the ids. Or set source.id.")
    used = {at for positions in found.values() for at in positions}
    unread = [column for at, column in enumerate(header) if at not in used and not is_index(column)]
    return Rows(pa.table(columns), rows.file, rows.numbers, own_names, unread)


def column_of(values: Sequence[Any], are_tags: bool = False) -> pa.Array:
    """Python values as integers if they all are, else as text. Lists of tags stay, and others become one cell."""
    if all(type(value) is int and abs(value) < 2**63 for value in values):
        return pa.array(values, pa.int64())
    if are_tags and all(isinstance(value, list | None) for value in values):
        return pa.array([value and list(map(str, value)) for value in values], pa.list_(TEXT))
    join = joined if are_tags else lambda items: " ".join(map(str, items))
    values = [join(value) if isinstance(value, list) else value for value in values]
    texts = [None if value is None else str(value) for value in values]
    try:
        return pa.array(texts, TEXT)
    except UnicodeEncodeError:  # Half of an emoji, left by a program that cut the text.
        return pa.array([text and text.encode(errors="replace").decode() for text in texts], TEXT)


def _plain(column: pa.ChunkedArray, name: str, file: str) -> pa.ChunkedArray:
    try:
        if pa.types.is_nested(column.type) and name == "embedding":
            return column.cast(pa.large_list(pa.float32()))
        if pa.types.is_nested(column.type) and name in TAG_COLUMNS:
            column = pc.binary_join(column.cast(pa.large_list(TEXT)), pa.scalar(TAG_SEPARATOR, TEXT))
            column = pc.if_else(pc.equal(column, ""), pa.scalar(NO_CLASS_NAME, TEXT), column)
            if name == "labels":  # The bar shows that a list's only tag is one, whatever commas it holds.
                column = pc.replace_substring_regex(column, r"^[^|]*[,;][^|]*$", rf"\0{TAG_SEPARATOR}")
        if pa.types.is_nested(column.type):
            column = pc.binary_join(column.cast(pa.large_list(TEXT)), pa.scalar(" ", TEXT))
        if pa.types.is_floating(column.type) and name == "weight":
            return column.cast(pa.float64())
        if pa.types.is_integer(column.type) and column.type != pa.uint64():
            return column.cast(pa.int64())
        if pa.types.is_dictionary(column.type):  # Its values may not fit 32-bit offsets once they are repeated.
            column = column.cast(pa.dictionary(column.type.index_type, TEXT))
        return pc.utf8_trim_whitespace(column.cast(TEXT))
    except pa.ArrowException as error:
        raise InputError(f"{file}: the `{name}` column holds {column.type} ({error}). Convert it to text.") from error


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
        tagged = [at for column in TAG_COLUMNS for at in found.get(column, ())]
        columns = {str(at): column_of([row.get(key) for row in rows], at in tagged) for at, key in used.items()}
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


def graphml_records(file: IO[bytes], name: str, edges: bool) -> Iterator[Record]:
    """A record's number counts the nodes, or the edges."""
    columns: dict[str | None, str] = {}
    defaults: dict[str, str | None] = {}
    wanted = "edge" if edges else "node"
    number = 0
    for tag, element in _elements(file, name):
        if tag == "key" and element.get("for", "all") in (wanted, "all") and "attr.name" in element.attrib:
            column = columns[element.get("id")] = element.attrib["attr.name"]
            defaults[column] = element.findtext("{*}default")
        elif tag == "hyperedge":
            raise InputError(f"{name} has hyperedges. Export it with an edge for each pair of nodes.")
        elif tag == wanted:
            number += 1
            given = {data.get("key"): data.text or "" for data in element.iterfind("{*}data")}
            fields = {columns[key]: text for key, text in given.items() if key in columns}
            ids = {"src": element.get("source"), "dst": element.get("target")} if edges else {"id": element.get("id")}
            yield Record(number, defaults | fields | ids, sum(map(len, fields.values())))
        if tag in ("node", "edge"):
            element.clear()


def _elements(file: IO[bytes], name: str) -> Iterator[tuple[str, ElementTree.Element]]:
    """The parser fetches no external entity, and limits the expansion of others."""
    try:
        for _, element in ElementTree.iterparse(file):
            yield element.tag.rpartition("}")[2], element
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{name} is not whole GraphML: {error}. Export it again.") from None
