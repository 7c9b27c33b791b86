"""From the user's own ids to node numbers, without opening any shard."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.shard import NO_NODE

_FILE = "ids.parquet"


def write_ids(graph: Graph, ids: pa.ChunkedArray) -> None:
    graph.data.write_table(_FILE, pa.table({"id": ids}))


def read_ids(graph: Graph) -> pa.Array:
    return graph.data.read_table(_FILE)["id"].combine_chunks()


def find_nodes(graph: Graph, ids: Sequence[str | int]) -> np.ndarray:
    """Each id's node number, or `NO_NODE`. Ids are compared as text."""
    wanted = pa.array(map(str, ids), pa.large_string())
    return np.asarray(pc.index_in(wanted, read_ids(graph).cast(wanted.type)).fill_null(NO_NODE), dtype=np.int64)
