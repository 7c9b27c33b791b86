"""Mixing each node's vector with those around it: personalised PageRank.

Columns do not affect each other, so a few at a time go through every hop in one machine's memory. The stored vectors
and edges are then read once, whatever the number of shards and hops.

A hop is as slow as the memory that it reads. So a graph too large for one such slab is held in half precision between
hops, which moves a vector by less than a thousandth.
"""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from graphreact_ray.errors import StorageError
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.reader import GraphShard

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK = 16_384
_SLAB_BYTES = 1280 * 10**6  # Up to three times this is in memory.
_CACHE_LINE = 32  # in columns of half precision
_HEADROOM = 64  # Numbers are divided by it, so that a hub's sum fits in half precision.
_MOST_THREADS = 16  # More would only wait for memory.


class _Rows(NamedTuple):
    """Consecutive nodes, and their edges in CSR form."""

    nodes: slice
    indptr: np.ndarray
    indices: np.ndarray


def smooth(graph: Graph, weight: float, hops: int, out: VectorStore) -> None:
    width = graph.manifest.width
    step = _CACHE_LINE * max(1, _SLAB_BYTES // (4 * _CACHE_LINE * graph.manifest.nodes))
    slabs = [range(start, min(start + step, width)) for start in range(0, width, step)]
    between = np.float16 if len(slabs) > 1 else np.float32
    shards = range(graph.manifest.shards)
    rows = [block for blocks in graph.folder.map(partial(_rows_of, graph), shards) for block in blocks]
    try:
        with tempfile.TemporaryFile() as scratch:  # It has no name, so a kill leaves nothing behind.
            for columns in slabs:
                scratch.write(_propagated(_read_columns(graph, columns), rows, weight, hops, between).data)
            for shard in shards:
                out.write_vectors(shard, width, _joined(scratch, graph, shard, slabs))
    except OSError as error:
        raise StorageError(
            f"Cannot smooth the vectors in {tempfile.gettempdir()}: {error.strerror}. "
            f"Free {4 * width * graph.manifest.nodes / 1e9:.1f} GB there, or set TMPDIR."
        ) from error


def _rows_of(graph: Graph, shard: int) -> list[_Rows]:
    indptr, indices = GraphShard(graph, shard).csr
    first = int(graph.bounds[shard])
    blocks = []
    for start in range(0, len(indptr) - 1, _BLOCK):
        offsets = indptr[start : start + _BLOCK + 1]
        nodes = slice(first + start, first + start + len(offsets) - 1)
        blocks.append(_Rows(nodes, (offsets - offsets[0]).astype(np.int32), indices[offsets[0] : offsets[-1]]))
    return blocks


def _read_columns(graph: Graph, columns: range) -> np.ndarray:
    slab = _aligned(graph.manifest.nodes, len(columns), np.float32)

    def read(shard: int) -> None:
        for number, block in enumerate(graph.text_space.blocks(shard, _BLOCK)):
            start = graph.bounds[shard] + number * _BLOCK
            slab[start : start + len(block)] = block[:, columns.start : columns.stop]

    list(graph.folder.map(read, range(graph.manifest.shards)))
    return slab


def _propagated(own: np.ndarray, rows: list[_Rows], weight: float, hops: int, between: type) -> np.ndarray:
    """The result takes the place of `own`."""
    import torch

    own /= _HEADROOM
    first = torch.from_numpy(own)
    before, spare = (torch.from_numpy(_aligned(len(own), own.shape[1], between)) for _ in range(2))
    before.copy_(first)
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as threads:
        for hop in range(1, hops + 1):
            list(threads.map(partial(_hop, first, before, first if hop == hops else spare, weight), rows))
            before, spare = spare, before
    own *= _HEADROOM
    return own


def _hop(own: "Tensor", before: "Tensor", after: "Tensor", weight: float, rows: _Rows) -> None:
    """`embedding_bag` prefetches the rows that it sums, and is three times as fast as SciPy's sparse product."""
    import torch

    offsets = torch.from_numpy(rows.indptr)
    sums = torch.nn.functional.embedding_bag(torch.tensor(rows.indices), before, offsets[:-1], mode="sum").float()
    sums += before[rows.nodes]  # A node counts among its own neighbours.
    sums *= weight / (offsets.diff()[:, None] + 1)
    after[rows.nodes] = sums.add_(own[rows.nodes], alpha=1 - weight)


def _aligned(rows: int, columns: int, kind: type) -> np.ndarray:
    """An empty matrix that starts on a cache line. A row then spans as few lines as it can."""
    room: np.ndarray = np.empty(rows * columns + _CACHE_LINE, kind)
    start = -room.ctypes.data // room.itemsize % _CACHE_LINE
    return room[start : start + rows * columns].reshape(rows, columns)


def _joined(scratch: IO[bytes], graph: Graph, shard: int, slabs: list[range]) -> Iterator[np.ndarray]:
    """A shard's whole rows, from the slabs that follow one another in the file."""
    first, end = graph.bounds[shard : shard + 2].tolist()
    for start in range(first, end, _BLOCK):
        count = min(_BLOCK, end - start)
        pieces = []
        for columns in slabs:
            scratch.seek(4 * (columns.start * graph.manifest.nodes + start * len(columns)))
            pieces.append(np.frombuffer(scratch.read(4 * count * len(columns)), np.float32).reshape(count, -1))
        yield np.hstack(pieces)
