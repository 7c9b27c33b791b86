"""Finding ids and labels among the known ones. A column with a gap turns 2 into 2.0, which still means 2."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.tables.rows import TEXT

_FLOAT = r"^-?\d+(\.\d+|(\.\d+)?[eE]\+\d+)$"
_EXACT_UP_TO = 2**53


def positions(values: pa.Array | pa.ChunkedArray, known: pa.Array) -> np.ndarray:
    """Each value's position in `known`, or -1. One that is there as typed wins."""
    if values.type != known.type:
        values = values.cast(TEXT)
        known = known.cast(TEXT)
    if known.type == TEXT and _are_plain_integers(known) and _are_plain_integers(values):  # These hash far faster.
        values = values.cast(pa.int64())
        known = known.cast(pa.int64())
    found = np.array(pc.index_in(values, known).fill_null(-1), np.int64)
    lost = np.flatnonzero(found < 0)
    if len(lost) and known.type == TEXT:
        without_zero = pc.replace_substring_regex(known, r"^(-?\d+)\.0$", r"\1")
        found[lost] = pc.index_in(whole_numbers(values.take(lost)), without_zero).fill_null(-1)
    return found


def class_positions(labels: pa.Array | pa.ChunkedArray, classes: Sequence[str]) -> np.ndarray:
    """Like `positions`, but in any case, unless two classes differ only in that."""
    listed = pa.array(classes, TEXT)
    found = positions(labels, listed)
    lower = pc.utf8_lower(listed).to_pylist()
    counts = Counter(lower)
    distinct = pa.array([name if counts[name] == 1 else None for name in lower], TEXT)
    return np.where(found < 0, pc.index_in(pc.utf8_lower(labels), distinct, skip_nulls=True).fill_null(-1), found)


def _are_plain_integers(texts: pa.Array | pa.ChunkedArray) -> bool:
    """Whether each is the one spelling of its number, unlike `007`."""
    lengths = pc.binary_length(texts)
    is_padded = pc.and_(pc.starts_with(texts, "0"), pc.greater(lengths, 1))
    is_plain = pc.and_not(pc.and_(pc.ascii_is_decimal(texts), pc.less(lengths, 19)), is_padded)
    return bool(pc.all(is_plain).as_py())


def whole_numbers(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Texts such as `2.0` and `2.000e+00` as `2`. Others stay as they are."""
    numbers = pc.if_else(pc.match_substring_regex(values, _FLOAT), values, None).cast(pa.float64())
    is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), float(_EXACT_UP_TO)))
    return pc.coalesce(pc.if_else(is_whole, numbers, None).cast(pa.int64()).cast(TEXT), values)
