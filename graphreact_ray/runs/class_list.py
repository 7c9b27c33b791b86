"""A run's own class list, `policy.classes`: a table as `classes` writes it, or one name on each line."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from graphreact_ray.config.memory_tables import TAG_SEPARATOR
from graphreact_ray.config.schema import Config
from graphreact_ray.errors import InputError
from graphreact_ray.runs.class_history import ClassHistory, Sense
from graphreact_ray.storage import Folder
from graphreact_ray.tables import spreadsheet
from graphreact_ray.tables.class_names import check_classes, names_by_line
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import TEXT, Rows, Wanted, simplified

_WANTED = Wanted(("label",), ("description", "examples"))
_TITLE_ROWS = 10
_NOT_TEXT = re.compile(r"\.(parquet|pq|xlsx|(nd)?jsonl?)(\.\w+)?$", re.IGNORECASE)
_EXAMPLE = re.compile(r"(?:^|\|)\s*\[(.+?)\](?=\s|\||$)")


@dataclass(frozen=True)
class ClassList:
    names: list[str]
    descriptions: dict[str, str] = field(default_factory=dict)
    history: ClassHistory = field(default_factory=ClassHistory)


def examples_cell(examples: Iterable[tuple[object, str]]) -> str:
    """From ids and texts. A run finds the nodes by the ids."""
    return f" {TAG_SEPARATOR} ".join(f"[{name}] {text.replace(TAG_SEPARATOR, '/')}" for name, text in examples)


def read_class_list(config: Config) -> ClassList:
    table, reader = config.policy.classes, Reader(config=config.source)
    if isinstance(table, str) and not _is_table(table, reader):
        return ClassList(check_classes(names_by_line(*Folder.of_file(table), reader), reader.problems))
    name = str(Folder(table)) if isinstance(table, str) else "policy.classes"
    rows: list[tuple[Any, ...]] = [
        (number, *cells)
        for batch in reader.given(table, name, _WANTED)
        for number, cells in zip(batch.numbers, batch.texts(), strict=True)
        if any(cells)
    ]
    listed = pa.table({"name": pa.array([spreadsheet.as_typed(row[1]) for row in rows], TEXT)})
    names = check_classes(Rows(listed, name, [row[0] for row in rows]), reader.problems)
    found = ClassList(names)
    for name, (_, _, description, examples) in zip(names, rows, strict=True):
        if description:
            found.descriptions[name] = " ".join(spreadsheet.as_typed(description).split())
        if ids := _EXAMPLE.findall(examples):
            found.history.senses[name] = [Sense(name=name, examples=ids)]
    return found


def _is_table(address: str, reader: Reader) -> bool:
    """Whether it has a header, even under a title. In a `.txt` file, a line that is only `label` may be a class."""
    folder, name = Folder.of_file(address)
    if not folder.exists(name) or (folder / name).is_folder():
        raise InputError(
            f"policy.classes={address} is not a file. Give one name on each line, or a table with `label`."
        )
    if _NOT_TEXT.search(name):
        return True
    lines = (line for line in reader.lines(folder, name) if line.strip() and not re.match("# |sep=", line))
    first, *below = [re.split("[,;\t]", line) for line in itertools.islice(lines, _TITLE_ROWS)] or [[""]]
    if name.lower().endswith(".txt"):
        return len(first) > 1 and bool(_WANTED.fit(first))
    is_described = any(len(row) > 1 and "description" in map(simplified, row) for row in (first, *below))
    return is_described or bool(_WANTED.fit(first))
