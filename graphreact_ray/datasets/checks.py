"""Checking a source's nodes, a batch at a time, and its classes."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.errors import InputError, nearest
from graphreact_ray.tables.files import MAX_TEXT_BYTES
from graphreact_ray.tables.rows import NEO4J_LABEL, TEXT, Problems, Rows, class_positions, quoted

MAX_CLASSES = 10_000
_OWN_ID = "Give each node an id of its own."


def as_text(rows: Rows, names: Sequence[str]) -> pa.Table:
    """A column or a cell that is absent is empty."""
    given = dict(zip(rows.table.column_names, rows.table.columns, strict=True))
    return pa.table({name: given.get(name, pa.nulls(len(rows.table))).cast(TEXT).fill_null("") for name in names})


def check_nodes(
    rows: Rows, classes: list[str] | None, is_repeat: np.ndarray, problems: Problems
) -> tuple[pa.Table, np.ndarray]:
    """The rows as text, with the `bytes` of each one's title and text; and which of them are bad."""
    table = as_text(rows, ("id", "title", "text", "split"))
    labels = _as_listed(pc.utf8_normalize(as_text(rows, ["label"])["label"], "NFC"), rows, classes, problems)
    size = np.asarray(pc.add(pc.binary_length(table["title"]), pc.binary_length(table["text"])))
    bad = _bad_content(rows, labels, size, classes, problems)
    is_empty = np.asarray(pc.equal(table["id"], ""), bool) & ~bad
    problems.check("empty ids", rows, is_empty, lambda _: f"the id is empty. {_OWN_ID}")
    problems.check(
        "repeated ids", rows, is_repeat, lambda at: f"the id {quoted(table['id'][at])} is repeated. {_OWN_ID}"
    )
    return table.append_column("label", labels).append_column("bytes", pa.array(size)), bad | is_empty | is_repeat


def _as_listed(labels: pa.ChunkedArray, rows: Rows, classes: list[str] | None, problems: Problems) -> pa.ChunkedArray:
    """The labels as the class list spells them."""
    if classes is None:
        return labels
    found = class_positions(labels, classes)
    if rows.header.get("label") == NEO4J_LABEL and (found < 0).all():
        problems.warn(f"{rows.file}: {NEO4J_LABEL} names no listed class, so it is not read as the label.")
        return pa.repeat(pa.scalar("", TEXT), len(labels))
    return pc.coalesce(pa.array(classes, TEXT).take(pa.array(found, mask=found < 0)), labels)


def _bad_content(
    rows: Rows, labels: pa.ChunkedArray, size: np.ndarray, classes: list[str] | None, problems: Problems
) -> np.ndarray:
    def too_long(row: int) -> str:
        return f"the text has {size[row]:,} bytes, and the limit is {MAX_TEXT_BYTES:,}. Shorten it."

    def unknown(row: int) -> str:
        return (
            f"the label {quoted(labels[row])} is not in the class list, whose nearest is "
            f"{quoted(nearest(str(labels[row])[:200], classes or ()))}. Correct it, empty it, or add it to the list."
        )

    bad = problems.check("texts over the limit", rows, size > MAX_TEXT_BYTES, too_long)
    if classes is not None:
        outside = ~np.asarray(pc.is_in(labels, pa.array(["", *classes], TEXT)))
        bad = bad | problems.check("labels outside the class list", rows, outside, unknown)
    return bad


def check_classes(rows: Rows, problems: Problems) -> list[str]:
    if len(rows.table) > MAX_CLASSES:
        raise InputError(f"{rows.file} lists {len(rows.table):,} classes; the limit is {MAX_CLASSES:,}. Group them.")
    classes: dict[str, int] = {}
    for row, given in enumerate(rows.table["name"].to_pylist()):
        name = unicodedata.normalize("NFC", given.strip())
        if not name:
            raise InputError(f"{rows.place(row)}: the class has no name. Give it one.")
        first = classes.setdefault(name, row)
        if first != row:
            message = f"the class {quoted(name)} is also on row {rows.numbers[first]}. List each class once."
            problems.report("repeated classes", rows.place(row), message)
    if len(classes) < 2:
        raise InputError(f"{rows.file} needs at least two classes. Write one name on each line.")
    return list(classes)


def classes_of(labels: Collection[str]) -> list[str]:
    classes = sorted(filter(None, labels))
    if not 2 <= len(classes) <= MAX_CLASSES:
        count = len(classes) if len(classes) < 2 else f"over {MAX_CLASSES:,}"
        raise InputError(
            f"The source has no class list, and {count} different labels; a graph needs 2 to {MAX_CLASSES:,} "
            "classes. Add classes.txt, with one name on each line, or set source.corpus=true for a corpus to search."
        )
    return classes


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
