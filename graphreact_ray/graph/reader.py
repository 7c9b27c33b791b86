"""Reading a graph's nodes in this process, while keeping little of a large graph in memory."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.shard import GraphShard

_WINDOW = 16_384  # nodes whose pages are mapped at a time


class GraphReader:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._shards = [GraphShard(graph, shard) for shard in range(graph.manifest.shards)]

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine fetches its own copies of the files."""
        return GraphReader, (self.graph,)

    def records(self, nodes: ArrayLike, chars: int) -> np.ndarray:
        return self.gather("records", nodes, chars)

    def ids(self, nodes: ArrayLike) -> np.ndarray:
        return self.gather("ids", nodes)

    def digests(self, nodes: ArrayLike) -> np.ndarray:
        return self.gather("digests", nodes)

    def vectors(self, nodes: ArrayLike, store: VectorStore | None = None) -> np.ndarray:
        """By default those of the nodes' texts."""
        return self.gather("vectors", nodes, store or self.graph.text_space)

    def gather(self, method: str, nodes: ArrayLike, *arguments: Any) -> np.ndarray:
        """Call a shard method that returns a row for each node, and put the rows in the order asked."""
        order = np.argsort(np.asarray(nodes), kind="stable")
        ascending = np.asarray(nodes, np.int64)[order]
        bounds = self.graph.bounds
        owners = np.searchsorted(bounds, ascending, side="right") - 1
        cuts = np.flatnonzero(np.diff(owners) | np.diff(ascending // _WINDOW)) + 1
        pieces = []
        for window, owner in zip(np.split(ascending, cuts), np.split(owners, cuts), strict=True):
            shard = self._shards[owner.max(initial=0)]
            pieces.append(getattr(shard, method)(window, *arguments))
            shard.unmap()
        return np.concatenate(pieces)[np.argsort(order)]
