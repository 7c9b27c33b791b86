"""The FAISS index: building its shards, searching one, and merging what all of them find.

A search does not depend on shards or batches. Ties go to the lower node number, and exact search recomputes cosines in
float64, because FAISS rounds differently for different batch sizes. Among more than 2,048 equal vectors in one shard,
FAISS chooses which come back.
"""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np

from graphreact_ray.config.schema import IndexConfig
from graphreact_ray.errors import InputError, logger
from graphreact_ray.graph.format import VectorStore, unit_rows
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.keys import mixed
from graphreact_ray.graph.reader import Shards
from graphreact_ray.runtime import tasks
from graphreact_ray.storage import Folder

_EXACT_UP_TO = 50_000
_SAMPLES_A_LIST = 40
_BLOCK = 65_536
_GPU_MAX_K = 2048
_GPU_SCRATCH_BYTES = 128 * 2**20  # By default each process takes 1.5 GB of a card that is mostly an engine's.
_ROUNDING = 1e-5  # More than float32 rounding can move a cosine.
_SPARE = 4
_SCORES_AT_ONCE = 2**23
# On macOS the OpenMP runtimes of FAISS and torch clash, so no process may meet both.
_OWN_PROCESS: dict[str, Any] = {"max_calls": 1} if sys.platform == "darwin" else {}


