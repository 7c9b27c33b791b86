"""Building the FAISS shards of a vector space, as Ray tasks."""

import os
from collections.abc import Iterator
from importlib import metadata
from typing import Any, Literal

import numpy as np
import ray

from graphreact_ray.config.schema import Config, IndexConfig
from graphreact_ray.graph.format import VectorStore, even_bounds
from graphreact_ray.graph.vectors import unit_rows
from graphreact_ray.runtime import cluster, tasks

_EXACT_UP_TO = 50_000
_SAMPLES_A_LIST = 40
_BLOCK = 65_536


def plan_index(nodes: int, config: IndexConfig) -> tuple[Literal["exact", "ivf"], int]:
    """The kind of index, and its number of inverted lists."""
    if config.kind == "exact" or (config.kind == "auto" and nodes <= _EXACT_UP_TO):
        return "exact", 0
    return "ivf", min(nodes, config.lists or max(1, min(round(2 * nodes**0.5), nodes // _SAMPLES_A_LIST)))


def build_index(store: VectorStore, config: Config) -> None:
    """Train one quantiser, then fill a copy of it for each shard."""
    gpu = config.index.device == "auto" and cluster.gpus() > 0 and any(metadata.distributions(name="faiss-gpu"))
    options = {"num_cpus": min(8, cluster.largest_node_cpus()), "num_gpus": int(gpu)}
    centroids = None
    if store.manifest.index_kind == "ivf":
        centroids = ray.remote(train_quantiser).options(**options).remote(store, config.index)
    build = ray.remote(build_shard).options(**options)
    tasks.get([build.remote(store, shard, centroids, config.index) for shard in range(store.manifest.index_shards)])


def train_quantiser(store: VectorStore, config: IndexConfig) -> np.ndarray:
    faiss, gpu = _start_faiss(config)
    nodes = store.manifest.nodes
    lists = store.manifest.index_lists
    chosen = np.zeros(nodes, dtype=bool)
    chosen[np.random.default_rng(0).permutation(nodes)[: lists * _SAMPLES_A_LIST]] = True
    sample = unit_rows(np.concatenate([rows[chosen[at : at + len(rows)]] for at, rows in _blocks(store, 0, nodes)]))
    means = faiss.Kmeans(sample.shape[1], lists, niter=10, spherical=True, min_points_per_centroid=1, gpu=gpu)
    means.train(sample)
    return np.asarray(means.centroids)


def build_shard(store: VectorStore, shard: int, centroids: np.ndarray | None, config: IndexConfig) -> None:
    faiss, gpu = _start_faiss(config)
    start, end = even_bounds(store.manifest.nodes, store.manifest.index_shards)[shard : shard + 2]
    width = next(_blocks(store, min(start, store.manifest.nodes - 1), store.manifest.nodes))[1].shape[1]
    index = faiss.IndexFlatIP(width)
    if centroids is None:
        for _, rows in _blocks(store, start, end):
            index.add(unit_rows(rows))
    else:
        index.add(centroids)
        index = faiss.IndexIVFFlat(index, width, len(centroids), faiss.METRIC_INNER_PRODUCT)
        index = faiss.index_cpu_to_all_gpus(index, ngpu=1) if gpu else index
        for at, rows in _blocks(store, start, end):
            index.add_with_ids(unit_rows(rows), np.arange(at, at + len(rows)))
        index = faiss.index_gpu_to_cpu(index) if gpu else index
    with store.folder.writing(VectorStore.index_name(shard)) as path, path.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))  # Through Python, a full disk is an OSError.


def _start_faiss(config: IndexConfig) -> tuple[Any, bool]:
    """FAISS is imported inside tasks only: on macOS its OpenMP runtime clashes with torch's."""
    import faiss

    from graphreact_ray.retrieval.index_shard import has_gpu

    faiss.omp_set_num_threads(min(8, os.cpu_count() or 1))
    return faiss, has_gpu(config)


def _blocks(store: VectorStore, start: int, end: int) -> Iterator[tuple[int, np.ndarray]]:
    """The vectors of a range of nodes in blocks, each with its first node. Other shards are not fetched."""
    bounds = even_bounds(store.manifest.nodes, store.manifest.shards)
    for shard in range(store.manifest.shards):
        first = max(start, bounds[shard])
        last = min(end, bounds[shard + 1])
        for at in range(first, last, _BLOCK):
            yield at, store.vectors(shard)[at - bounds[shard] : min(at + _BLOCK, last) - bounds[shard]]
