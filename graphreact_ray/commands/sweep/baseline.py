"""A baseline with no LLM and no labels: similarity to the class names, centred, then smoothed over the edges."""

import numpy as np
import scipy.sparse

from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.shard import GraphShard

_HOPS = 10
_OWN_WEIGHT = 0.2


def baseline_classes(graph: Graph, compute: Compute) -> np.ndarray | None:
    """Each node's class number. There is none for a graph whose vectors were supplied."""
    if graph.manifest.embedder is None:
        return None
    with compute.embedder() as embed:
        names = embed(graph.manifest.classes)
    shards = range(graph.manifest.shards)
    own = np.concatenate([graph.text_space.vectors(shard) @ names.T for shard in shards])
    own -= own.mean(0)
    edges = [
        scipy.sparse.csr_array((np.ones(len(indices), np.float32), indices, indptr), (len(indptr) - 1, len(own)))
        for indptr, indices in (GraphShard(graph, shard).csr for shard in shards)
    ]
    counts = np.concatenate([np.diff(rows.indptr) for rows in edges]).astype(np.float32)[:, None] + 1
    scores = own
    for _ in range(_HOPS):
        around = (np.concatenate([rows @ scores for rows in edges]) + scores) / counts
        scores = _OWN_WEIGHT * own + (1 - _OWN_WEIGHT) * around
    return np.asarray(scores.argmax(1))
