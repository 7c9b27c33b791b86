"""Tables that a Python program gives as settings. They are kept as plain text, so that a run can store them."""

from collections.abc import Mapping
from typing import Any

Columns = dict[str, list[str | None]]


def as_columns(table: Any, key_column: str, value_column: str) -> Columns:
    """A table's columns, less those that hold vectors. A mapping or a Series has the two that are named here."""
    import pandas as pd

    if hasattr(table, "to_pydict"):  # Arrow's own conversion would round large integers beside a null.
        table = table.to_pydict()
    is_pairs = isinstance(table, Mapping) and not any(map(pd.api.types.is_list_like, table.values()))
    if is_pairs or isinstance(table, pd.Series):
        pairs = list(table.items())
        table = {key_column: [key for key, _ in pairs], value_column: [value for _, value in pairs]}
    frame = pd.DataFrame(table, dtype=object)
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    return {
        str(name): [None if pd.isna(cell) else _text(cell) for cell in column]
        for name, column in frame.items()
        if not any(map(pd.api.types.is_list_like, column))
    }


def as_id_column(ids: Any) -> Columns:
    """A table's columns, or the one column of a sequence of ids."""
    is_table = isinstance(ids, Mapping) or hasattr(ids, "columns")
    values = ids.to_pylist() if hasattr(ids, "to_pylist") and not is_table else ids
    return as_columns(values if is_table else {"id": list(values)}, "id", "value")


def _text(cell: Any) -> str:
    """pandas turns whole numbers into floats if their column has a gap."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
