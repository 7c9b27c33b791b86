"""Mixing each node's vector with those around it: personalised PageRank.

Columns do not affect each other. So the vectors are cut into slabs of a few columns, each slab goes through every hop
on one machine, and the slabs are joined again. Nothing travels between machines from one hop to the next.

A hop is as slow as the memory that it reads, so a large graph's slabs are in half precision, and so is the result. That
moves a vector by less than a thousandth. A slab is held in memory, or in mapped files if it is too large for that.
"""

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphreact_ray.errors import StorageError
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.reader import GraphShard
from graphreact_ray.runtime.console import Progress
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.storage import Folder, fingerprint

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK = 16_384
_FULL_PRECISION_BYTES = 1280 * 10**6
_SLAB_BYTES = 320 * 10**6  # A task holds three times this.
_CACHE_LINE = 32  # in columns of half precision
_HEADROOM = 64  # Numbers are divided by it, so that a hub's sum fits in half precision.
_MOST_THREADS = 16  # More would only wait for memory.


class _Rows(NamedTuple):
    """Consecutive nodes, and their edges in CSR form."""

    first: int
    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray | None
    totals: np.ndarray  # of each node's weights


def smooth(graph: Graph, weight: float, hops: int, out: VectorStore, scratch: Folder, workers: Workers) -> None:
    """It resumes from the slabs that are in `scratch`, and then deletes that."""
    nodes, width = graph.manifest.nodes, graph.manifest.width
    kind = np.dtype(np.float16 if 4 * nodes * width > _FULL_PRECISION_BYTES else np.float32)
    step = _CACHE_LINE * max(1, _SLAB_BYTES // (kind.itemsize * _CACHE_LINE * nodes))
    count = min(width, math.ceil(width / step / workers.machines) * workers.machines)
    folder = scratch / fingerprint(graph.manifest.data, graph.bounds.tolist(), weight, hops, count)
    slabs = _Slabs(graph, folder, np.linspace(0, width, count + 1).astype(int).tolist(), kind)
    shards = range(graph.manifest.shards)
    missing = [shard for shard in shards if not out.folder.exists(out.vectors_name(shard))]
    done = set(slabs.folder.names())
    waiting = [slab for slab in range(count) if any(f"smoothed-{slab}-{shard}" not in done for shard in missing)]
    steps: list[tuple[Callable[..., None], list[tuple[Any, ...]]]] = [
        (slabs.cut, [(shard, waiting) for shard in shards if waiting]),
        (slabs.propagate, [(slab, weight, hops) for slab in waiting]),
        (slabs.join, [(shard, out) for shard in missing]),
    ]
    with Progress("Smoothing", sum(len(calls) for _, calls in steps), unit="parts") as progress:
        for function, calls in steps:
            for _ in workers.map(function, calls):
                progress.update(progress.done + 1)
    parent, name = Folder.of_file(scratch)
    parent.delete(name)


@dataclass(frozen=True)
class _Slabs:
    graph: Graph
    folder: Folder  # a file for each slab and shard
    cuts: list[int]  # between columns
    kind: np.dtype

    def cut(self, shard: int, slabs: list[int]) -> None:
        import torch  # It converts to half precision ten times as fast as NumPy.

        for slab in slabs:
            with self.folder.writing(f"own-{slab}-{shard}") as path, path.open("wb") as file:
                for block in self.graph.text_space.blocks(shard, _BLOCK):
                    columns = torch.from_numpy(block[:, self.cuts[slab] : self.cuts[slab + 1]] / _HEADROOM)
                    file.write(columns.to(getattr(torch, self.kind.name)).numpy().tobytes())

    def propagate(self, slab: int, weight: float, hops: int) -> None:
        import torch

        bounds = self.graph.bounds
        shards = range(self.graph.manifest.shards)
        own, *buffers = (torch.from_numpy(self._scratch(slab)) for _ in range(3))
        for shard in shards:
            with self.folder.reading(f"own-{slab}-{shard}") as file:
                file.readinto(own[bounds[shard] : bounds[shard + 1]].numpy().reshape(-1).view(np.uint8))
        rows = [block for blocks in self.folder.map(partial(_rows_of, self.graph), shards) for block in blocks]
        before = own
        with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as threads:
            for hop in range(hops):
                after = buffers[hop % 2]
                list(threads.map(partial(_hop, own, before, after, weight), rows))
                before = after
        for shard in shards:
            with self.folder.writing(f"smoothed-{slab}-{shard}") as path, path.open("wb") as file:
                file.write(before[bounds[shard] : bounds[shard + 1]].numpy().data)

    def join(self, shard: int, out: VectorStore) -> None:
        out.write_vectors(shard, self.cuts[-1], self._joined(shard), self.kind)

    def _joined(self, shard: int) -> Iterator[np.ndarray]:
        import torch

        size = int(np.diff(self.graph.bounds)[shard])
        widths = np.diff(self.cuts).tolist()

        def read(start: int, slab: int) -> np.ndarray:
            rows = np.empty((min(4 * _BLOCK, size - start), widths[slab]), self.kind)
            with self.folder.reading(f"smoothed-{slab}-{shard}") as file:
                file.seek(start * rows.strides[0])
                file.readinto(rows.reshape(-1).view(np.uint8))
            return rows

        for start in range(0, size, 4 * _BLOCK):
            rows = np.hstack(list(self.folder.map(partial(read, start), range(len(widths)))))
            yield torch.from_numpy(rows).mul_(_HEADROOM).numpy()

    def _scratch(self, slab: int) -> np.ndarray:
        """A file has no name, so a kill leaves nothing behind. It is filled first, so a full disk is an error."""
        shape = (self.graph.manifest.nodes, self.cuts[slab + 1] - self.cuts[slab])
        size = math.prod(shape) * self.kind.itemsize
        if size <= _SLAB_BYTES:
            return np.empty(shape, self.kind)
        zeros = memoryview(bytes(min(size, 2**24)))
        try:
            with tempfile.TemporaryFile() as file:
                for start in range(0, size, len(zeros)):
                    file.write(zeros[: size - start])
                return np.asarray(np.memmap(file, self.kind, "r+", shape=shape))
        except OSError as error:
            raise StorageError(
                f"Cannot smooth the vectors in {tempfile.gettempdir()}: {error.strerror}. "
                f"Free {3 * size / 1e9:.1f} GB there for each core, or set TMPDIR."
            ) from error


def _rows_of(graph: Graph, shard: int) -> list[_Rows]:
    own = GraphShard(graph, shard)
    (indptr, indices), weights = own.csr, own.weights
    blocks = []
    for start in range(0, len(indptr) - 1, _BLOCK):
        offsets = indptr[start : start + _BLOCK + 1]
        sums = offsets
        if weights is not None:
            sums = np.append(0, weights[offsets[0] : offsets[-1]].cumsum(dtype=float))[offsets - offsets[0]]
        totals = np.diff(sums).astype(np.float32)
        blocks.append(_Rows(int(graph.bounds[shard]) + start, offsets, indices, weights, totals))
    return blocks


def _hop(own: "Tensor", before: "Tensor", after: "Tensor", weight: float, rows: _Rows) -> None:
    """`embedding_bag` prefetches the rows that it sums, and is three times as fast as SciPy's sparse product."""
    import torch

    nodes = slice(rows.first, rows.first + len(rows.indptr) - 1)
    offsets = torch.from_numpy((rows.indptr - rows.indptr[0]).astype(np.int32))
    links = slice(rows.indptr[0], rows.indptr[-1])
    indices = torch.tensor(rows.indices[links])
    weights = None if rows.weights is None else torch.tensor(rows.weights[links]).to(before.dtype)
    sums = torch.nn.functional.embedding_bag(indices, before, offsets[:-1], mode="sum", per_sample_weights=weights)
    sums = sums.float().add_(before[nodes])  # A node counts as much as its strongest neighbour.
    sums *= weight / (torch.from_numpy(rows.totals)[:, None] + 1)
    after[nodes] = sums.add_(own[nodes], alpha=1 - weight)
