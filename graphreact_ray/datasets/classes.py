"""A graph's classes: from its list, or else from its labels."""

import re
import unicodedata
from collections.abc import Sequence

import pyarrow as pa

from graphreact_ray.errors import InputError
from graphreact_ray.tables.rows import Problems, Rows, quoted

MAX_CLASSES = 10_000


def check_classes(rows: Rows, problems: Problems) -> list[str]:
    if len(rows.table) > MAX_CLASSES:
        raise InputError(
            f"{rows.file} lists {len(rows.table):,} classes, and the limit is {MAX_CLASSES:,}. Group them."
        )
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


def classes_of(nodes: pa.Table) -> list[str]:
    classes = sorted(filter(None, nodes["label"].unique().to_pylist()))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"The source has no class list, and {len(classes):,} different labels; a graph needs 2 to {MAX_CLASSES:,} "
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
