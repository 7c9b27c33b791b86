"""Building the FAISS shards of a vector space, as Ray tasks."""

import os
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from graphreact_ray.config.schema import IndexConfig
from graphreact_ray.graph.format import VectorStore, even_bounds, unit_rows
from graphreact_ray.runtime import tasks

_EXACT_UP_TO = 50_000
_SAMPLES_A_LIST = 40
_BLOCK = 65_536


def plan_index(nodes: int, config: IndexConfig) -> tuple[Literal["exact", "ivf"], int]:
    """The kind of index, and its number of inverted lists."""
    if config.kind == "exact" or (config.kind == "auto" and nodes <= _EXACT_UP_TO):
        return "exact", 0
    return "ivf", min(nodes, config.lists or max(1, min(round(2 * nodes**0.5), nodes // _SAMPLES_A_LIST)))


def build_index(store: VectorStore) -> None:
    """Train one empty index, then fill a copy of it for each shard.

    Each task gets a process of its own: on macOS, FAISS's OpenMP runtime clashes with torch's.
    """
    trained = None
    if store.manifest.index_kind == "ivf":
        (trained,) = tasks.map_tasks(train_index, [(store,)], max_calls=1)
    shards = range(store.manifest.index_shards)
    list(tasks.map_tasks(build_shard, ((store, shard, trained) for shard in shards), max_calls=1))


def train_index(store: VectorStore) -> np.ndarray:
    """An empty IVF index, serialised. It stores a byte for each number: a search is as slow as the memory it reads."""
    faiss = _start_faiss()
    nodes = store.manifest.nodes
    lists = store.manifest.index_lists
    chosen = np.zeros(nodes, dtype=bool)
    chosen[np.random.default_rng(0).permutation(nodes)[: lists * _SAMPLES_A_LIST]] = True
    sample = unit_rows(np.concatenate([rows[chosen[at : at + len(rows)]] for at, rows in _blocks(store, 0, nodes)]))
    index = faiss.index_factory(sample.shape[1], f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
    index.cp.min_points_per_centroid = 1
    index.train(sample)
    return np.asarray(faiss.serialize_index(index))


def build_shard(store: VectorStore, shard: int, trained: np.ndarray | None) -> None:
    faiss = _start_faiss()
    start, end = even_bounds(store.manifest.nodes, store.manifest.index_shards)[shard : shard + 2]
    if trained is None:
        width = next(_blocks(store, min(start, store.manifest.nodes - 1), store.manifest.nodes))[1].shape[1]
        index = faiss.IndexFlatIP(width)
        for _, rows in _blocks(store, start, end):
            index.add(unit_rows(rows))
    else:
        index = faiss.deserialize_index(trained)
        for at, rows in _blocks(store, start, end):
            index.add_with_ids(unit_rows(rows), np.arange(at, at + len(rows)))
    with store.folder.writing(VectorStore.index_name(shard), cached=True) as path, path.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))  # Through Python, a full disk is an OSError.


def _start_faiss() -> Any:
    import faiss

    faiss.omp_set_num_threads(min(8, os.cpu_count() or 1))
    return faiss


def _blocks(store: VectorStore, start: int, end: int) -> Iterator[tuple[int, np.ndarray]]:
    """The vectors of a range of nodes in blocks, each with its first node. Other shards are not fetched."""
    bounds = even_bounds(store.manifest.nodes, store.manifest.shards)
    for shard in range(store.manifest.shards):
        first = max(start, bounds[shard])
        last = min(end, bounds[shard + 1])
        for at in range(first, last, _BLOCK):
            yield at, store.vectors(shard)[at - bounds[shard] : min(at + _BLOCK, last) - bounds[shard]]
