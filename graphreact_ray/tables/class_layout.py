"""Whether a text file of classes is a table or a list of names. A name may hold commas, so that can be a question."""

import io
import re
from collections.abc import Iterable
from functools import partial

import pyarrow as pa

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.errors import InputError
from graphreact_ray.tables.delimited import read_columns, read_delimited
from graphreact_ray.tables.dialect import Dialect, find_dialect, split
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import TEXT, Problems, Rows, Wanted, listed, quoted, simplified

_NAME_COLUMNS = "name names classname labelname categoryname classes categories tag tags"
CLASS_COLUMNS = Wanted(("label",), ("description", "examples"), rarer_names={"label": _NAME_COLUMNS})
TOTAL = re.compile(r"(grand |sub)?totals?\b[\W\d]*(classes|categories|rows)?\W*", re.IGNORECASE)
_SURE_HEADERS = ("label", "class", "category")  # of a spreadsheet's only column
_DELIMITERS = ("\t", ";", ",", "|")
_NOT_A_ROW = re.compile(r"[\s,;\"]*$|# |\"?sep=.\"?$|```")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_LINES_TO_SEARCH = 100
_TITLE_LINES = 2
_SENTENCE = 3  # words, besides "and". What follows the comma in a name, as in `Patio, Lawn & Garden`, has fewer.


def class_rows_in_text(lines: list[str], file: str, reader: Reader) -> Iterable[Rows]:
    config = reader.config
    filled = {number: line.strip(" \n") for number, line in enumerate(lines, 1) if not _NOT_A_ROW.match(line.lstrip())}
    if not filled:
        return []
    if header := _header(lines, filled, config):
        _warn_of_unread_columns(header.header or [], file, reader.problems)
        text = partial(io.StringIO, _padded(lines, max(filled), header))
        return read_delimited(text, file, CLASS_COLUMNS, reader.problems, config)
    if delimiter := _table_delimiter(filled, file, config):
        first = min(filled)
        columns = list(CLASS_COLUMNS.names[: max(2, len(split(filled[first], delimiter)))])
        dialect = Dialect(delimiter, columns, first - 1 + bool(config.class_header), config.quotes is not False)
        text = partial(io.StringIO, _padded(lines, max(filled), dialect))
        return read_columns(text, file, dialect, CLASS_COLUMNS, reader.problems, config)
    names = {number: _name(line, f"{file}, row {number}", config) for number, line in filled.items()}
    header_row = _header_row(names, file, config)
    numbers = [number for number in names if number > header_row]
    cells = [pa.array(map(names.get, numbers), TEXT), *[pa.nulls(len(numbers))] * 2]
    return [Rows(pa.table(cells, CLASS_COLUMNS.names), file, numbers)]


def _header(lines: list[str], filled: dict[int, str], config: SourceConfig) -> Dialect | None:
    """A header of several columns. One that names only one known column could be a class, such as `Text, Speech`."""
    dialect = find_dialect(lines[:_LINES_TO_SEARCH], CLASS_COLUMNS, config.delimiter)
    if not (dialect and dialect.header and len(dialect.header) > 1):
        return None
    if (fit := CLASS_COLUMNS.fit(dialect.header)) != 1:
        return dialect if fit else None
    if dialect.delimiter not in (*_DELIMITERS, config.delimiter):  # Spaces part the words of `Label printers`.
        return None
    is_wordy = any(len(cell.split()) >= _SENTENCE for cell in dialect.header)
    if is_wordy or config.class_header is False or config.class_layout == "list" or dialect.skipped != min(filled):
        return None
    rows = (line for line in filled.values() if not TOTAL.fullmatch(line))
    return dialect if all(dialect.delimiter in line for line in rows) else None


def _warn_of_unread_columns(header: list[str], file: str, problems: Problems) -> None:
    found = CLASS_COLUMNS.match(header, file)
    unread = [name for at, name in enumerate(header) if name and [at] not in found.values()]
    if unread and not found["description"]:
        problems.warn(f"{file}: {listed(unread)} is not read. If a column describes the classes, call it description.")


