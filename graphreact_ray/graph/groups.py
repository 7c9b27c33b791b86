"""Cutting some nodes into groups of linked and similar ones, and finding those that an LLM could not tell apart.

METIS cuts a graph that has the nodes' own edges, and an edge from each to the few whose texts are most like its own.
All arithmetic is on whole numbers, so that every machine forms the same groups.

The nodes are chosen first and grouped afterwards, so a random sample stays random. A large round is cut in blocks of
consecutive nodes, and edges between two blocks are not used.
"""

from collections.abc import Iterator

import numpy as np

from graphreact_ray.graph.format import unit_rows
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.reader import GraphReader

_NEIGHBOURS = 64  # of each node, at most, so that a hub costs no more than any other
_SIMILAR = 3
_LINK_WEIGHT = 2  # beside 1 for similar texts
_CELL = 1024  # nodes among which similar ones are sought
_SCALE = 120  # A unit vector times this fits in bytes, and float32 holds its dot products exactly.
_TWO_MEANS_STEPS = 3
_READ_AT_ONCE = 16_384


def form_groups(reader: GraphReader, nodes: np.ndarray, size: int) -> np.ndarray:
    """The number of each node's group. The nodes are ascending, and there are as few groups as can hold them."""
    count = -(-len(nodes) // size)
    if count == 1 or size == 1:
        return np.arange(len(nodes)) // size
    import pymetis
    import scipy.sparse

    def as_matrix(ends: np.ndarray) -> scipy.sparse.csr_array:
        matrix = scipy.sparse.csr_array((np.ones(ends.shape[1], np.int64), tuple(ends)), (len(nodes), len(nodes)))
        return matrix + matrix.T

    blocks = np.array_split(nodes, 1 + len(nodes) // _READ_AT_ONCE)
    vectors = np.concatenate([np.rint(_SCALE * unit_rows(reader.vectors(block))).astype(np.int8) for block in blocks])
    similar = np.hstack([_similar_pairs(vectors, cell) for cell in _cells(vectors, np.arange(len(nodes)))])
    weights = _LINK_WEIGHT * as_matrix(_linked_pairs(reader, nodes)).sign() + as_matrix(similar)
    edges = pymetis.CSRAdjacency(weights.indptr, weights.indices)
    parts = pymetis.part_graph(count, edges, eweights=weights.data, recursive=True, options=pymetis.Options(seed=0))
    return _within_size(np.array(parts.vertex_part), count, size)


def first_twins(reader: GraphReader, nodes: np.ndarray) -> np.ndarray:
    """For each of the nodes, the first of them that has the same text and the same neighbours. Mostly it is itself."""
    _, text, repeats = np.unique(reader.gather("keys", nodes)[:, 1], return_inverse=True, return_counts=True)
    twins = nodes.copy()
    if len(shared := np.flatnonzero(repeats[text] > 1)):
        evidence = np.column_stack([text[shared], reader.gather("neighbours", nodes[shared], _NEIGHBOURS)])
        _, first, kind = np.unique(evidence, axis=0, return_index=True, return_inverse=True)
        twins[shared] = nodes[shared[first[kind.ravel()]]]
    return twins


def _linked_pairs(reader: GraphReader, nodes: np.ndarray) -> np.ndarray:
    """Two rows, with the places in `nodes` of each edge's ends."""
    place = np.full(reader.graph.manifest.nodes + 1, NO_NODE, np.int32)  # The last entry is that of `NO_NODE`.
    place[nodes] = np.arange(len(nodes))
    others = place[reader.gather("sample", nodes, _NEIGHBOURS, 0)]
    return np.array([np.nonzero(others != NO_NODE)[0], others[others != NO_NODE]])


def _cells(vectors: np.ndarray, places: np.ndarray) -> Iterator[np.ndarray]:
    """Halve the places until each half is small, across the line between the two means of a sample."""
    if len(places) <= _CELL:
        yield places
        return
    sample = vectors[places[:: len(places) // _CELL]].astype(np.int64)
    direction = sample[0] - sample[-1]
    for _ in range(_TWO_MEANS_STEPS):
        low, high = np.array_split(sample[np.argsort(sample @ direction, kind="stable")], 2)
        direction = _SCALE * (high.sum(0) - low.sum(0)) // len(sample)
    along = np.einsum("ij,j->i", vectors[places], direction.astype(np.int32))
    for half in np.array_split(places[np.argsort(along, kind="stable")], 2):
        yield from _cells(vectors, half)


def _similar_pairs(vectors: np.ndarray, cell: np.ndarray) -> np.ndarray:
    own = vectors[cell].astype(np.float32)
    scores = own @ own.T
    np.fill_diagonal(scores, -np.inf)
    pairs = []
    for _ in range(min(_SIMILAR, len(cell) - 1)):
        best = scores.argmax(1)
        scores[np.arange(len(cell)), best] = -np.inf
        pairs.append([cell, cell[best]])
    return np.hstack(pairs)


def _within_size(groups: np.ndarray, count: int, size: int) -> np.ndarray:
    """METIS only comes near to equal sizes. The nodes that are too many are spread over the groups with room."""
    order = np.argsort(groups, kind="stable")
    rank = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    too_many = order[rank >= size]
    vacancies = np.repeat(np.arange(count), np.maximum(0, size - np.bincount(groups, minlength=count)))
    groups[too_many] = vacancies[np.arange(len(too_many)) * len(vacancies) // max(1, len(too_many))]
    return groups
