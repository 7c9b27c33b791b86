"""Choosing the reader for whatever was given to `prepare`, and reading the sources that are in memory already."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.config.loading import load_config
from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.datasets import published
from graphreact_ray.datasets.download import unpack
from graphreact_ray.datasets.plain import membership_tables, read_classes, read_folder
from graphreact_ray.datasets.pyg import load_fields, read_data
from graphreact_ray.datasets.source import Blocks, Source, Table, edge_columns, membership_columns, node_columns
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.records import column_of, rows_in_memory
from graphreact_ray.tables.rows import NodeIds, Wanted

_ZIPPED_TABLES = (".csv.zip", ".tsv.zip", ".jsonl.zip")


def benchmark_name(source: Any, config: SourceConfig) -> str | None:
    """A source of the same name wins over a benchmark. OGB's own folders are known by their content."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source)
    if (path / "mapping" / "nodeidx2asin.csv.gz").exists():
        return "ogbn-products"
    if (path / "mapping" / "nodeidx2paperid.csv.gz").exists():
        return "ogbn-arxiv"
    is_source = path.is_file() or config.nodes or any(path.glob("[Nn]odes*"))
    return None if is_source else published.published_name(str(source))


def open_source(source: Any, config: SourceConfig, reader: Reader, scratch: Path, classes: Any) -> Source:
    """`classes`, if given, takes the place of `source.classes`."""
    if classes is not None:
        config = config.replace(classes=load_config({"source.classes": classes}).source.classes)
    name = benchmark_name(source, config)
    if not name and isinstance(source, str | os.PathLike | Folder):
        return _open_location(Folder(source), config, reader, scratch)
    listed = read_classes(Folder(config.folder) if config.folder else None, config, reader) if config.classes else None
    if name:
        own_folder = str(source) if (Path(source) / "mapping").is_dir() else None
        opened = published.read_published(name, config.replace(folder=own_folder or config.folder), reader)
    elif hasattr(source, "edge_index") and hasattr(source, "to_dict"):
        opened = read_data(source.to_dict(), "the Data", listed)
    elif hasattr(source, "adjacency"):
        opened = read_networkx(source, config)
    else:
        opened = read_tables(source, config)
    return _with_memberships(replace(opened, classes=listed or opened.classes), config)


def _with_memberships(opened: Source, config: SourceConfig) -> Source:
    """For a source that is no folder of tables, `source.memberships` is a file's address."""
    if config.memberships in (None, "-"):
        return opened
    folder, name = Folder.of_file(str(config.memberships))
    if not folder.exists(name):
        raise InputError(f"source.memberships={config.memberships} is not there. Give the table's path.")
    return replace(opened, memberships=partial(membership_tables, folder, [name], config))


def _open_location(place: Folder, config: SourceConfig, reader: Reader, scratch: Path) -> Source:
    if place.is_folder():
        return read_folder(place, config, reader)
    if not place.exists():
        raise InputError(
            f"{place} is not there. Give a folder with nodes.* and edges.*, a table of nodes, a PyG .pt file, "
            f"or one of: {', '.join(published.NAMES)}."
        )
    folder, name = Folder.of_file(place)
    if name.endswith((".pt", ".pth")):
        listed = read_classes(folder, config, reader) if config.classes else None
        return _with_memberships(read_data(load_fields(folder.fetch(name), str(place)), str(place), listed), config)
    if name.endswith((".zip", ".tar.gz", ".tgz", ".tar")) and not name.endswith(_ZIPPED_TABLES):
        return read_folder(Folder(unpack(folder.fetch(name), scratch / "unpacked")), config, reader)
    return read_folder(folder, config.replace(nodes=name), reader, is_source=False)


def read_tables(nodes: Any, config: SourceConfig) -> Source:
    wanted = node_columns(config)
    if hasattr(nodes, "reset_index") and not Wanted(("id",), (), wanted.named).fit(list(map(str, nodes.columns))):
        nodes = nodes.rename_axis(config.id or "id").reset_index()  # A data frame's ids may be its index.
    return Source([_rows(nodes, "source", "the nodes", wanted)], lambda _: [], None)


def read_edges(edges: Any, config: SourceConfig) -> Callable[[NodeIds], list[Table]]:
    """A table, or a sequence of pairs."""
    if isinstance(edges, list | tuple | np.ndarray):
        pairs = edges.tolist() if isinstance(edges, np.ndarray) else edges
        if any(not isinstance(pair, list | tuple) or len(pair) != 2 for pair in pairs):
            raise InputError("`edges` must be a table, or one pair of ids for each edge.")
        edges = {"src": [pair[0] for pair in pairs], "dst": [pair[1] for pair in pairs]}
        config = SourceConfig()
    table = _rows(edges, "edges", "the edges", edge_columns(config))
    return lambda _: [table]


def read_memberships(memberships: Any, config: SourceConfig) -> Callable[[NodeIds], list[Table]]:
    return lambda ids: [_rows(memberships, "memberships", "the memberships", membership_columns(config, ids))]


def read_networkx(network: Any, config: SourceConfig) -> Source:
    """The attributes of a node or an edge are its columns, and a node's key is its id."""
    nodes = _attribute_columns(network.nodes(data=True)) | {"id": list(network)}
    ends = {name: [edge[at] for edge in network.edges()] for at, name in enumerate(("src", "dst"))}
    edges = read_edges(_attribute_columns(network.edges(data=True)) | ends, config.replace(src="src", dst="dst"))
    return Source(read_tables(nodes, config.replace(id="id")).nodes, edges, None)


def _attribute_columns(items: Any) -> dict[str, list[Any]]:
    """Each item ends with a dict of its attributes."""
    names = dict.fromkeys(name for *_, attributes in items for name in attributes)
    return {str(name): [attributes.get(name) for *_, attributes in items] for name in names}


def _rows(data: Any, argument: str, name: str, wanted: Wanted) -> Table:
    if hasattr(type(data), "iter_batches"):
        return Blocks(data, name, wanted)
    return rows_in_memory(_table(data, argument), name, wanted)


def _table(data: Any, argument: str) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    if hasattr(data, "items"):
        return pa.table({str(name): _column(values) for name, values in data.items()})
    try:
        return pa.table(data)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"`{argument}` cannot be a {type(data).__name__}. Give a path, a pandas or Arrow table, "
            "a Ray Dataset, a networkx graph or a PyG Data."
        ) from error


def _column(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):  # Mixed types, or integers beyond 64 bits.
        cells = (value.tolist() if hasattr(value, "tolist") else value for value in values)
        return column_of([None if cell != cell else cell for cell in cells])
