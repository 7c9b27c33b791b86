"""The kinds of shard: of the graph, of its index, and the embedder for queries."""

import numpy as np
import ray

from graphreact_ray.config.schema import IndexConfig
from graphreact_ray.execution.actor_shards import ActorShards, ShardSpec
from graphreact_ray.execution.placement import LASTING, Hosts
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.shard import GraphShard, shard_bytes
from graphreact_ray.retrieval.embedder import Embedder
from graphreact_ray.runtime import cluster

_EMBEDDER_BYTES = 10**9


class IndexShardActor:
    """Imports FAISS in the actor alone: on macOS its OpenMP runtime clashes with torch's."""

    def __init__(self, store: VectorStore, shard: int, config: IndexConfig, threads: int) -> None:
        from graphreact_ray.retrieval.index_shard import IndexShard

        self._shard = IndexShard(store, shard, config, threads, gpu=bool(ray.get_gpu_ids()))

    def load(self) -> int:
        return self._shard.load()

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        return self._shard.search(queries, k)


def start_graph_shards(graph: Graph, hosts: Hosts = LASTING) -> ActorShards:
    specs = graph.folder.map(
        lambda shard: ShardSpec((graph, shard), shard_bytes(graph, shard)), range(graph.manifest.shards)
    )
    return ActorShards(GraphShard, "graph-shard", list(specs), hosts)


def start_index_shards(store: VectorStore, config: IndexConfig, hosts: Hosts = LASTING) -> ActorShards:
    count = store.manifest.index_shards
    threads = cluster.threads_for(count)
    specs = store.folder.map(
        lambda shard: ShardSpec((store, shard, config, threads), store.folder.size(store.index_name(shard))),
        range(count),
    )
    return ActorShards(IndexShardActor, "index-shard", list(specs), hosts, uses_gpu=True)


def start_embedder(graph: Graph, hosts: Hosts = LASTING) -> ActorShards:
    """One actor that embeds texts as the graph's were. It loads its model when first called."""
    arguments = (graph.manifest.embedding, 1, "cpu")
    return ActorShards(Embedder, "embedder", [ShardSpec(arguments, _EMBEDDER_BYTES)], hosts)
