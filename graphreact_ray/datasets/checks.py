"""Checking a source's nodes, a batch at a time, and its classes."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.memory_tables import NO_CLASS_NAME, TAG_SEPARATOR
from graphreact_ray.errors import InputError, nearest
from graphreact_ray.tables.class_table import MAX_CLASSES
from graphreact_ray.tables.files import MAX_TEXT_BYTES
from graphreact_ray.tables.rows import (
    NEO4J_LABEL,
    TEXT,
    Problems,
    Rows,
    class_positions,
    distinct_labels,
    quoted,
    simplified,
    tags_in,
)

_LABELS = pa.list_(TEXT)
_SEPARATORS = {"bar": TAG_SEPARATOR, "comma": ",", "semicolon": ";"}  # by their names in `source.tag_separator`
_NEO4J_TYPES = r"^(:\pL[^:|]+)*$"  # such as `:Product:Book`, but not `:)`, `:D` or `:smile:`
_OWN_ID = "Give each node an id of its own."
_ABOUT_TAGS = (
    f" Several are joined by {TAG_SEPARATOR}, unless source.tag_separator is comma or semicolon, and source.labels=- "
    "leaves the column out."
)


def as_text(rows: Rows, names: Sequence[str]) -> pa.Table:
    """A column or a cell that is absent is empty."""
    given = dict(zip(rows.table.column_names, rows.table.columns, strict=True))
    return pa.table({name: given.get(name, pa.nulls(len(rows.table))).cast(TEXT).fill_null("") for name in names})


def check_nodes(
    rows: Rows, classes: list[str] | None, tag_separator: str | None, is_repeat: np.ndarray, problems: Problems
) -> tuple[pa.Table, np.ndarray]:
    """The rows as text, with each one's `labels` as a list and the `bytes` of its title and text; and the bad ones."""
    table = as_text(rows, ("id", "title", "text", "split"))
    labels = _labels(rows, classes, tag_separator, problems)
    size = np.asarray(pc.add(pc.binary_length(table["title"]), pc.binary_length(table["text"])))
    bad = _bad_content(rows, labels, size, classes, problems)
    is_empty = np.asarray(pc.equal(table["id"], ""), bool) & ~bad
    problems.check("empty ids", rows, is_empty, lambda _: f"the id is empty. {_OWN_ID}")
    problems.check(
        "repeated ids", rows, is_repeat, lambda at: f"the id {quoted(table['id'][at])} is repeated. {_OWN_ID}"
    )
    return table.append_column("labels", labels).append_column("bytes", pa.array(size)), bad | is_empty | is_repeat


def first_old_category(rows: Rows, classes: list[str] | None) -> str | None:
    """A warning, if a column that is merely called `category` does not match the classes."""
    column = rows.header.get("label", "")
    if not classes or simplified(column) != "category":
        return None
    cells = pc.utf8_normalize(as_text(rows, ["label"])["label"].combine_chunks(), "NFC")
    values = cells.unique()
    outside = values.filter((class_positions(values, classes) < 0) & np.asarray(pc.not_equal(values, "")))
    if not len(outside):
        return None
    return (
        f"{rows.place(cells.index(outside[0]).as_py())}: {quoted(outside[0])} is not one of the classes, so the column "
        f"{quoted(column)} is taken for old categories, and not for true labels. It is added to each node's text as a "
        f"hint. If it does hold true labels, set source.label={column}. To leave it out, set source.label=-."
    )


def has_tags(rows: Rows) -> bool:
    return "labels" in rows.header and "label" not in rows.header and not _holds_neo4j_types(rows)


def _holds_neo4j_types(rows: Rows) -> bool:
    """Neo4j calls a node's types its labels, and writes a colon before each."""
    cells = as_text(rows, ["labels"])["labels"].unique()
    return any(cells.to_pylist()) and bool(pc.all(pc.match_substring_regex(cells, _NEO4J_TYPES)).as_py())


