"""Finding nodes by the user's ids. Every command that is given an id matches it here."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.tables import spreadsheet

NO_NODE = -1
_LARGEST_EXACT = 1e15  # A spreadsheet keeps 15 digits of a number.

IdBlocks = Callable[[], Iterable[pa.Array]]  # It gives the known ids in order, a block at a time.


def find_ids(known: IdBlocks, ids: Iterable[str | int], are_typed: bool = False) -> np.ndarray:
    """Each id's place among the known ones, or `NO_NODE`. Ids are compared as text.

    Ids that `are_typed` came from a person, perhaps through a spreadsheet or pandas, which turn `007` into `7` or
    `7.0`. One that is not known as it stands is then matched by its value, if just one known id has that value.
    """
    texts = list(map(str, ids))
    places = _find_texts(known, texts)
    if are_typed and len(lost := np.flatnonzero(places == NO_NODE)):
        places[lost] = _find_texts(known, _as_known(known, [texts[at] for at in lost]))
    return places


def _find_texts(known: IdBlocks, texts: Sequence[str | None]) -> np.ndarray:
    wanted = pa.array(texts, pa.large_string()).dictionary_encode(null_encoding="encode")
    found = np.full(len(wanted.dictionary), NO_NODE, np.int64)
    start = 0
    for block in known() if len(wanted) else ():
        places = np.asarray(pc.index_in(block.cast(pa.large_string()), wanted.dictionary).fill_null(NO_NODE))
        found[places[places != NO_NODE]] = start + np.flatnonzero(places != NO_NODE)
        start += len(block)
    return np.asarray(found[np.asarray(wanted.indices)])


def _as_known(known: IdBlocks, texts: list[str]) -> list[str | None]:
    """How each text was probably spelled before it went through another program."""
    values = [spreadsheet.number_in(text) for text in texts]
    exact = {value for value in values if value is not None and abs(value) < _LARGEST_EXACT}
    spellings: dict[float, str | None] = {}
    for block in known() if exact else ():
        ids = block.cast(pa.large_string())
        ids = ids.filter(pc.match_substring_regex(ids, spreadsheet.NUMBER))
        numbers = np.asarray(pc.replace_substring(pc.utf8_ltrim(ids, "+"), ",", ".").cast(pa.float64()))
        is_wanted = np.isin(numbers, list(exact))
        for value, spelling in zip(numbers[is_wanted].tolist(), ids.filter(is_wanted).to_pylist(), strict=True):
            spellings[value] = None if value in spellings else spelling  # Two ids have this value, so neither is meant.
    return [
        spreadsheet.unescaped(text) if value is None else spellings.get(value, text.removesuffix(".0"))
        for text, value in zip(texts, values, strict=True)
    ]
