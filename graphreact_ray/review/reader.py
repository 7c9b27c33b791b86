"""Reading the tables that people have filled in, and checking every row."""

import datetime
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from graphreact_ray.config.memory_tables import NO_CLASS_NAME, TAG_SEPARATOR, as_columns
from graphreact_ray.errors import InputError, logger, nearest
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.labels.annotations import (
    AUDIT,
    CANNOT_JUDGE,
    GIVEN,
    PERSON,
    REVIEW,
    SKIPPED,
    WITHDRAWN,
    among,
    tabulate,
)
from graphreact_ray.labels.resolve import BY_STUDENT
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.labels.votes import Label
from graphreact_ray.review.refs import EXPORT, Ref, checksum, parse_ref
from graphreact_ray.run.store import PREDICTIONS, Store
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.tables import spreadsheet
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import Rows, Wanted, quoted, tags_in

IN_MEMORY = "the table"  # This stands in for the file name of a table that was passed in memory.
UNSURE = "(cannot judge)"
_NO_LABELS = {UNSURE: CANNOT_JUDGE, "(withdrawn)": WITHDRAWN}
_WANTED = Wanted(
    ("id", "label"), ("ref", "source", "confidence", "by", "formerly", "second_label", "note", "answered_at", "labels")
)
_UNCHANGED = "with the run's own label"
EMPTY = "left empty"
_SOURCES = (PERSON, "llm", BY_STUDENT)
_ROUNDING = 1e-5  # An exported confidence may differ from the stored one by this much.


@dataclass(frozen=True, kw_only=True)
class ReviewedRow(Label):
    """A checked row. When it is read, its `purpose` and `round` are only what its `ref` claims, if anything."""

    id: str
    where: str
    has_ref: bool
    has_time: bool  # The review page records the time of each answer. Otherwise `time` is the file's.
    formerly: tuple[str, ...]  # The names under which its reviewer saved the page, before they corrected their name.


@dataclass
class _Row:
    place: str
    id: str
    label: str
    ref: Ref
    source: str
    confidence: str
    by: str
    formerly: str
    second_label: str
    note: str
    answered_at: str
    labels: str  # An export has this column if a node can have several labels.

    @property
    def is_prediction(self) -> bool:
        """Whether the run wrote the row with its own label in it."""
        return self.ref.purpose == EXPORT or self.source in _SOURCES


def read_reviewed(source: Any, store: Store, graph: Graph, reader: Reader, tally: Counter[str]) -> list[ReviewedRow]:
    """Read a file or a table in memory. Rows that hold the run's predictions count only if a person changed them.

    The rows that it leaves out are counted in `tally`, by the reason.
    """
    name, batches, written = _open(source, reader)
    space = store.manifest.space
    names = list(space.number_of)
    rows = []
    says_something = False
    for row in _rows(batches):
        if space.tag_separator:
            row.label = _all_tags(row, names)
        says_something |= bool(row.label or row.answered_at)
        if _is_as_exported(row, space, names):
            tally[_UNCHANGED] += 1
        else:
            rows.append(row)
    if not says_something and (name == IN_MEMORY or name not in store.people().rows["file"].unique().to_pylist()):
        raise InputError(f"{name} has no label in any row. Fill in its column `label`, and save it.")
    _restore_ids(graph, rows)
    found = [(row, node, _label(row, space, names)) for row, node in zip(rows, _find(graph, rows), strict=True)]
    of_nodes = [entry for entry in found if entry[1] != NO_NODE]
    found = _without_predictions(of_nodes, store)
    tally.update({EMPTY: len(rows) - len(of_nodes), _UNCHANGED: len(of_nodes) - len(found)})
    if not found:
        logger.warning("%s holds the run's own predictions, and none has been changed.", name)
    digest = fingerprint(sorted((node, label) for _, node, label in found if label))
    return [
        ReviewedRow(
            *(
                node,
                label,
                GIVEN if row.is_prediction else row.ref.purpose,
                " ".join(spreadsheet.as_typed(row.by).split()),
            ),
            time=_time(row) if row.answered_at else written,
            status=None if label else _status(row),
            second_label=_class_name(row, row.second_label, names) if label else None,
            note=spreadsheet.as_typed(row.note) or None,
            round=int(detail) if row.ref.purpose == REVIEW and (detail := row.ref.detail or "").isdecimal() else None,
            file=name,
            file_digest=digest,
            id=row.id,
            where=row.place,
            has_ref=row.ref.purpose in (REVIEW, AUDIT),
            has_time=bool(row.answered_at),
            formerly=tuple(tags_in(spreadsheet.as_typed(row.formerly))),
        )
        for row, node, label in found
    ]


