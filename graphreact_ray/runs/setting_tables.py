"""Reading a table that a setting names, or holds."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from graphreact_ray.config.memory_tables import Columns
from graphreact_ray.config.schema import EVIDENCE_COLUMNS, Config
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import read_ids
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.storage import Folder
from graphreact_ray.tables.columns import Wanted
from graphreact_ray.tables.matching import positions
from graphreact_ray.tables.naming import rows_in_memory
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import TEXT, Rows, quoted

_WANTED = {
    "evidence.descriptions": Wanted(EVIDENCE_COLUMNS["descriptions"]),
    "evidence.labels": Wanted(EVIDENCE_COLUMNS["labels"]),
    "evidence.answers": Wanted(EVIDENCE_COLUMNS["answers"], ("confidence",)),
    "select.ids": Wanted(("id",)),
}


def read_table(key: str, table: str | Columns | None, reader: Reader) -> Iterable[Rows]:
    if not table:
        return []
    wanted = _WANTED[key]
    if not isinstance(table, str):
        return rows_in_memory(pa.table(table), key, wanted)
    folder, name = Folder.of_file(table)
    if not folder.exists(name):
        columns = f"column{'s' * (len(wanted.required) > 1)} {' and '.join(wanted.required)}"
        raise InputError(f"{folder}/{name} is not there. Give a table with the {columns}.")
    return reader.rows(folder, name, wanted)


def without_unread_columns(config: Config) -> Config:
    """Tables from memory are stored with the settings, and the user's other columns must not be."""
    for key, wanted in _WANTED.items():
        section, setting = key.split(".")
        table = getattr(getattr(config, section), setting)
        if isinstance(table, dict) and table:
            header = list(table)
            read = {name: table[header[at[0]]] for name, at in wanted.match(header, key).items() if at}
            config = config.replace(**{section: getattr(config, section).replace(**{setting: read})})
    return config


def listed_nodes(graph: Graph, config: Config) -> np.ndarray | None:
    """The nodes of `select.ids`, ascending. An id may be repeated, and an empty cell says nothing."""
    table = config.select.ids
    if table is None:
        return None
    known = read_ids(graph)
    found = [np.zeros(0, np.int64)]
    for rows in read_table("select.ids", table, Reader(config=config.source)):
        ids = rows.table["id"].cast(TEXT).fill_null("")
        nodes = positions(ids, known)
        for row in np.flatnonzero(nodes == NO_NODE).tolist():
            if ids[row].as_py():
                raise InputError(
                    f"{rows.place(row)}: no node has the id {quoted(ids[row])}. Correct or remove the row."
                )
        found.append(nodes[nodes != NO_NODE])
    listed = np.unique(np.concatenate(found))
    if not len(listed):
        name = Folder(table) if isinstance(table, str) else "select.ids"
        raise InputError(f"{name} lists no node. Give at least one id, or leave select.ids out to label every node.")
    return listed