def _labels(rows: Rows, classes: list[str] | None, tag_separator: str | None, problems: Problems) -> pa.Array:
    """Null for a node that is unlabelled."""
    column = "labels" if has_tags(rows) else "label"
    if column == "label" and "label" not in rows.header and "labels" in rows.header:
        problems.warn(f"{rows.file}: every cell of `labels` looks like Neo4j's types, so they are not read as tags.")
    cells = pc.utf8_normalize(as_text(rows, [column])[column].combine_chunks(), "NFC").dictionary_encode()
    texts = cells.dictionary.to_pylist()
    named = [[text] for text in texts]
    if column == "labels":
        if not (classes or tag_separator):  # A class list shows by itself whether a cell is one tag.
            _check_separator(rows, cells)
        separator = _SEPARATORS[tag_separator or "bar"]
        named = [[tag for tag in tags_in(text, separator) if tag != NO_CLASS_NAME] for text in texts]
    labels = list(dict.fromkeys(name for names in named for name in names if name))
    listed = classes or distinct_labels(labels)
    places = class_positions(pa.array(labels, TEXT), listed)
    if classes and rows.header.get("label") == NEO4J_LABEL and (places < 0).all():
        problems.warn(f"{rows.file}: {NEO4J_LABEL} names no listed class, so it is not read as the label.")
        return pa.nulls(len(cells), _LABELS)
    spelling = {label: listed[place] if place >= 0 else label for label, place in zip(labels, places, strict=True)}
    lists = [
        list(dict.fromkeys(map(spelling.get, names))) if text else None
        for text, names in zip(texts, named, strict=True)
    ]
    return pa.array(lists, _LABELS).take(cells.indices)


def _check_separator(rows: Rows, cells: pa.DictionaryArray) -> None:
    for place, text in enumerate(cells.dictionary.to_pylist()):
        for name, mark in _SEPARATORS.items():
            if tags_in(text, mark) != tags_in(text):
                raise InputError(
                    f"{rows.place(cells.indices.index(place).as_py())}: {quoted(text)} may be one tag or several. If a "
                    f"{name} separates tags, set source.tag_separator={name}. If it is part of a name, set "
                    "source.tag_separator=bar."
                )


def _bad_content(
    rows: Rows, labels: pa.Array, size: np.ndarray, classes: list[str] | None, problems: Problems
) -> np.ndarray:
    def too_long(row: int) -> str:
        return f"the text has {size[row]:,} bytes, and the limit is {MAX_TEXT_BYTES:,}. Shorten it."

    def unknown(row: int) -> str:
        label = next(name for name in labels[row].as_py() if name not in (classes or ()))
        return (
            f"the label {quoted(label)} is not in the class list, whose nearest is "
            f"{quoted(nearest(label[:200], classes or ()))}. Correct it, empty it, or add it to the list."
            + _ABOUT_TAGS
            * has_tags(rows)
        )

    bad = problems.check("texts over the limit", rows, size > MAX_TEXT_BYTES, too_long)
    if classes is not None:
        is_outside = pc.invert(pc.is_in(labels.flatten(), pa.array(classes, TEXT)))
        outside = np.isin(np.arange(len(labels)), labels.value_parent_indices().filter(is_outside))
        bad = bad | problems.check("labels outside the class list", rows, outside, unknown)
    return bad


def classes_of(labels: Collection[str]) -> list[str]:
    """With no labels there are none, and each run brings its own."""
    if len(labels) == 1 or len(labels) > MAX_CLASSES:
        count = "only one label" if len(labels) == 1 else f"over {MAX_CLASSES:,} different labels"
        raise InputError(
            f"The source has no class list, and {count}; a list has 2 to {MAX_CLASSES:,} classes. Add classes.txt, "
            "with one name on each line, or leave the labels out with source.label=- or source.labels=-."
        )
    return sorted(labels)


def warn_of_twins(classes: Sequence[str], problems: Problems) -> None:
    first_spellings: dict[str, str] = {}
    twins = []
    for name in classes:
        first = first_spellings.setdefault(re.sub(r"[\s_]+", "", name.casefold()), name)
        if first != name:
            twins.append(f"{quoted(first)} and {quoted(name)}")
    if twins:
        problems.warn(
            f"Some classes differ only in case or spacing, and are kept apart: {'; '.join(twins[:10])}. "
            "If they mean the same, spell them alike."
        )
