"""One FAISS shard, which answers with node numbers in the whole graph."""

from functools import cached_property
from typing import Any

import faiss
import numpy as np

from graphreact_ray.config.schema import IndexConfig
from graphreact_ray.errors import InputError, logger
from graphreact_ray.graph.format import NO_NODE, VectorStore, even_bounds
from graphreact_ray.retrieval.merge import top_k

_GPU_MAX_K = 2048
_GPU_SCRATCH_BYTES = 128 * 2**20  # By default each process takes 1.5 GB of a card that is mostly an engine's.
_ROUNDING = 1e-5  # More than float32 rounding can move a cosine.
_SPARE = 4


class IndexShard:
    def __init__(
        self, store: VectorStore, shard: int, config: IndexConfig, threads: int = 1, gpu: bool = False
    ) -> None:
        """With `gpu`, it searches on the first GPU that this process sees, if its FAISS can."""
        self._gpu = gpu
        self._store = store
        self._shard = shard
        self._config = config
        self._threads = threads
        self._start = int(even_bounds(store.manifest.nodes, store.manifest.index_shards)[shard])
        self._exact = store.manifest.index_kind == "exact"

    @cached_property
    def _index(self) -> Any:
        faiss.omp_set_num_threads(self._threads)
        name = VectorStore.index_name(self._shard)
        try:
            index: Any = faiss.read_index(str(self._store.folder.fetch(name)))
        except RuntimeError as error:
            raise InputError(
                f"{self._store.folder}/{name} is damaged. Prepare the graph again in a new folder."
            ) from error
        if not self._exact:
            index.nprobe = min(self._config.probes, _GPU_MAX_K)
        return index

    @cached_property
    def _fastest(self) -> Any:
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
