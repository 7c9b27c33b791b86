"""Graph and index shards as Ray actors."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayTaskError

from graphreact_ray.config.schema import IndexConfig
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.shard import GraphShard
from graphreact_ray.retrieval.embedder import Embedder
from graphreact_ray.runtime import cluster, tasks


class IndexShardActor:
    """Imports FAISS in the actor alone: on macOS its OpenMP runtime clashes with torch's."""

    def __init__(self, store: VectorStore, shard: int, config: IndexConfig, threads: int) -> None:
        from graphreact_ray.retrieval.index_shard import IndexShard

        self._shard = IndexShard(store, shard, config, threads)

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
        actor = ray.remote(kind).options
        suffix = uuid.uuid4().hex[:6]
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
        tasks.get([actor.load.remote() for actor in self.actors])

    def stop(self) -> None:
        for actor in self.actors:
            ray.kill(actor)


def start_graph_shards(graph: Graph) -> ActorShards:
    return ActorShards.start(GraphShard, "graph-shard", [(graph, shard) for shard in range(graph.manifest.shards)])


def start_index_shards(store: VectorStore, config: IndexConfig) -> ActorShards:
    count = store.manifest.index_shards
    threads = cluster.threads_for(count)
    return ActorShards.start(IndexShardActor, "index-shard", [(store, i, config, threads) for i in range(count)])


def start_embedder(graph: Graph) -> ActorShards:
    """One actor that embeds texts as the graph's were. It loads its model when first called."""
    return ActorShards.start(Embedder, "embedder", [(graph.manifest.embedder, graph.manifest.embedder_tokens, 1)])