def plan_index(nodes: int, config: IndexConfig) -> tuple[Literal["exact", "ivf"], int]:
    """The kind of index, and its number of inverted lists."""
    if config.kind == "exact" or (config.kind == "auto" and nodes <= _EXACT_UP_TO):
        return "exact", 0
    return "ivf", min(nodes, config.lists or max(1, min(round(2 * nodes**0.5), nodes // _SAMPLES_A_LIST)))


def build_index(store: VectorStore) -> None:
    """Train one empty IVF index, then fill a copy of it for each shard. Files that are there already are kept.

    An exact index has no files: it is the vectors themselves.
    """
    manifest = store.manifest
    missing = missing_shards(store)
    if missing and not store.folder.exists(store.trained_name):
        samples = store.folder / f".samples-{store.trained_name}"
        list(tasks.map_tasks(write_sample, ((store, shard, samples) for shard in range(manifest.shards))))
        list(tasks.map_tasks(train_index, [(store, samples)], **_OWN_PROCESS))
        store.folder.delete(f".samples-{store.trained_name}")
    list(tasks.map_tasks(build_shard, ((store, shard) for shard in missing), **_OWN_PROCESS) if missing else ())


def missing_shards(store: VectorStore) -> list[int]:
    shards = range(store.manifest.index_shards if store.manifest.index_kind == "ivf" else 0)
    return [shard for shard in shards if not store.folder.exists(store.index_name(shard))]


def index_bytes(store: VectorStore, shard: int) -> int:
    if store.manifest.index_kind == "ivf":
        return store.folder.size(store.index_name(shard))
    return 4 * store.manifest.width * int(np.diff(store.manifest.index_bounds)[shard])


def write_sample(store: VectorStore, shard: int, out: Folder) -> None:
    """Which nodes are drawn depends on their numbers alone."""
    manifest = store.manifest
    share = manifest.index_lists * _SAMPLES_A_LIST / manifest.nodes
    blocks = _blocks(store, *manifest.bounds[shard : shard + 2])
    drawn = [rows[mixed(np.arange(at, at + len(rows))) / 2**64 <= share] for at, rows in blocks]
    out.write_array(f"{shard}.npy", unit_rows(np.concatenate([store.vectors(shard)[:0], *drawn])))


def train_index(store: VectorStore, samples: Folder) -> None:
    """The index stores a byte for each number: a search is as slow as the memory it reads."""
    faiss = _start_faiss()
    sample = np.concatenate([samples.load_array(f"{shard}.npy") for shard in range(store.manifest.shards)])
    index = faiss.index_factory(sample.shape[1], f"IVF{store.manifest.index_lists},SQ8", faiss.METRIC_INNER_PRODUCT)
    index.cp.min_points_per_centroid = 1
    index.train(sample)
    store.folder.write_array(store.trained_name, faiss.serialize_index(index))


def build_shard(store: VectorStore, shard: int) -> None:
    faiss = _start_faiss()
    index = faiss.deserialize_index(store.folder.load_array(store.trained_name))
    for at, rows in _blocks(store, *store.manifest.index_bounds[shard : shard + 2]):
        index.add_with_ids(unit_rows(rows), np.arange(at, at + len(rows)))
    with store.folder.writing(store.index_name(shard), cached=True) as path, path.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))  # Through Python, a full disk is an OSError.


def _start_faiss(threads: int = min(8, os.cpu_count() or 1)) -> Any:
    """The driver never imports it, since it may hold torch."""
    import faiss

    faiss.omp_set_num_threads(threads)
    return faiss


def _blocks(store: VectorStore, start: int, end: int) -> Iterator[tuple[int, np.ndarray]]:
    """The vectors of a range of nodes in blocks, each with its first node. Other shards are not fetched."""
    bounds = store.manifest.bounds
    for shard in range(store.manifest.shards):
        first = max(start, bounds[shard])
        last = min(end, bounds[shard + 1])
        for at in range(first, last, _BLOCK):
            yield at, store.vectors(shard)[at - bounds[shard] : min(at + _BLOCK, last) - bounds[shard]]


class IndexShard:
    def __init__(
        self, store: VectorStore, shard: int, config: IndexConfig, threads: int = 1, gpus: Callable[[], Any] = list
    ) -> None:
        """`gpus` lists those of this process. It searches on the first, if its FAISS can."""
        self._gpu = bool(gpus())
        self._store = store
        self._shard = shard
        self._config = config
        self._threads = threads
        self._start, self._end = store.manifest.index_bounds[shard : shard + 2].tolist()
        self._exact = store.manifest.index_kind == "exact"

    @cached_property
    def _index(self) -> Any:
        faiss = _start_faiss(self._threads)
        if self._exact:
            index: Any = faiss.IndexFlatIP(self._store.width())
            for _, rows in _blocks(self._store, self._start, self._end):
                index.add(unit_rows(rows))
            return index
        name = self._store.index_name(self._shard)
        try:
            index = faiss.read_index(str(self._store.folder.fetch(name)))
        except RuntimeError as error:
            raise InputError(f"{self._store.folder}/{name} is damaged. Prepare the graph anew.") from error
        index.nprobe = min(self._config.probes, _GPU_MAX_K)
        return index

    @cached_property
    def _fastest(self) -> Any:
        faiss = _start_faiss(self._threads)
        if self._gpu and faiss.get_num_gpus() and self._index.ntotal:
            try:
                resources = faiss.StandardGpuResources()
                resources.setTempMemory(_GPU_SCRATCH_BYTES)
                return faiss.index_cpu_to_gpu(resources, 0, self._index)
            except RuntimeError as error:
                logger.warning("Index shard %d stays on the CPU: %s", self._shard, error)
        return self._index

    @property
    def is_on_gpu(self) -> bool:
        return self._fastest is not self._index

    def load(self) -> int:
        """Open the index now, and return the number of nodes."""
        return int(self._fastest.ntotal)

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Cosines and nodes, best first, ties to the lower number, padded with `NO_NODE`."""
        scores = np.full((len(queries), k), -np.inf)
        nodes = np.full((len(queries), k), NO_NODE)
        size = self._index.ntotal
        unsure = np.arange(len(queries) if size and k else 0)
        fetch = k + _SPARE
        while len(unsure):  # FAISS breaks ties as it likes, so fetch more until the tie at rank k is all in view.
            found, which = self._candidates(np.ascontiguousarray(queries[unsure]), min(fetch, size))
            scores[unsure], nodes[unsure] = top_k(found, which, k)
            if fetch >= min(size, _GPU_MAX_K):
                break
            tied = (which[:, -1] != NO_NODE) & (found[:, -1] > scores[unsure, -1] - _ROUNDING)
            unsure = unsure[tied]
            fetch = min(fetch * 8, _GPU_MAX_K)
        return scores, nodes

    def _candidates(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        scores, found = (self._fastest if k <= _GPU_MAX_K else self._index).search(queries, k)
        if not self._exact:
            return scores, found
        # A flat index rounds differently for different batch sizes. Recomputing keeps batches out of the result.
        pairs = zip(queries.astype(np.float64), found, strict=True)
        return np.array([(self._index.reconstruct_batch(rows) * q).sum(1) for q, rows in pairs]), found + self._start


class InMemoryIndex(IndexShard):
    """An exact search of a small graph, for the driver. That may hold torch, and so cannot import FAISS."""

    def __init__(self, store: VectorStore, config: IndexConfig) -> None:
        super().__init__(store, 0, config)
        self._start, self._end, self._exact = 0, store.manifest.nodes, True

    @cached_property
    def _index(self) -> Any:
        return _FlatIndex(np.concatenate([unit_rows(rows) for _, rows in _blocks(self._store, 0, self._end)]))

    @cached_property
    def _fastest(self) -> Any:
        return self._index


class _FlatIndex:
    """What a shard uses of FAISS's flat index."""

    def __init__(self, vectors: np.ndarray) -> None:
        self._vectors = vectors
        self.ntotal = len(vectors)

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        blocks = np.array_split(queries, 1 + len(queries) * self.ntotal // _SCORES_AT_ONCE)
        scores, nodes = zip(*(self._best(block @ self._vectors.T, k) for block in blocks), strict=True)
        return np.concatenate(scores), np.concatenate(nodes)

    @staticmethod
    def _best(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        nodes = np.argpartition(-scores, k - 1, axis=1)[:, :k]
        return top_k(np.take_along_axis(scores, nodes, 1), nodes, k)

    def reconstruct_batch(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._vectors[rows])


def top_k(scores: np.ndarray, nodes: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The `k` best of each row, ties to the lower node number, padded with `NO_NODE`."""
    scores = np.where(nodes == NO_NODE, -np.inf, scores)
    missing = k - nodes.shape[1]
    if missing > 0:
        scores = np.pad(scores, ((0, 0), (0, missing)), constant_values=-np.inf)
        nodes = np.pad(nodes, ((0, 0), (0, missing)), constant_values=NO_NODE)
    order = np.lexsort((nodes, -scores), axis=1)[:, :k]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(nodes, order, 1)


async def nearest_nodes(shards: Shards, queries: np.ndarray, k: int, exclude: np.ndarray) -> list[list[int]]:
    """The `k` nodes nearest to each query, without that query's node in `exclude`."""
    results = await asyncio.gather(*(shards.call(shard, "search", queries, k + 1) for shard in range(len(shards))))
    scores, nodes = (np.concatenate(pieces, axis=1) for pieces in zip(*results, strict=True))
    _, best = top_k(scores, np.where(nodes == exclude[:, None], NO_NODE, nodes), k)
    return [[node for node in row if node != NO_NODE] for row in best.tolist()]
