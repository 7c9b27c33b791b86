"""What the user already knows: descriptions of the classes, and the labels of a few nodes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from graphreact_ray.config.memory_tables import Columns
from graphreact_ray.config.schema import EVIDENCE_COLUMNS, Config, EvidenceConfig
from graphreact_ray.errors import InputError, nearest
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import find_nodes
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.tables.columns import Wanted
from graphreact_ray.tables.reader import Reader, rows_in_memory
from graphreact_ray.tables.rows import TEXT, Rows


@dataclass(frozen=True)
class Evidence:
    descriptions: dict[str, str] = field(default_factory=dict)  # by class name
    labels: dict[int, int] = field(default_factory=dict)  # a class number, by node number

    @property
    def digests(self) -> dict[str, str | None]:
        """For comparing with a run that is being resumed."""
        contents = {"evidence.descriptions": self.descriptions, "evidence.labels": self.labels}
        return {key: fingerprint(content) if content else None for key, content in contents.items()}


class _Entry(NamedTuple):
    place: str
    key: str
    value: str


def read_evidence(graph: Graph, config: EvidenceConfig) -> Evidence:
    descriptions = {}
    for place, name, description in _entries("descriptions", config.descriptions):
        _class_number(name, graph.manifest.classes, place)
        descriptions[name] = " ".join(description.split())
    return Evidence(descriptions, _known_labels(graph, _entries("labels", config.labels)))


def without_unread_columns(config: Config) -> Config:
    """Tables from memory are stored with the settings, and the user's other columns must not be."""
    tables: dict[str, Columns] = {}
    for setting, table in config.evidence:
        if isinstance(table, dict) and table:
            header = list(table)
            found = Wanted(EVIDENCE_COLUMNS[setting]).match(header, f"evidence.{setting}")
            tables[setting] = {name: table[header[position]] for name, (position,) in found.items()}
    trimmed: Config = config.replace(evidence=config.evidence.replace(**tables))
    return trimmed


def _known_labels(graph: Graph, entries: list[_Entry]) -> dict[int, int]:
    labels: dict[int, int] = {}
    nodes = find_nodes(graph, [entry.key for entry in entries]).tolist() if entries else []
    for (place, node_id, label), node in zip(entries, nodes, strict=True):
        if node == NO_NODE:
            raise InputError(f"{place}: no node has the id {node_id!r}. Correct or remove the row.")
        number = _class_number(label, graph.manifest.classes, place)
        if labels.setdefault(node, number) != number:
            raise InputError(f"{place}: {node_id!r} already has another label. Keep one row for each node.")
    return labels


def _class_number(name: str, classes: Sequence[str], place: str) -> int:
    if name not in classes:
        raise InputError(f"{place}: {name!r} is not a class of the graph. Did you mean {nearest(name, classes)!r}?")
    return classes.index(name)


def _entries(setting: str, table: str | Columns | None) -> list[_Entry]:
    """A row whose value is empty says nothing."""
    entries = []
    for rows in _batches(setting, table):
        keys, values = (column.cast(TEXT).fill_null("").to_pylist() for column in rows.table.columns)
        entries += [_Entry(rows.place(row), keys[row], value) for row, value in enumerate(values) if value]
    return entries


def _batches(setting: str, table: str | Columns | None) -> Iterable[Rows]:
    if not table:
        return []
    wanted = Wanted(EVIDENCE_COLUMNS[setting])
    if not isinstance(table, str):
        return rows_in_memory(pa.table(table), f"evidence.{setting}", wanted)
    folder, name = Folder.of_file(table)
    if not folder.exists(name):
        raise InputError(f"{folder}/{name} is not there. Give a table with the columns {' and '.join(wanted.names)}.")
    return Reader().rows(folder, name, wanted)
