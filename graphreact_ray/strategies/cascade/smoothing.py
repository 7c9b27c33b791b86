"""Mixing each node's vector with those around it: personalised PageRank, one task for each shard and hop."""

import itertools
import logging
import uuid

import numpy as np
import scipy.sparse

from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.derived import derived_folder
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.shard import GraphShard
from graphreact_ray.storage import Folder
from graphreact_ray.strategies.cascade import stored

logger = logging.getLogger(__name__)
_BLOCK = 32_768


def smoothed_store(compute: Compute, graph: Graph, weight: float, hops: int, run: Folder) -> VectorStore:
    """The smoothed vectors. They are computed unless an earlier run did so."""
    if not weight:
        return graph.text_space
    folder = derived_folder(graph, stored.smoothed_name(weight, hops), "policy cascade", run)
    out = VectorStore(folder, graph.manifest)
    if out.has_vectors():
        return out
    shards = range(graph.manifest.shards)
    logger.info("Smoothing the vectors over the edges, with weight %g", weight)
    scratch = f"hops-{uuid.uuid4().hex}"
    between = [VectorStore(folder / scratch / str(hop), graph.manifest) for hop in range(1, hops)]
    try:
        for hop, (before, after) in enumerate(itertools.pairwise([graph.text_space, *between, out])):
            list(compute.map(smooth_shard, ((graph, shard, weight, before, after) for shard in shards)))
            folder.delete(f"{scratch}/{hop}")
    finally:
        folder.delete(scratch)
    return out


def smooth_shard(graph: Graph, shard: int, weight: float, before: VectorStore, after: VectorStore) -> None:
    """One hop. Two shards' vectors are in memory at a time: the sums, and those being read."""
    indptr, indices = GraphShard(graph, shard).csr
    rows = len(indptr) - 1
    width = graph.manifest.width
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
    own = graph.text_space.vectors(shard)
    counts = np.diff(indptr).astype(np.float32)[:, None] + 1
    after.write_vectors(shard, width, ((1 - weight) * own[b] + weight * sums[b] / counts[b] for b in blocks))
