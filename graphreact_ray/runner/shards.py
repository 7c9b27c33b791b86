"""Graph and index shards as Ray actors, and the ports through which trajectories reach them."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayTaskError

from graphreact_ray import cluster
from graphreact_ray.config import Config, IndexConfig
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import Graph, Space
from graphreact_ray.graph.shard import GraphShard
from graphreact_ray.reasoning.ports import Node
from graphreact_ray.retrieval.merge import nearest_nodes
from graphreact_ray.runner.batching import Batcher


class IndexShardActor:
    """Imports FAISS in the actor alone: on macOS its OpenMP runtime clashes with torch's."""

    def __init__(self, space: Space, shard: int, config: IndexConfig, threads: int) -> None:
        from graphreact_ray.retrieval.index_shard import IndexShard

        self._shard = IndexShard(space, shard, config, threads)

    def load(self) -> int:
        return self._shard.load()

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        return self._shard.search(queries, k)


@dataclass(frozen=True)
class ActorShards:
    actors: list[Any]

    @classmethod
    def start(cls, kind: type, name: str, arguments: Sequence[tuple[Any, ...]]) -> "ActorShards":
        """Shards only read, so Ray may restart them and repeat their calls without limit."""
        options = {"num_cpus": 0, "label_selector": cluster.lasting_nodes(), "scheduling_strategy": "SPREAD"}
        actor, suffix = ray.remote(kind).options, uuid.uuid4().hex[:6]
        options |= cluster.restartable(-1)
        return cls([actor(name=f"{name}-{i}-{suffix}", **options).remote(*given) for i, given in enumerate(arguments)])

    def __len__(self) -> int:
        return len(self.actors)

    async def call(self, shard: int, method: str, *arguments: Any) -> Any:
        try:
            return await getattr(self.actors[shard], method).remote(*arguments)
        except RayTaskError as error:
            raise error.cause from None

    def load(self) -> None:
        cluster.get([actor.load.remote() for actor in self.actors])

    def stop(self) -> None:
        for actor in self.actors:
            ray.kill(actor)


def start_graph_shards(graph: Graph) -> ActorShards:
    return ActorShards.start(GraphShard, "graph-shard", [(graph, shard) for shard in range(graph.manifest.shards)])


def start_index_shards(space: Space, config: IndexConfig) -> ActorShards:
    count = space.manifest.index_shards
    threads = cluster.threads_for(count)
    return ActorShards.start(IndexShardActor, "index-shard", [(space, i, config, threads) for i in range(count)])


@dataclass(frozen=True)
class ServedGraph:
    graph: Graph
    space: Space  # the one that the index shards search
    graph_shards: ActorShards
    index_shards: ActorShards


class ShardPorts:
    """The graph port and the index port. Each batches its calls across all the trajectories of a worker."""

    def __init__(self, served: ServedGraph, config: Config) -> None:
        self._served, self._limits = served, config.prompts
        self._client = GraphClient(served.graph, served.graph_shards)
        self._near = Batcher(self._breadth_first_batch)
        self._similar = Batcher(self._similar_batch)

    async def targets(self, nodes: np.ndarray) -> list[Node]:
        return await self._nodes(nodes.tolist(), self._limits.node_chars)

    async def breadth_first(self, node: Node, count: int) -> list[Node]:
        return (await self._near((node.index, count)))[:count]

    async def similar(self, node: Node, count: int) -> list[Node]:
        return (await self._similar((node.index, count)))[:count]

    async def _breadth_first_batch(self, asks: list[tuple[int, int]]) -> list[list[Node]]:
        nodes, counts = zip(*asks, strict=True)
        return await self._with_text(await self._client.breadth_first(nodes, max(counts)))

    async def _similar_batch(self, asks: list[tuple[int, int]]) -> list[list[Node]]:
        nodes, counts = zip(*asks, strict=True)
        queries = await self._client.vectors(nodes, self._served.space)
        return await self._with_text(
            await nearest_nodes(self._served.index_shards, queries, max(counts), np.array(nodes))
        )

    async def _with_text(self, found: list[list[int]]) -> list[list[Node]]:
        nodes = iter(await self._nodes([node for row in found for node in row], self._limits.retrieved_chars))
        return [[next(nodes) for _ in row] for row in found]

    async def _nodes(self, nodes: list[int], chars: int) -> list[Node]:
        records = await self._client.records(nodes, chars)
        return [Node(node, *record) for node, record in zip(nodes, records.tolist(), strict=True)]
