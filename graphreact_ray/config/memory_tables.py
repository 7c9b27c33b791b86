"""Tables that a Python program gives as settings. They are kept as plain text, so that a run can store them."""

from collections.abc import Iterable, Mapping
from typing import Any

Columns = dict[str, list[str | None]]
NO_CLASS_NAME = "(none)"  # what a person writes where no class fits
TAG_SEPARATOR = "|"
TAG_COLUMNS = ("label", "labels")  # A list in one of these is a node's tags.


def joined(tags: Iterable[object]) -> str:
    """A node's tags as one cell."""
    return TAG_SEPARATOR.join(map(str, tags)) or NO_CLASS_NAME


def as_columns(table: Any, key_column: str, value_column: str) -> Columns:
    """A table's columns, less those that hold vectors.

    A mapping or a Series has the two that are named here, and a sequence of single values has the first.
    """
    import pandas as pd

    if hasattr(table, "to_pydict"):  # Arrow's own conversion would round large integers beside a null.
        table = table.to_pydict()
    is_pairs = isinstance(table, Mapping) and not any(map(pd.api.types.is_list_like, table.values()))
    if is_pairs or isinstance(table, pd.Series):
        pairs = list(table.items())
        table = {key_column: [key for key, _ in pairs], value_column: [value for _, value in pairs]}
    elif pd.api.types.is_list_like(table) and not (isinstance(table, Mapping) or hasattr(table, "columns")):
        table = table.to_pylist() if hasattr(table, "to_pylist") else list(table)
        table = table if any(map(pd.api.types.is_list_like, table)) else {key_column: table}
    frame = pd.DataFrame(table, dtype=object)
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    for name in frame.columns.intersection(TAG_COLUMNS):
        frame[name] = [joined(cell) if pd.api.types.is_list_like(cell) else cell for cell in frame[name]]
    return {
        str(name): [None if pd.isna(cell) else _text(cell) for cell in column]
        for name, column in frame.items()
        if not any(map(pd.api.types.is_list_like, column))
    }


def as_one_column(values: Any, key_column: str, value_column: str) -> Columns:
    """As `as_columns`, but a Series is the `key_column` alone."""
    is_table = isinstance(values, Mapping) or hasattr(values, "columns") or hasattr(values, "to_pylist")
    return as_columns(values if is_table else list(values), key_column, value_column)


def _text(cell: Any) -> str:
    """pandas turns whole numbers into floats if their column has a gap."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
