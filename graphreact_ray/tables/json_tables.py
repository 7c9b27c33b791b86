"""JSON Lines, and tables that are one JSON value: an array, pandas' orients, or networkx's node-link data."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

from graphreact_ray.errors import InputError
from graphreact_ray.tables.files import MAX_ROW_CHARS, check_document_length, read_lines
from graphreact_ray.tables.records import Record
from graphreact_ray.tables.rows import Problems, Wanted

_DECODER = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None)  # An id such as 1e5 stays as typed.
_INDEX = "__index_level_0__"
_EDGE_KEYS = ("edges", "links")
_EXAMPLE = '{"id": "a", "text": "b"}'
Fields = dict[str, Any]


def json_records(
    file: IO[str], name: str, wanted: Wanted, problems: Problems, only_node_link: bool = False
) -> Iterator[Record]:
    lines = _without_comments(read_lines(file, name), Problems() if only_node_link else problems)
    start = list(itertools.islice(lines, 2))
    if start and _is_one_value([line for _, line in start]):
        text = "\n" * (start[0][0] - 1) + "".join(line for _, line in start) + file.read(MAX_ROW_CHARS)
        check_document_length(len(text), name)
        value = _decode(text, name)
        if _is_node_link(value) or not only_node_link:
            yield from itertools.starmap(Record, enumerate(_table(value, name, wanted), 1))
    elif not only_node_link:
        yield from _one_on_each_line(itertools.chain(start, lines), name, problems)


def _without_comments(lines: Iterable[str], problems: Problems) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith(("#", "//")):
            problems.skip("comments")
        elif line.strip():
            yield number, line


def _is_one_value(start: list[str]) -> bool:
    """From the first two lines. In JSON Lines at least one of them is a whole object."""
    are_objects = [line.strip().startswith("{") and line.strip(" \t\n,").endswith("}") for line in start]
    return len(start) == 1 or start[0].lstrip().startswith("[") or not any(are_objects)


def _decode(text: str, name: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{name} is not whole JSON: {error}. Export it again, as one array of objects such as {_EXAMPLE}, "
            "or with one on each line."
        ) from None


def _one_on_each_line(lines: Iterable[tuple[int, str]], name: str, problems: Problems) -> Iterator[Record]:
    for number, line in lines:
        try:
            fields = _DECODER.decode(line)
            if not isinstance(fields, dict):
                raise ValueError("not an object")
        except (ValueError, RecursionError) as error:
            message = f"{getattr(error, 'msg', error)}. Write one whole JSON object on each line, such as {_EXAMPLE}."
            if line.rstrip().endswith("},"):
                raise InputError(f"{name}, row {number}: {message} Leave out the commas between them.") from None
            problems.report("lines that are not JSON", f"{name}, row {number}", message)
        else:
            yield Record(number, fields, len(line))


def _table(value: Any, name: str, wanted: Wanted) -> list[Fields]:
    if isinstance(value, dict):
        return _of_object(value, name, wanted)
    if _all_are(dict, value):
        return list(value)
    if _all_are(list, value) and wanted.is_edges:
        if len(value) == 2 and len(value[0]) == len(value[1]) > 2:  # An edge index.
            value = zip(*value, strict=True)
        return [{str(at): cell for at, cell in enumerate(row)} for row in value]
    raise InputError(f"{name} is JSON, but not a table with named columns. Write an array of objects: [{_EXAMPLE}].")


def _of_object(value: Fields, name: str, wanted: Wanted) -> list[Fields]:
    cells = list(value.values())
    if _is_node_link(value):
        edges: Any = next((value[key] for key in _EDGE_KEYS if key in value), [])
        return _table(edges, name, wanted) if wanted.is_edges else list(value["nodes"])
    if _all_are(list, value.get("data")) and isinstance(value.get("columns"), list):  # orient="split"
        rows = [dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"]]
        return _indexed(value["index"], rows) if isinstance(value.get("index"), list) else rows
    if _all_are(dict, value.get("data")) and "schema" in value:  # orient="table"
        return list(value["data"])
    if cells and _all_are(dict, cells):
        inner = list(dict.fromkeys(key for cell in cells for key in cell))
        if wanted.fit(inner[:100]) > wanted.fit(list(value)[:100]) or (inner == ["0", "1"] and len(value) > 2):
            return _indexed(value, cells)  # orient="index"
        return _indexed(inner, [{column: cell.get(key) for column, cell in value.items()} for key in inner])
    arrays = [cell for cell in cells if cell and _all_are(dict, cell)]
    if len(arrays) == 1 and wanted.fit(list(arrays[0][0])) > wanted.fit(list(value)):  # such as {"items": [...]}
        return list(arrays[0])
    if cells and _all_are(list, cells):
        if len(set(map(len, cells))) > 1:
            raise InputError(f"{name} has lists of different lengths. Write an array of objects: [{_EXAMPLE}].")
        return [dict(zip(value, row, strict=True)) for row in zip(*cells, strict=True)]
    return [value]


def _is_node_link(value: Any) -> bool:
    return isinstance(value, dict) and _all_are(dict, value.get("nodes"))


def _indexed(index: Iterable[Any], rows: list[Fields]) -> list[Fields]:
    return [row | {_INDEX: key} for key, row in zip(index, rows, strict=False)]


def _all_are(kind: type, values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)
