"""The tables that people fill in: the column `ref` that marks each row, and reading them back, every row checked."""

import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.memory_tables import as_columns
from graphreact_ray.errors import InputError, logger, nearest
from graphreact_ray.graph.format import NO_NODE, Graph
from graphreact_ray.labels.annotations import AUDIT, GIVEN, PERSON, REVIEW, among
from graphreact_ray.labels.people import Label
from graphreact_ray.labels.resolve import SPREAD
from graphreact_ray.labels.space import NO_CLASS_NAME
from graphreact_ray.runs.store import PREDICTIONS, Store
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.tables import spreadsheet
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import TEXT, Rows, Wanted, quoted

EXPORT = "export"  # The label is the run's own, unless a person has changed it.
IN_MEMORY = "the table"  # in place of a file's name
_WANTED = Wanted(("id", "label"), ("ref", "source", "confidence"))
_SOURCES = (PERSON, "llm", SPREAD)
_ROUNDING = 1e-5  # of an exported confidence


class Ref(NamedTuple):
    purpose: str | None = None
    id: str | None = None
    checksum: str | None = None  # of an exported label


def ref_of(purpose: str, node_id: object) -> str:
    return f"{purpose}:{quote(str(node_id), safe='')}"


def export_ref(node_id: object, label: str | None) -> str:
    return f"{ref_of(EXPORT, node_id)}:{checksum(label)}"


def checksum(label: str | None) -> str:
    return f"{zlib.crc32((label or '').encode()):08x}"


def parse_ref(text: str) -> Ref:
    purpose, *rest = text.split(":")[:3]
    return Ref(purpose, *(unquote(piece) or None for piece in rest)) if purpose in (REVIEW, AUDIT, EXPORT) else Ref()


@dataclass(frozen=True, kw_only=True)
class Reviewed(Label):
    """Its `purpose` is only what the row's `ref` claims, if anything."""

    id: str
    place: str
    has_ref: bool


@dataclass
class _Row:
    place: str
    id: str
    label: str
    ref: Ref
    source: str
    confidence: str

    @property
    def is_prediction(self) -> bool:
        """Whether the run wrote the row with its own label in it."""
        return self.ref.purpose == EXPORT or self.source in _SOURCES


def read_reviewed(source: Any, store: Store, graph: Graph, reader: Reader) -> list[Reviewed]:
    """`source` is a file or a table in memory. Of the run's own predictions, only the changed ones are returned."""
    name, batches = _open(source, reader)
    names = list(store.manifest.space.number_of)
    rows = []
    has_labels = False
    for row in _rows(batches):
        has_labels |= bool(row.label)
        if not _is_as_exported(row, names):
            rows.append(row)
    if not has_labels:
        raise InputError(f"{name} has no label in any row. Fill in its column `label`, and save it.")
    _restore_ids(graph, rows)
    found = [(row, node, _class_name(row, names)) for row, node in zip(rows, _find(graph, rows), strict=True)]
    found = _without_predictions([entry for entry in found if entry[1] != NO_NODE], store)
    if not found:
        logger.warning("%s holds the run's own predictions, and none has been changed.", name)
    digest = fingerprint(sorted((node, label) for _, node, label in found if label))
    return [
        Reviewed(
            *(node, label, GIVEN if row.is_prediction else row.ref.purpose, None, name, digest),
            id=row.id,
            place=row.place,
            has_ref=row.ref.purpose in (REVIEW, AUDIT),
        )
        for row, node, label in found
    ]


def _open(source: Any, reader: Reader) -> tuple[str, Iterable[Rows]]:
    if not isinstance(source, str | os.PathLike | Folder):
        try:
            return IN_MEMORY, reader.given(as_columns(source, *_WANTED.required), IN_MEMORY, _WANTED)
        except ValueError as error:
            raise InputError(f"Cannot learn from {type(source).__name__}: {error}.") from None
    name = str(Folder(source))
    if name.lower().endswith((".html", ".htm")):
        raise InputError(f"{name} is the page itself. Open it, press Save, and give the CSV file that it saves.")
    return name, reader.given(source, name, _WANTED)


def _rows(batches: Iterable[Rows]) -> Iterator[_Row]:
    for batch in batches:
        columns = [column.cast(TEXT).fill_null("").to_pylist() for column in batch.table.columns]
        for at, (node_id, label, ref, *rest) in enumerate(zip(*columns, strict=True)):
            yield _Row(batch.place(at), node_id, label, parse_ref(ref), *rest)


