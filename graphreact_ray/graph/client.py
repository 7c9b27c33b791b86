"""The whole graph, seen through its shards. Each method makes one call to a shard for a whole batch."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from graphreact_ray.graph.format import NO_NODE, Graph, VectorStore
from graphreact_ray.graph.shard import GraphShard


class Shards(Protocol):
    """Numbered objects whose methods can be awaited, in this process or in actors."""

    def __len__(self) -> int: ...

    async def call(self, shard: int, method: str, nodes: Any, /, *arguments: Any) -> Any: ...


class LocalShards:
    def __init__(self, shards: Sequence[object]) -> None:
        self._shards = shards

    def __len__(self) -> int:
        return len(self._shards)

    async def call(self, shard: int, method: str, *arguments: Any) -> Any:
        return getattr(self._shards[shard], method)(*arguments)


class GraphClient:
    def __init__(self, graph: Graph, shards: Shards | None = None) -> None:
        """Without `shards`, the files are mapped into this process."""
        self.graph = graph
        self._bounds = graph.bounds
        self._shards = shards or LocalShards([GraphShard(graph, i) for i in range(graph.manifest.shards)])

    async def records(self, nodes: Sequence[int] | np.ndarray, chars: int) -> np.ndarray:
        return await self.gather("records", nodes, chars)

    async def vectors(self, nodes: Sequence[int] | np.ndarray, store: VectorStore) -> np.ndarray:
        return await self.gather("vectors", nodes, store)

    async def breadth_first(self, targets: Sequence[int], count: int) -> list[list[int]]:
        """For each target, the first `count` other nodes of a search that takes neighbours in ascending order.

        A search knows at most `count` nodes until it ends, so `count` neighbours of any node are
        enough to end it. A hub therefore costs no more than any other node.
        """
        seen = [{target: None} for target in targets]
        frontiers = {search: [target] for search, target in enumerate(targets)} if count else {}
        while frontiers:
            level = [node for frontier in frontiers.values() for node in frontier]
            rows = iter((await self.gather("neighbours", level, count)).tolist())
            expanded = frontiers
            frontiers = {}
            for search, frontier in expanded.items():
                known = seen[search]
                before = len(seen[search])
                for _ in frontier:
                    known.update(dict.fromkeys(next(rows)))
                known.pop(NO_NODE, None)
                if before < len(known) <= count:
                    frontiers[search] = list(known)[before:]
        return [list(known)[1 : count + 1] for known in seen]

    async def gather(self, method: str, nodes: Sequence[int] | np.ndarray, *arguments: Any) -> np.ndarray:
        """Call a shard method that returns a row for each node, and put the rows in the order asked."""
        nodes = np.asarray(nodes, dtype=np.int64)
        owners = np.searchsorted(self._bounds, nodes, side="right") - 1
        shards = np.unique(owners).tolist() or [0]
        pieces = await asyncio.gather(*(self._shards.call(s, method, nodes[owners == s], *arguments) for s in shards))
        by_shard = np.concatenate(pieces)
        rows = np.empty_like(by_shard)
        rows[np.argsort(owners, kind="stable")] = by_shard
        return rows
