"""Mixing each node's vector with those around it: personalised PageRank, one task for each shard and hop."""

import itertools
import logging
import uuid

import numpy as np
import scipy.sparse

from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.shard import GraphShard
from graphreact_ray.runtime import cluster

logger = logging.getLogger(__name__)
HOPS = 6
_BLOCK = 32_768


def smooth_graph(graph: Graph, weight: float, out: VectorStore) -> None:
    """Store the smoothed vectors in `out`, unless they are there."""
    shards = range(graph.manifest.shards)
    if all(out.folder.exists(VectorStore.vectors_name(shard)) for shard in shards):
        return
    logger.info("Smoothing the vectors over the edges, with weight %g", weight)
    scratch = f"hops-{uuid.uuid4().hex}"
    between = [VectorStore(out.folder / scratch / str(hop), out.manifest) for hop in range(1, HOPS)]
    try:
        for hop, (before, after) in enumerate(itertools.pairwise([graph.text_space, *between, out])):
            list(cluster.map_tasks(smooth_shard, ((graph, shard, weight, before, after) for shard in shards)))
            out.folder.delete(f"{scratch}/{hop}")
    finally:
        out.folder.delete(scratch)


def smooth_shard(graph: Graph, shard: int, weight: float, before: VectorStore, after: VectorStore) -> None:
    """One hop. Two shards' vectors are in memory at a time: the sums, and those being read."""
    indptr, indices = GraphShard(graph, shard).csr
    rows, width = len(indptr) - 1, graph.manifest.width
    sums = np.zeros((rows, width), np.float32)
    blocks = [slice(start, min(start + _BLOCK, rows)) for start in range(0, rows, _BLOCK)]
    for other, (first, last) in enumerate(itertools.pairwise(graph.bounds.tolist())):
        vectors = before.folder.load_array(VectorStore.vectors_name(other))
        for block in blocks:
            offsets = indptr[block.start : block.stop + 1]
            ends = indices[offsets[0] : offsets[-1]]
            inside = (ends >= first) & (ends < last)
            starts = np.append(0, np.cumsum(inside))[offsets - offsets[0]]
            edges = (np.ones(starts[-1], np.float32), ends[inside] - first, starts)
            sums[block] += scipy.sparse.csr_array(edges, shape=(len(starts) - 1, last - first)) @ vectors
        if other == shard:
            sums += vectors  # A node counts among its own neighbours.
        del vectors
    own, counts = graph.text_space.vectors(shard), np.diff(indptr).astype(np.float32)[:, None] + 1
    after.write_vectors(shard, width, ((1 - weight) * own[b] + weight * sums[b] / counts[b] for b in blocks))
