"""Searching every index shard and merging what they find."""

import asyncio

import numpy as np

from graphreact_ray.graph.client import Shards
from graphreact_ray.graph.format import NO_NODE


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
