"""Where a graph is cut into shards. A version keeps the cuts of the one before, so that it can share its files."""

import math

import numpy as np

from graphreact_ray.graph.format import even_bounds

_NODES_A_SHARD = 625_000
_TEXT_BYTES_A_SHARD = 400 * 10**6
_ENDS_A_SHARD = 100_000_000
_FEWEST_NODES = 1000  # in a shard that is cut only to give a machine its share
_FEWEST_KEPT = 10_000  # A smaller shard is quicker to write again than to serve apart.


def shard_bounds(
    nodes: int, text_bytes: int, machines: int, asked: int | None, earlier: np.ndarray, ends: int = 0
) -> np.ndarray:
    """`earlier` has the bounds of the version before, or nothing. Each link has two `ends`."""
    if asked:
        is_near = len(earlier) == asked + 1 and 0.5 <= (nodes - earlier[-2]) * asked / nodes <= 2
        return np.append(earlier[:-1], nodes) if is_near else even_bounds(nodes, asked)
    needed = math.ceil(max(nodes / _NODES_A_SHARD, text_bytes / _TEXT_BYTES_A_SHARD, min(nodes, ends / _ENDS_A_SHARD)))
    wanted = max(needed, min(math.ceil(needed / machines) * machines, nodes // _FEWEST_NODES))
    kept = earlier[earlier <= nodes]
    if len(kept) > 1 and kept[-1] < nodes and kept[-1] - kept[-2] < max(_FEWEST_KEPT, kept[1] / 2):
        kept = kept[:-1]  # New nodes join a small last shard.
    if len(kept) > 1 and np.diff(kept).max() <= 2 * min(_NODES_A_SHARD, _ENDS_A_SHARD * nodes / max(ends, 1)):
        rest = int(nodes - kept[-1])
        bounds = np.append(kept, kept[-1] + even_bounds(rest, math.ceil(rest * wanted / nodes))[1:]) if rest else kept
        if len(bounds) - 1 <= 2 * wanted + 1 or not rest:
            return bounds
    return even_bounds(nodes, wanted)
