"""Reading the tables that people filled in. Every row is checked before any is used."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.memory_tables import as_columns
from graphreact_ray.errors import InputError, nearest
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import find_nodes, read_ids
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.runs import spreadsheet
from graphreact_ray.runs.reviews import AUDIT, TEACH, Reviewed, parse_ref
from graphreact_ray.storage import Folder
from graphreact_ray.tables.columns import Wanted
from graphreact_ray.tables.naming import rows_in_memory
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import TEXT, Rows, quoted

_WANTED = Wanted(("id", "label"), ("ref",))
_IN_MEMORY = "the table"


@dataclass
class _Row:
    place: str
    id: str
    label: str
    purpose: str | None


def read_reviewed(source: Any, graph: Graph, classes: list[str], awaited: set[int]) -> list[Reviewed]:
    """`source` is a file or a table in memory. `awaited` has the nodes that an audit drew, and that lack a label."""
    name, batches = _open(source)
    rows = [row for batch in batches for row in _rows(batch)]
    if not any(row.label for row in rows):
        raise InputError(f"{name} has no label in any row. Fill in its column `label`, and save it.")
    nodes = _find(graph, rows)
    labels = [_class_name(row, classes) for row in rows]
    is_audit = _is_audit(set(nodes), awaited)
    return [
        Reviewed(node, row.id, label, row.purpose or (AUDIT if is_audit and node in awaited else TEACH), name)
        for row, node, label in zip(rows, nodes, labels, strict=True)
        if node != NO_NODE
    ]


def labelled_ids(folder: Folder, name: str) -> set[str]:
    """The ids that have a label in a file from `review`. Any other file has none."""
    try:
        rows = [row for batch in Reader().rows(folder, name, Wanted(_WANTED.names)) for row in _rows(batch)]
    except InputError:
        return set()
    return {row.id for row in rows if row.label and row.purpose}


def _is_audit(nodes: set[int], awaited: set[int]) -> bool:
    """For rows with no `ref`. A list of corrections that meets the sample by chance must not count as part of it."""
    return 2 * len(nodes & awaited) > min(len(nodes), len(awaited))


def _open(source: Any) -> tuple[str, Iterable[Rows]]:
    if not isinstance(source, str | os.PathLike | Folder):
        try:
            table = pa.table(as_columns(source, *_WANTED.required))
        except ValueError as error:
            raise InputError(f"Cannot learn from {type(source).__name__}: {error}.") from None
        return _IN_MEMORY, rows_in_memory(table, _IN_MEMORY, _WANTED)
    folder, name = Folder.of_file(source)
    if not folder.exists(name):
        raise InputError(f"{folder}/{name} is not there. Give a table with the columns id and label.")
    if name.lower().endswith((".html", ".htm")):
        raise InputError(
            f"{folder}/{name} is the page itself. Open it, press Save, and give the CSV file that it saves."
        )
    return f"{folder}/{name}", Reader().rows(folder, name, _WANTED)


def _rows(batch: Rows) -> Iterable[_Row]:
    columns = [column.cast(TEXT).fill_null("").to_pylist() for column in batch.table.columns]
    for at, (node_id, label, ref) in enumerate(zip(*columns, strict=True)):
        purpose, written = parse_ref(ref)
        if written is not None and spreadsheet.could_become(written, node_id):
            node_id = written
        elif written is not None:  # The person typed another id, which no audit drew.
            purpose = None
        yield _Row(batch.place(at), node_id, label, purpose)


def _find(graph: Graph, rows: list[_Row]) -> list[int]:
    """Each row's node. An id that exists as it is typed wins. A row with no label may name none."""
    nodes = find_nodes(graph, [row.id for row in rows])
    lost = np.flatnonzero(nodes == NO_NODE)
    if len(lost):
        by_number = _numeric_ids(graph, [rows[at].id for at in lost])
        for at in lost:
            rows[at].id = by_number.get(spreadsheet.number_in(rows[at].id), spreadsheet.unescaped(rows[at].id))
        nodes[lost] = find_nodes(graph, [rows[at].id for at in lost])
    for row, node in zip(rows, nodes, strict=True):
        if node == NO_NODE and row.label:
            raise InputError(
                f"{row.place}: no node has the id {quoted(row.id)}. Correct or remove the row. Nothing was learned."
            )
    return list(nodes.tolist())


def _numeric_ids(graph: Graph, texts: list[str]) -> dict[float | None, str]:
    """For each of the texts that is a number, the one id with that value, such as `007` for `7`."""
    wanted = [number for number in map(spreadsheet.number_in, texts) if number is not None and abs(number) < 1e15]
    ids = read_ids(graph).cast(TEXT)
    ids = ids.filter(pc.match_substring_regex(ids, spreadsheet.NUMBER))
    numbers = np.asarray(pc.replace_substring(pc.utf8_ltrim(ids, "+"), ",", ".").cast(pa.float64()))
    matching = np.flatnonzero(np.isin(numbers, wanted))
    values, first, counts = np.unique(numbers[matching], return_index=True, return_counts=True)
    return dict(zip(values[counts == 1].tolist(), ids.take(matching[first[counts == 1]]).to_pylist(), strict=True))


def _class_name(row: _Row, classes: list[str]) -> str | None:
    name = spreadsheet.meant_name(row.label, classes)
    if row.label and name is None:
        raise InputError(
            f"{row.place}: {quoted(row.label)} is not a class of the run. "
            f"Did you mean {nearest(row.label, classes)!r}? Nothing was learned."
        )
    return name
