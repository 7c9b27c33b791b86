"""Sources that are already in memory: pandas and Arrow tables, Ray Datasets and networkx graphs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.datasets.source import Source, edge_columns, node_columns
from graphreact_ray.errors import InputError
from graphreact_ray.tables.columns import Wanted
from graphreact_ray.tables.records import column_of, rows_in_memory
from graphreact_ray.tables.rows import BATCH_ROWS, Rows


def read_tables(nodes: Any, config: SourceConfig) -> Source:
    wanted = node_columns(config)
    if hasattr(nodes, "reset_index") and not Wanted(("id",), (), wanted.named).fit(list(map(str, nodes.columns))):
        nodes = nodes.rename_axis(config.id or "id").reset_index()  # A data frame's ids may be its index.
    return Source(_rows(nodes, "source", "the nodes", wanted), (), None)


def read_edges(edges: Any, config: SourceConfig) -> Iterable[Rows]:
    """A table, or a sequence of pairs."""
    if isinstance(edges, list | tuple | np.ndarray):
        pairs = edges.tolist() if isinstance(edges, np.ndarray) else edges
        if any(not isinstance(pair, list | tuple) or len(pair) != 2 for pair in pairs):
            raise InputError("`edges` must be a table, or one pair of ids for each edge.")
        edges = {"src": [pair[0] for pair in pairs], "dst": [pair[1] for pair in pairs]}
        config = SourceConfig()
    return _rows(edges, "edges", "the edges", edge_columns(config))


def read_networkx(network: Any, config: SourceConfig) -> Source:
    """A node's attributes are its columns, and its key is its id."""
    names = dict.fromkeys(name for _, attributes in network.nodes(data=True) for name in attributes)
    columns = {str(name): [value for _, value in network.nodes(data=name)] for name in names}
    nodes = read_tables(columns | {"id": list(network)}, config.replace(id="id")).nodes
    return Source(nodes, read_edges(list(network.edges()), config), None)


def _rows(data: Any, argument: str, name: str, wanted: Wanted) -> Iterator[Rows]:
    if hasattr(type(data), "iter_batches"):
        return _dataset_rows(data, name, wanted)
    return rows_in_memory(_table(data, argument), name, wanted)


def _dataset_rows(dataset: Any, name: str, wanted: Wanted) -> Iterator[Rows]:
    """A Ray Dataset is streamed, in its own order: the nodes' order is part of a graph's fingerprint."""
    options = dataset.context.execution_options
    preserved = options.preserve_order
    options.preserve_order = True
    first = 1
    try:
        for batch in dataset.iter_batches(batch_size=BATCH_ROWS, batch_format="pyarrow"):
            yield from rows_in_memory(_with_lists(batch), name, wanted, first)
            first += len(batch)
    finally:
        options.preserve_order = preserved


def _with_lists(batch: pa.Table) -> pa.Table:
    """Ray Data holds vectors as tensors, which are stored as lists."""
    columns = [column.combine_chunks() for column in batch.columns]
    return pa.table([getattr(column, "storage", column) for column in columns], batch.column_names)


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
        return column_of([None if value != value else value for value in map(_python, values)])


def _python(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
