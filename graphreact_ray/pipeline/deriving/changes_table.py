"""Reading the table of changes that `reclass` takes."""

import os
import unicodedata
from collections.abc import Iterator
from typing import Any

from graphreact_ray.config.memory_tables import NO_CLASS_NAME, as_columns
from graphreact_ray.config.schema import PolicyConfig
from graphreact_ray.errors import InputError, nearest
from graphreact_ray.labels.change import ClassChange
from graphreact_ray.labels.making import space_of
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.storage import Folder
from graphreact_ray.tables.class_table import MAX_CLASSES
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import Wanted, quoted
from graphreact_ray.tables.spreadsheet import as_typed, meant_name

_WANTED = Wanted(("old", "new"), ("description",))


def read_changes(source: Any, old: LabelSpace, policy: PolicyConfig, reader: Reader) -> ClassChange:
    """Read and check the table of changes.

    A class keeps its place in the list, and a split one's parts take that place.
    """
    is_file = isinstance(source, str | os.PathLike | Folder)
    name = str(Folder(source)) if is_file else "the changes"
    try:
        source = source if is_file else as_columns(source, *_WANTED.required)
    except ValueError as error:
        raise InputError(f"The changes cannot be a {type(source).__name__}: {error}. Give a table.") from None
    moves: dict[str, list[str]] = {}
    places: dict[str, str] = {}  # Where each old class first appears in the table, for error messages.
    added: dict[str, str] = {}  # Each added class, and where it appears in the table.
    described: dict[str, str] = {}
    for place, before, after, description in _rows(source, name, reader):
        if after == NO_CLASS_NAME or not (before or after):
            raise InputError(f"{place}: give a name in `old`, in `new` or in both. To drop a class, leave `new` empty.")
        if before:
            if not (known := meant_name(before, old.classes)):
                hint = f"Did you mean {nearest(before, old.classes)!r}? To add a class, leave `old` empty."
                raise InputError(f"{place}: {quoted(before)} is not a class of the run. {hint}")
            if known in moves and bool(moves[known]) != bool(after):
                raise InputError(
                    f"{place}: {quoted(known)} is both dropped and kept; see {places[known]}. Remove one row."
                )
            places.setdefault(known, place)
            moves[known] = list(dict.fromkeys(filter(None, [*moves.get(known, []), after])))
        else:
            added[after] = place
        if after and description and described.setdefault(after, description) != description:
            raise InputError(f"{place}: {quoted(after)} has another description in an earlier row. Keep one.")
    if not (moves or added):
        raise InputError(f"{name} has no change. Give a row with the columns old and new.")
    other = None if old.other is None else _other_after(old.classes[old.other], moves, places)
    dropped = [before for before, after in moves.items() if not after]
    moves |= {before: [other] for before in dropped if other}
    kept = (before for before in old.classes if before not in dropped)
    classes = list(dict.fromkeys(new for before in kept for new in moves.get(before, [before])))
    for after, place in added.items():
        if after in classes:
            raise InputError(f"{place}: {quoted(after)} is a class already. To describe it, put it in `old` too.")
    classes += added
    _check_names(classes, old, name)
    new = space_of(classes, policy.replace(other=other, multi_label=old.multi_label))
    return ClassChange(old, new, moves, dropped, described)


def _rows(source: Any, name: str, reader: Reader) -> Iterator[tuple[str, ...]]:
    for rows in reader.given(source, name, _WANTED):
        for at, cells in enumerate(rows.texts()):
            if any(cells):
                before, after, description = (unicodedata.normalize("NFC", as_typed(cell)) for cell in cells)
                yield rows.place(at), before, after, " ".join(description.split())


def _other_after(other: str, moves: dict[str, list[str]], places: dict[str, str]) -> str:
    """The new name of `policy.other`."""
    parts = moves.get(other, [other])
    if len(parts) != 1 and other not in parts:
        raise InputError(
            f"{places[other]}: {quoted(other)} is the label for nodes that fit no class, so it must stay. "
            "To split a class off it, add a row that has it in both columns."
        )
    return other if other in parts else parts[0]


def _check_names(classes: list[str], old: LabelSpace, file: str) -> None:
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"{file} would leave {len(classes):,} classes. A run needs 2 to {MAX_CLASSES:,}.")
    spellings: dict[str, str] = {}
    for name in classes:
        first = spellings.setdefault(name.casefold(), name)
        if first != name and not {first, name} <= set(old.classes):
            raise InputError(f"{file} would leave both {quoted(first)} and {quoted(name)}. Spell them alike, or apart.")
