"""Storing each shard's links, from the edges and the sets, as CSR arrays with a node's strongest links first."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphreact_ray.datasets import edges as edge_stage
from graphreact_ray.datasets.edges import NODE_BITS, Edges
from graphreact_ray.datasets.link_kinds import Strengths
from graphreact_ray.datasets.memberships import Sets, SetsOfShard
from graphreact_ray.graph.format import UNLABELLED, WEIGHTS, shard_file
from graphreact_ray.graph.keys import mixed
from graphreact_ray.graph.versions import shared_name
from graphreact_ray.storage import Folder

_WEIGHT_BITS = 15  # of a float16 that is not negative
_NODES_AT_ONCE = 2 ** (64 - NODE_BITS - _WEIGHT_BITS)  # A node's place, a weight and a neighbour then make one key.
_ONE = np.float16(1).view(np.uint16)


@dataclass(frozen=True)
class Adjacency:
    edges: Edges
    sets: Sets
    strengths: Strengths
    nodes: int

    @property
    def listed(self) -> int:
        """The source's edges that count, with repeats."""
        return sum(count for kind, count in self.edges.rows.items() if self.strengths[kind])

    def write(self, shard: int, start: int, end: int, labels: Folder, shared: Folder) -> dict[str, Any]:
        """Store a shard's arrays, unless another version has. Returns their names and what `describe` adds up."""
        classes = labels.map_array("labels.npy")
        sets = SetsOfShard(self.sets, start, end, self.strengths)
        degrees, indices, weights = [], [], []
        sums: Counter[str] = Counter()
        for first, last in itertools.pairwise((start + _steps(sets.ends + 2 * self.listed / self.nodes)).tolist()):
            keys, own = self.edges.of_nodes(first, last, self.strengths)
            sums.update(listed=len(keys))
            if self.sets.rows:
                keys, own = _with_sets(keys, own, sets.links(first, last, self.nodes), first)
            degrees.append(np.diff(keys.searchsorted(np.arange(first, last + 1) << NODE_BITS)))
            keys, own = _strongest_first(keys, own, degrees[-1], first)
            indices.append(keys.astype(np.int32))
            weights.append(own)
            one, other = np.repeat(classes[first:last], degrees[-1]), classes[indices[-1]]
            both = (one != UNLABELLED) & (other != UNLABELLED)
            sums.update(ends=len(keys), labelled=int(both.sum()), alike=int((both & (one == other)).sum()))
            sums.update(digest=_digest(keys, own))
        degree = np.concatenate(degrees)
        arrays = {"indptr.npy": [np.concatenate([[0], np.cumsum(degree)])], "indices.npy": indices}
        if any((own.view(np.uint16) != _ONE).any() for own in weights):
            arrays[WEIGHTS] = weights
        files = {}
        for name, blocks in arrays.items():
            stored = files[shard_file(shard, name)] = shared_name(name, *blocks)
            if not shared.exists(stored):
                shared.write_rows(stored, (sum(map(len, blocks)),), blocks, blocks[0].dtype)
        return {"files": files, "sums": sums, "degrees": np.transpose(np.unique(degree, return_counts=True)).tolist()}


def _steps(ends: np.ndarray) -> np.ndarray:
    """Cuts between a shard's nodes, each of which has about so many `ends`, into steps that fit in memory."""
    work = np.cumsum(ends / edge_stage.ENDS_AT_ONCE).astype(int) + np.arange(len(ends)) // _NODES_AT_ONCE
    return np.concatenate([[0], np.flatnonzero(np.diff(work)) + 1, [len(ends)]])


def _with_sets(keys: np.ndarray, weights: np.ndarray | None, links: Any, first: int) -> tuple[np.ndarray, np.ndarray]:
    """Add the edges to the matrix of the sets' links. The keys that it returns ascend by their first node only."""
    from scipy.sparse import csr_array

    if len(keys):
        ends = ((keys >> NODE_BITS).astype(np.int32) - first, keys.astype(np.int32))
        links = links + csr_array((np.ones(len(keys), np.float32) if weights is None else weights, ends), links.shape)
    owners = np.repeat(np.arange(first, first + links.shape[0]), np.diff(links.indptr))
    is_link = owners != links.indices
    return (owners << NODE_BITS | links.indices)[is_link], links.data[is_link]


def _strongest_first(
    keys: np.ndarray, weights: np.ndarray | None, degrees: np.ndarray, first: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each weight becomes a share of its node's strongest, in float16, whose bits sort as the numbers do."""
    if weights is None:
        return keys, np.broadcast_to(np.float16(1), len(keys))
    some = degrees[degrees > 0]
    shares = weights / np.repeat(np.maximum.reduceat(weights, some.cumsum() - some), some)
    owners = np.repeat(np.arange(len(degrees), dtype=np.uint64), degrees)
    packed = (owners << _WEIGHT_BITS | _ONE - shares.astype(np.float16).view(np.uint16)) << NODE_BITS
    packed |= keys.astype(np.uint32)
    packed.sort()
    bits = _ONE - ((packed >> NODE_BITS).astype(np.uint16) & (2**_WEIGHT_BITS - 1))
    return (owners.view(np.int64) + first) << NODE_BITS | packed.astype(np.uint32), bits.view(np.float16)


def _digest(keys: np.ndarray, weights: np.ndarray) -> int:
    """A sum is the same however the nodes are cut. A weight of 1 adds nothing to it."""
    return int(mixed(keys ^ (_ONE - weights.view(np.uint16)).astype(np.int64) << 48).sum())


def describe(shards: list[dict[str, Any]]) -> tuple[Counter[str], dict[str, Any]]:
    """The shards' sums of `ends`, of those that were `listed` as edges, and of their `digest`; and statistics."""
    sums: Counter[str] = Counter()
    nodes: Counter[int] = Counter()  # by degree
    for shard in shards:
        sums.update(shard["sums"])
        nodes.update(dict(shard["degrees"]))
    degrees = sorted(nodes)
    median = degrees[np.cumsum([nodes[degree] for degree in degrees]).searchsorted(round((nodes.total() - 1) / 2) + 1)]
    statistics = {
        "degrees": {"least": degrees[0], "median": median, "mean": sums["ends"] / nodes.total(), "most": degrees[-1]},
        "isolated_nodes": nodes[0],
        "homophily": sums["alike"] / sums["labelled"] if sums["labelled"] else None,
    }
    return sums, statistics