def _table_delimiter(filled: dict[int, str], file: str, config: SourceConfig) -> str | None:
    """For a file with no known header. None if each line is one name."""
    if config.class_layout == "list":
        return None
    described = {
        delimiter: {number: name for number, line in filled.items() if (name := _described(line, delimiter))}
        for delimiter in ([config.delimiter] if config.delimiter else _DELIMITERS)
    }
    # Names with levels, such as `Databases,Relational`, begin alike. The rows of a table do not.
    delimiter = max(described, key=lambda option: len(set(described[option].values())))
    if config.class_layout == "table":
        return delimiter if described[delimiter] else config.delimiter or ","
    if 2 * len(set(described[delimiter].values())) <= len(filled):
        return None
    number, name = next(iter(described[delimiter].items()))
    raise InputError(
        f"{file}, row {number}: {quoted(filled[number])} may be one name, or the class {quoted(name)} and its "
        "description. If each line is one name, set source.class_layout=list. If it is a table, give it the header "
        "label,description, or set source.class_layout=table. If its first row is a header, also set "
        "source.class_header=true."
    )


def _described(line: str, delimiter: str) -> str | None:
    """The line's first cell, if the rest looks like further cells. In a name, a space follows a comma."""
    name, *rest = split(line, delimiter) or [""]
    is_tight = delimiter == "\t" or (delimiter != "|" and re.match(rf'("[^"]*"|[^{delimiter}"]*)[{delimiter}]\S', line))
    return name if any(rest) and (is_tight or _is_sentence(" ".join(rest))) else None


def _is_sentence(text: str) -> bool:
    return len(re.findall(r"\b(?!and\b)\w\S*", text)) >= _SENTENCE


def _header_row(names: dict[int, str], file: str, config: SourceConfig) -> int:
    """Of a list of names, or 0. Below a title, only a header that stands apart or is called `label` is noticed."""
    (row, first), *below = names.items()
    is_from_pandas = first == "0" and not all(name.isdigit() for _, name in below[:1])  # It numbers its columns.
    could_be = is_from_pandas or simplified(first) in (*_SURE_HEADERS, "labels", *_NAME_COLUMNS.split())
    is_sure = simplified(first) in _SURE_HEADERS and not re.search(r"\.txt(\.\w+)?$", file, re.IGNORECASE)
    for number, name in below[:_TITLE_LINES]:
        if not could_be and simplified(name) in _SURE_HEADERS and (name == "label" or number - 1 not in names):
            row, could_be = number, True
    if could_be and not is_sure and config.class_header is None:
        raise InputError(
            f"{file}, row {row}: if {quoted(names[row])} is a header, set source.class_header=true. "
            "If it is a class, set source.class_header=false."
        )
    return row if (is_sure if config.class_header is None else config.class_header) else 0


def _name(line: str, place: str, config: SourceConfig) -> str:
    """A spreadsheet puts quotes around a name with a comma, and may add empty cells."""
    line = re.sub(r'([,;\t]("")?)+$', "", line).strip()
    if config.quotes is False or not line.startswith('"'):
        return line
    if line.count('"') % 2:
        raise InputError(
            f"{place}: a quote opens and does not close. Write each name on one line. If the quote is part of the "
            "name, set source.quotes=false."
        )
    return found[1].replace('""', '"') if (found := _QUOTED.fullmatch(line)) else line


def _padded(lines: list[str], last: int, dialect: Dialect) -> str:
    """The text, in which a last row that is only `Total` has the cells that make it a whole row."""
    line = lines[last - 1].strip()
    if not TOTAL.fullmatch(line):
        return "".join(lines)
    missing = len(dialect.header or ()) - len(split(line, dialect.delimiter))
    return "".join([*lines[: last - 1], f"{line}{dialect.delimiter * missing}\n"])