def _is_as_exported(row: _Row, names: list[str]) -> bool:
    if row.ref.purpose != EXPORT:
        return False
    spellings = (row.label, spreadsheet.unescaped(row.label), spreadsheet.meant_name(row.label, names))
    return any(checksum(text) == row.ref.checksum for text in spellings if text) or not row.label


def _without_predictions(found: list[tuple[_Row, int, str | None]], store: Store) -> list[tuple[_Row, int, str | None]]:
    """Predictions with no `ref` are compared with the run. A row's confidence shows whether the run has moved on."""
    nodes = [node for row, node, _ in found if row.is_prediction and not row.ref.purpose]
    if not nodes:
        return found
    table = store.parts().whole(PREDICTIONS, ["node_index", "label", "confidence"]).filter(among(nodes))
    now = {row["node_index"]: row for row in table.to_pylist()}
    kept = []
    for row, node, label in found:
        if node in now:
            if label in (None, now[node]["label"]):
                continue
            if abs((spreadsheet.number_in(row.confidence) or 0) - (now[node]["confidence"] or 0)) > _ROUNDING:
                raise InputError(
                    f"{row.place} is a prediction that the run has changed since, and it has no `ref` to show whether "
                    "a person changed it too. Give the corrected rows alone, as id and label. Nothing was learned."
                )
        kept.append((row, node, label))
    return kept


def _restore_ids(graph: Graph, rows: list[_Row]) -> None:
    """`ref` has the id as it was written. Only what a spreadsheet does to an id is undone."""
    changed = [row for row in rows if row.ref.id and row.id != row.ref.id]
    for row, typed in zip(changed, graph.find([row.id for row in changed]), strict=True):
        written = str(row.ref.id)
        is_mangled = typed == NO_NODE and spreadsheet.could_become(written, row.id)
        if row.label and not (is_mangled or spreadsheet.is_same_value(written, row.id)):
            raise InputError(
                f"{row.place}: the id is {quoted(row.id)}, and the row was written for {quoted(written)}. Put that id "
                "back, or clear the row's `ref` if the label is for the other node. Nothing was learned."
            )
        row.id = written


def _find(graph: Graph, rows: list[_Row]) -> list[int]:
    """Each row's node. An id that exists as it is typed wins. A row with no label may name none."""
    nodes = graph.find([row.id for row in rows])
    lost = np.flatnonzero(nodes == NO_NODE)
    if len(lost):
        by_number = _numeric_ids(graph, [rows[at].id for at in lost])
        for at in lost:
            rows[at].id = by_number.get(spreadsheet.number_in(rows[at].id), spreadsheet.unescaped(rows[at].id))
        nodes[lost] = graph.find([rows[at].id for at in lost])
    for row, node in zip(rows, nodes, strict=True):
        if node == NO_NODE and row.label:
            raise InputError(
                f"{row.place}: no node has the id {quoted(row.id)}. Correct or remove the row. Nothing was learned."
            )
    return list(nodes.tolist())


def _numeric_ids(graph: Graph, texts: list[str]) -> dict[float | None, str]:
    """For each of the texts that is a number, the one id with that value, such as `007` for `7`."""
    wanted = [number for number in map(spreadsheet.number_in, texts) if number is not None and abs(number) < 1e15]
    ids = graph.column("id").cast(TEXT)
    ids = ids.filter(pc.match_substring_regex(ids, spreadsheet.NUMBER))
    numbers = np.asarray(pc.replace_substring(pc.utf8_ltrim(ids, "+"), ",", ".").cast(pa.float64()))
    matching = np.flatnonzero(np.isin(numbers, wanted))
    values, first, counts = np.unique(numbers[matching], return_index=True, return_counts=True)
    return dict(zip(values[counts == 1].tolist(), ids.take(matching[first[counts == 1]]).to_pylist(), strict=True))


def _class_name(row: _Row, names: list[str]) -> str | None:
    name = spreadsheet.meant_name(row.label, names)
    if row.label and name is None:
        raise InputError(
            f"{row.place}: {quoted(row.label)} is not a class of the run. Did you mean {nearest(row.label, names)!r}? "
            f"If no class fits, write {NO_CLASS_NAME}. Nothing was learned."
        )
    return name
