"""Reading many nodes once, in this process, while keeping little of a large graph in memory."""

from typing import Any

import numpy as np

from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.shard import GraphShard
from graphreact_ray.runtime.event_loop import block_on

_WINDOW = 16_384  # nodes whose pages are mapped at a time


class ScannedShards:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._shards = [GraphShard(graph, shard) for shard in range(graph.manifest.shards)]

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine fetches its own copies of the files."""
        return ScannedShards, (self._graph,)

    def __len__(self) -> int:
        return len(self._shards)

    async def call(self, shard: int, method: str, nodes: np.ndarray, *arguments: Any) -> np.ndarray:
        order = np.argsort(nodes, kind="stable")
        ascending = nodes[order]
        pieces = []
        for window in np.split(ascending, np.flatnonzero(np.diff(ascending // _WINDOW)) + 1):
            pieces.append(getattr(self._shards[shard], method)(window, *arguments))
            self._shards[shard].unmap()
        return np.concatenate(pieces)[np.argsort(order, kind="stable")]


def scanning_client(graph: Graph) -> GraphClient:
    return GraphClient(graph, ScannedShards(graph))


def scattered_vectors(graph: Graph, nodes: np.ndarray, store: VectorStore) -> np.ndarray:
    return block_on(scanning_client(graph).vectors(nodes, store))
