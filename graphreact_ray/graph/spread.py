"""Reading nodes from all over a graph on a cluster."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.runtime.workers import Workers


class SpreadReader(GraphReader):
    """Each machine reads its own shards, so that this one need not fetch them all."""

    def __init__(self, graph: Graph, workers: Workers) -> None:
        super().__init__(graph)
        self._workers = workers

    def __reduce__(self) -> tuple[Any, ...]:
        return SpreadReader, (self.graph, self._workers)

    def gather(self, method: str, nodes: ArrayLike, *arguments: Any) -> np.ndarray:
        nodes = np.asarray(nodes, np.int64)
        if self._workers.machines == 1 or not len(nodes):
            return super().gather(method, nodes, *arguments)
        order = np.argsort(nodes, kind="stable")
        by_shard = np.split(nodes[order], nodes[order].searchsorted(self.graph.bounds[1:-1]))
        reader = GraphReader(self.graph)

        def read(some: np.ndarray) -> list[np.ndarray]:
            return [reader.gather(method, some, *arguments)] if len(some) else []

        found = self._workers.map(read, zip(by_shard), in_order=True)
        return np.concatenate([rows for each in found for rows in each])[np.argsort(order)]
