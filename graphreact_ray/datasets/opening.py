"""Choosing the reader for whatever was given to `prepare`, and reading the sources that are in memory already."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.config.loading import load_config
from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.datasets import published
from graphreact_ray.datasets.download import unpack
from graphreact_ray.datasets.plain import read_classes, read_folder
from graphreact_ray.datasets.pyg import load_fields, read_data
from graphreact_ray.datasets.source import Blocks, Source, Table, edge_columns, node_columns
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
    return replace(opened, classes=listed or opened.classes)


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
        return read_data(load_fields(folder.fetch(name), str(place)), str(place), listed)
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


def read_networkx(network: Any, config: SourceConfig) -> Source:
    """A node's attributes are its columns, and its key is its id."""
    names = dict.fromkeys(name for _, attributes in network.nodes(data=True) for name in attributes)
    columns = {str(name): [value for _, value in network.nodes(data=name)] for name in names}
    nodes = read_tables(columns | {"id": list(network)}, config.replace(id="id")).nodes
    return Source(nodes, read_edges(list(network.edges()), config), None)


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
