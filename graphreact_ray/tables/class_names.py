"""A list of class names, with one on each line."""

import re
import unicodedata
from collections.abc import Sequence

import pyarrow as pa

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import Problems, Rows, quoted, simplified

MAX_CLASSES = 10_000
_CLASS_HEADER = re.compile("(label|class|category)(name)?|labels|classes|categories|names?|0")


def class_rows(names: Sequence[str], file: str) -> Rows:
    return Rows(pa.table({"name": pa.array(map(str, names), pa.string())}), file, range(1, len(names) + 1))


def names_by_line(folder: Folder, name: str, reader: Reader) -> Rows:
    """Blank lines and lines that start with "# " are skipped."""
    lines = enumerate((line.strip() for line in reader.lines(folder, name)), 1)
    kept = {number: line for number, line in lines if line and not line.startswith("# ")}
    if kept and _has_header(kept, f"{folder}/{name}", reader.config):
        del kept[min(kept)]
    return Rows(class_rows(list(kept.values()), name).table, f"{folder}/{name}", list(kept))


def _has_header(lines: dict[int, str], file: str, config: SourceConfig) -> bool:
    first, *rest = lines.values()
    could_be = _CLASS_HEADER.fullmatch(simplified(first)) and not "".join([first, *rest[:1]]).isdigit()
    if could_be and config.class_header is None:
        raise InputError(
            f"{file}, row {min(lines)}: if {quoted(first)} is a header, set source.class_header=true. "
            "If it is a class, set source.class_header=false."
        )
    return bool(config.class_header)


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