def _open(source: Any, reader: Reader) -> tuple[str, Iterable[Rows], int]:
    """Return the source's name, its rows, and the time when it was written, in milliseconds."""
    now = time.time_ns() // 10**6
    if not isinstance(source, str | os.PathLike | Folder):
        try:
            return IN_MEMORY, reader.given(as_columns(source, *_WANTED.required), IN_MEMORY, _WANTED), now
        except ValueError as error:
            raise InputError(f"Cannot learn from {type(source).__name__}: {error}.") from None
    name = str(Folder(source))
    if name.lower().endswith((".html", ".htm")):
        raise InputError(f"{name} is the page itself. Open it, press Save, and give the CSV file that it saves.")
    folder, file = Folder.of_file(source)
    return name, reader.given(source, name, _WANTED), min(now, folder.modified(file))


def _rows(batches: Iterable[Rows]) -> Iterator[_Row]:
    for batch in batches:
        for at, (node_id, label, ref, *rest) in enumerate(batch.texts()):
            yield _Row(batch.place(at), node_id, label, parse_ref(ref), *rest)


def _all_tags(row: _Row, names: list[str]) -> str:
    """Return the tags that the row means.

    An exported row has all its tags in `labels` and the likeliest in `label`, and a person may have corrected either.
    """
    listed, likeliest = (
        {spreadsheet.meant_name(tag, names) for tag in tags_in(cell)} for cell in (row.labels, row.label)
    )
    is_corrected = row.ref.purpose == EXPORT and _tags_checksum(row.labels, names) != row.ref.detail
    return (row.labels or NO_CLASS_NAME) if is_corrected else row.labels if likeliest <= listed else row.label


def _tags_checksum(cell: str, names: list[str]) -> str:
    return checksum(TAG_SEPARATOR.join(sorted(spreadsheet.meant_name(tag, names) or tag for tag in tags_in(cell))))


def _is_as_exported(row: _Row, space: LabelSpace, names: list[str]) -> bool:
    if row.ref.purpose != EXPORT:
        return False
    if space.tag_separator:
        return _tags_checksum(row.label, names) == row.ref.detail
    spellings = (row.label, spreadsheet.unescaped(row.label), spreadsheet.meant_name(row.label, names))
    return any(checksum(text) == row.ref.detail for text in spellings if text) or not row.label


def _without_predictions(found: list[tuple[_Row, int, str | None]], store: Store) -> list[tuple[_Row, int, str | None]]:
    """Drop the exported rows with no `ref` whose label is still the run's prediction.

    If the label differs and the confidence does too, the run has changed since the export. It is then unknown whether a
    person edited the row, so the table is refused.
    """
    nodes = [node for row, node, _ in found if row.is_prediction and not row.ref.purpose]
    if not nodes:
        return found
    space = store.manifest.space
    table = (
        store.parts().whole(PREDICTIONS, ["node_index", "label", "confidence", "probabilities"]).filter(among(nodes))
    )
    table = tabulate(table.schema, table, label=space.labels_of(space.matrix(table))).drop_columns("probabilities")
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
    """Restore the ids that a spreadsheet has reformatted, from their copy in `ref`. A retyped id is refused."""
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
    """Return each row's node. An unknown id is an error only in a row that has a label."""
    nodes = graph.find([row.id for row in rows], are_typed=True)
    for row, node in zip(rows, nodes, strict=True):
        if node == NO_NODE and row.label:
            raise InputError(
                f"{row.place}: no node has the id {quoted(row.id)}. Correct or remove the row. Nothing was learned."
            )
    return list(nodes.tolist())


def _label(row: _Row, space: LabelSpace, names: list[str]) -> str | None:
    if not row.label or (row.label.casefold() in _NO_LABELS and row.label not in names):
        return None
    tags = [str(_class_name(row, tag, names)) for tag in space.names_typed(row.label)]
    if not tags or (NO_CLASS_NAME in tags and len(tags) > 1):
        raise InputError(
            f"{row.place}: {quoted(row.label)} is unclear. Give tags, or {NO_CLASS_NAME}. Nothing was learned."
        )
    return space.label_from(tags)


def _class_name(row: _Row, text: str, names: list[str]) -> str | None:
    name = spreadsheet.meant_name(text, names)
    if text and name is None:
        raise InputError(
            f"{row.place}: {quoted(text)} is not a category of the run. Did you mean {nearest(text, names)!r}? "
            f"If none fits, write {NO_CLASS_NAME}, and if you cannot tell, {UNSURE}. Nothing was learned."
        )
    return name


def _status(row: _Row) -> str:
    """Return why a row has no label.

    The review page gives a time to an answer that was withdrawn, and none to a node that was never answered.
    """
    return _NO_LABELS.get(row.label.casefold(), WITHDRAWN if row.answered_at else SKIPPED)


def _time(row: _Row) -> int:
    try:
        return round(datetime.datetime.fromisoformat(row.answered_at).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise InputError(
            f"{row.place}: `answered_at` is {quoted(row.answered_at)}. Write it like 2030-01-31T09:30:00Z, or leave "
            "the cell empty. Nothing was learned."
        ) from None
