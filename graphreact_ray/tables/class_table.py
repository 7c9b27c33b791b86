"""The one reader of classes: a table with `label` and optionally `description` and `examples`, or a list of names."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from graphreact_ray.config.memory_tables import TAG_SEPARATOR, Columns
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.tables.class_layout import CLASS_COLUMNS, TOTAL, class_rows_in_text
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import TEXT, Problems, Rows, quoted
from graphreact_ray.tables.spreadsheet import as_typed

MAX_CLASSES = 10_000
EXAMPLE_SEPARATOR = f" {TAG_SEPARATOR} "
_EMPTY = re.compile(r"(:?-{3,}:?)*")  # A table that was copied from a chat has dashes under its header.
_EXAMPLE_ID = re.compile(r"\[(.+?)\](?=\s|$)")
_EXAMPLE = re.compile(r"\[[^\]]+\][^|]*|[^|\s][^|]*")  # An id may hold the separator.


@dataclass(frozen=True)
class ClassTable:
    names: list[str]
    descriptions: dict[str, str]  # of the classes that have one
    examples: dict[str, list[str]]  # likewise. An example that is a node begins with its id in brackets.


def read_class_rows(given: str | Folder | Columns, setting: str, reader: Reader, known: Collection[str] = ()) -> Rows:
    """From a file's address, or from columns in memory. Where the classes are `known`, they tell what a total is."""
    batches: Iterable[Rows]
    if isinstance(given, dict):
        file, batches = setting, reader.given(given, setting, CLASS_COLUMNS) if any(given.values()) else ()
    else:
        folder, name = Folder.of_file(given)
        if not folder.exists(name) or (folder / name).is_folder():
            raise InputError(
                f"{setting}={given} is not there, or is no file. Give one name on each line, or a table with `label`."
            )
        file, lines = f"{folder}/{name}", reader.lines(folder, name, CLASS_COLUMNS)
        batches = reader.rows(folder, name, CLASS_COLUMNS) if lines is None else class_rows_in_text(lines, file, reader)
    numbered = {
        int(number): cells for rows in batches for number, cells in zip(rows.numbers, rows.texts(), strict=True)
    }
    rows = _tidied(file, {number: cells for number, cells in numbered.items() if not _EMPTY.fullmatch("".join(cells))})
    is_python_list = isinstance(given, dict) and len(given) == 1  # No program adds a total to one.
    if not is_python_list and _ends_with_total(rows, known, reader.config.class_total):
        return Rows(rows.table[:-1], file, rows.numbers[:-1])
    return rows


def class_rows(names: Sequence[str], file: str) -> Rows:
    """For a source that has its own way to store the names."""
    return _tidied(file, {number: (str(name), "", "") for number, name in enumerate(names, 1)})


def _tidied(file: str, numbered: dict[int, tuple[str, ...]]) -> Rows:
    columns = {
        "label": [unicodedata.normalize("NFC", as_typed(label.strip())) for label, _, _ in numbered.values()],
        "description": [" ".join(as_typed(description).split()) for _, description, _ in numbered.values()],
        "examples": [as_typed(examples) for _, _, examples in numbered.values()],
    }
    return Rows(pa.table({name: pa.array(cells, TEXT) for name, cells in columns.items()}), file, list(numbered))


def _ends_with_total(rows: Rows, known: Collection[str], is_total: bool | None) -> bool:
    last = rows.table["label"][-1].as_py() if len(rows.table) else ""
    if not TOTAL.fullmatch(last):
        return False
    if known:
        return last.casefold() not in map(str.casefold, known)
    if is_total is None:
        raise InputError(
            f"{rows.place(-1)}: if {quoted(last)} sums up the rows above it, set source.class_total=true. "
            "If it is a class, set source.class_total=false."
        )
    return is_total


def check_classes(rows: Rows, problems: Problems) -> ClassTable:
    """The rows as a whole list of classes."""
    if len(rows.table) > MAX_CLASSES:
        raise InputError(f"{rows.file} lists {len(rows.table):,} classes; the limit is {MAX_CLASSES:,}. Group them.")
    cells = rows.texts()
    firsts: dict[str, int] = {}
    for row, (name, _, _) in enumerate(cells):
        if not name:
            raise InputError(f"{rows.place(row)}: the class has no name. Give it one.")
        if (first := firsts.setdefault(name, row)) != row:
            message = f"the class {quoted(name)} is also on row {rows.numbers[first]}. List each class once."
            problems.report("repeated classes", rows.place(row), message)
    if len(firsts) < 2:
        raise InputError(f"{rows.file} needs at least two classes. Write one name on each line.")
    descriptions, examples = ({name: cells[row][at] for name, row in firsts.items() if cells[row][at]} for at in (1, 2))
    return ClassTable(list(firsts), descriptions, {name: examples_in(cell) for name, cell in examples.items()})


def examples_in(cell: str) -> list[str]:
    return [" ".join(example.split()) for example in _EXAMPLE.findall(cell)]


def examples_cell(examples: Iterable[tuple[object, str]]) -> str:
    """From ids and texts. A run finds the nodes by the ids."""
    return EXAMPLE_SEPARATOR.join(f"[{name}] {text.replace(TAG_SEPARATOR, '/')}" for name, text in examples)


def example_ids(example: str) -> list[str]:
    """Return the id of an example that is a node, or nothing for any other."""
    found = _EXAMPLE_ID.match(example)
    return [found[1]] if found else []


def example_text(example: str) -> str:
    """Return an example without its node's id, unless the id is all that it has."""
    found = _EXAMPLE_ID.match(example)
    return (example[found.end() :].strip() if found else "") or example
