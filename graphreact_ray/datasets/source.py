"""What every reader of a source produces: tables that have not been read yet, so that any machine can read them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.tables.membership_layout import MembershipColumns
from graphreact_ray.tables.rows import NodeIds, Problems, Rows, Wanted

_NODE_COLUMNS = ("title", "text", "label", "labels", "split", "embedding")
Read = Callable[[Problems], Iterable[Rows]]


@dataclass(frozen=True)
class Files:
    """Rows that one task reads, from first to last."""

    read: Read
    files: Sequence[tuple[Folder, str]]
    wanted: Wanted | None = None  # of one plain table, whose row groups may be read apart if it is Parquet


@dataclass(frozen=True)
class Blocks:
    """A Ray Dataset."""

    dataset: Any
    name: str
    wanted: Wanted


Table = Files | Blocks | Iterable[Rows]  # The last is in this process's memory.


@dataclass(frozen=True)
class Source:
    nodes: Sequence[Table]  # `id`, and any of `title`, `text`, `label`, `labels`, `split` and `embedding`
    edges: Callable[[NodeIds], Sequence[Table]]  # `src` and `dst`, and perhaps `weight` and `type`
    classes: Rows | None  # as from `read_class_rows`; without it, the classes are the labels that occur
    vectors: np.ndarray | Folder | None = None  # a row for each node, in their order; or a folder with `embeddings.npy`
    check_edges: Callable[[NodeIds, int], None] = lambda ids, rows: None  # once their rows have been counted
    memberships: Callable[[NodeIds], Sequence[Table]] = lambda ids: []  # `set` and `member`, and perhaps `type`


def check_unchanged(folder: Folder, name: str, stamp: str) -> None:
    """A file is read once to name what will be stored, and again to store it."""
    if folder.stamp(name) != stamp:
        raise InputError(f"{folder}/{name} changed while it was being read. Give the command again once it is whole.")


def node_columns(config: SourceConfig) -> Wanted:
    return Wanted(("id",), _NODE_COLUMNS, _named(config, ("id", *_NODE_COLUMNS)))


def edge_columns(config: SourceConfig, ids: NodeIds | None = None) -> Wanted:
    """With the nodes' ids, the columns can be found in a file that does not name them."""
    return Wanted(("src", "dst"), ("weight", "type"), _named(config, ("src", "dst", "weight", "type")), ids)


def membership_columns(config: SourceConfig, ids: NodeIds) -> Wanted:
    named = _named(config, ("set", "member", "type"))
    return MembershipColumns(("set", "member"), ("type",), named, id_column=ids.id_column)


def _named(config: SourceConfig, names: Sequence[str]) -> dict[str, list[str]]:
    """The name `-` switches a column off."""
    given = config.model_dump(include=set(names), exclude_none=True)
    lists = {name: [value] if isinstance(value, str) else value for name, value in given.items()}
    return {name: [column for column in columns if column != "-"] for name, columns in lists.items()}
