"""Which nodes a person is asked to label: those that would teach most, or those whose labels look wrong.

Under a Gaussian process on the student's errors, the variance that a label would remove is known before the label is.
Nodes are taken one by one for the variance that they remove from the uncertain nodes (Cohn et al., 1996).
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from graphreact_ray.labels.annotations import CANNOT_JUDGE
from graphreact_ray.labels.people import People
from graphreact_ray.labels.space import NO_CLASS
from graphreact_ray.run.store import PREDICTIONS, Store

_POOL = 10_000  # A random sample of this many stands for a large graph.
_REVIEW_STREAM = 3  # of random numbers; `select.limit` and a teacher's questions have their own
_RIDGE = 0.5  # This and `_INERTIA` give the process that the linear student corrects itself with.
_INERTIA = 6.0
_TWIN_COSINE = 0.85  # between two texts' centred vectors; above it a reviewer would see the same thing twice
_LEAST_DOUBT = 1e-3  # so that a run which is sure of every node still has an order
_BLOCK = 1000  # seen nodes that are compared with the pool at once
_SETTLING = 0.3  # of a review, for nodes that show whether a teacher or the student is right
_CONFIRMED_COSINE = 0.9  # from which a near-twin is shown beside a node, to be confirmed with it
_MOST_TWINS = 8
_LEAST_REOPENED = 25
_REOPENED_A_CLASS = 10
_TRUST_AFTER_CHANGE = 0.5


class Seen(Protocol):
    @property
    def vectors(self) -> np.ndarray: ...

    @property
    def own_directions(self) -> np.ndarray: ...


def for_review(
    store: Store, people: People, read: Callable[[np.ndarray], Seen], count: int, seed: int, contested: np.ndarray
) -> dict[int, list[int]]:
    """The nodes in order, each with its near-twins.

    First come those that a change of the classes left open, and then a fair sample of the `contested` ones. `read`
    gives what the student sees of nodes. Those that were skipped come back only when the others run out.
    """
    nodes = store.selected()
    free = np.setdiff1d(nodes, [*people.labels, *(node for draw in people.draws.values() for node in draw.nodes)])
    was_skipped = np.isin(free, people.skipped)
    pool = np.sort(
        np.random.default_rng([seed, _REVIEW_STREAM, len(people.log)]).permutation(free[~was_skipped])[:_POOL]
    )
    margins = people.space.margins(people.space.matrix(store.parts().rows_of(PREDICTIONS, pool, nodes)))
    no_fit = [node for node, label in people.labels.items() if label == NO_CLASS]
    seen = np.union1d(np.array([*people.teaching, *no_fit], int), free[was_skipped])
    settling = np.intersect1d(contested, free[~was_skipped])
    settling = np.random.default_rng([seed, _REVIEW_STREAM]).permutation(settling)[: math.ceil(_SETTLING * count)]
    first = _left_open(store, people, nodes, free[~was_skipped], read, seen, count)
    first = np.append(first, settling[~np.isin(settling, first)])
    is_open = ~np.isin(pool, first)
    pool, candidates = pool[is_open], read(pool[is_open])
    best = most_informative(candidates, margins[is_open], read(np.union1d(seen, first)), count)
    chosen = np.concatenate([first, pool[best], free[was_skipped]])[:count]
    texts = candidates.own_directions
    is_free = ~np.isin(pool, chosen)
    found = {}
    for node, text in zip(chosen.tolist(), read(chosen).own_directions, strict=True):
        cosines = np.where(is_free, texts @ text, 0)
        close = np.flatnonzero(cosines > _CONFIRMED_COSINE)
        close = close[np.argsort(-cosines[close])][:_MOST_TWINS]
        found[node], is_free[close] = pool[close].tolist(), False
    return found


def _left_open(
    store: Store,
    people: People,
    selected: np.ndarray,
    free: np.ndarray,
    read: Callable[[np.ndarray], Seen],
    seen: np.ndarray,
    count: int,
) -> np.ndarray:
    """Until people have labelled a round of them, or a few for each class of the change."""
    left_open = store.class_history().left_open
    wanted = max(_LEAST_REOPENED, _REOPENED_A_CLASS * left_open.classes) - len(
        people.labels.keys() & set(left_open.nodes)
    )
    pool = np.intersect1d(np.array(left_open.nodes[:_POOL], np.int64), free)
    if wanted <= 0 or not len(pool):
        return pool[:0]
    margins = people.space.margins(people.space.matrix(store.parts().rows_of(PREDICTIONS, pool, selected)))
    # Nothing has tested the student's guess about them, however sure it is.
    return np.asarray(pool[most_informative(read(pool), margins * _TRUST_AFTER_CHANGE, read(seen), min(count, wanted))])


def suspects_first(people: People, by_doubt: np.ndarray, selected: np.ndarray) -> np.ndarray:
    """Conflicts, and then the nodes `by_doubt`. What nobody could judge comes last.

    A label that has had a second look is left out, and so are an audit's nodes.
    """
    drawn = {node for draw in people.draws.values() for node in draw.nodes}
    confirmed = {node for node, votes in people.votes.items() if any(vote.settles for vote in votes)}
    doubted = by_doubt[~np.isin(by_doubt, list(drawn.union(confirmed, people.conflicts)))]
    order = np.append(list(people.conflicts), doubted).astype(np.int64)
    order = order[np.isin(order, selected)]
    unclear = [row.node_index for row in people.log if row.status == CANNOT_JUDGE and row.settles]
    return np.asarray(order[np.argsort(np.isin(order, unclear), kind="stable")])


def most_informative(pool: Seen, margins: np.ndarray, seen: Seen, count: int) -> np.ndarray:
    """Places in `pool`, the best first. Near-twins of a node that is chosen or `seen` come after all others."""
    if not len(margins):
        return np.zeros(0, int)
    doubt = np.maximum(1 - margins, _LEAST_DOUBT)
    process = _Process(pool.vectors, doubt, seen.vectors)
    texts = pool.own_directions
    seen_texts = seen.own_directions
    is_open = np.ones(len(margins), bool)
    is_twin = np.zeros(len(margins), bool)
    for start in range(0, len(seen_texts), _BLOCK):
        is_twin |= (texts @ seen_texts[start : start + _BLOCK].T > _TWIN_COSINE).any(1)
    chosen = []
    for _ in range(min(count, len(margins))):
        candidates = np.flatnonzero(is_open & ~is_twin if (is_open & ~is_twin).any() else is_open)
        best = candidates[(doubt * process.gains())[candidates].argmax()]
        chosen.append(best)
        process.observe(best)
        is_open[best] = False
        is_twin |= texts @ texts[best] > _TWIN_COSINE
    return np.array(chosen)


class _Process:
    """The posterior over the weights of a linear model, and what it means for each node of a pool."""

    def __init__(self, vectors: np.ndarray, weights: np.ndarray, seen: np.ndarray) -> None:
        inertia = _INERTIA * vectors.T @ vectors / len(vectors)
        ridge = _RIDGE * np.eye(vectors.shape[1], dtype=np.float32)
        self._vectors = vectors
        self._covariance = np.linalg.inv(seen.T @ seen + inertia + ridge)
        self._scatter = (vectors.T * weights) @ vectors / weights.sum()
        solved = vectors @ self._covariance
        self._variances = (solved * vectors).sum(1)
        self._reach = (solved @ self._scatter * solved).sum(1)  # the mean squared covariance with the pool

    def gains(self) -> np.ndarray:
        return np.asarray(self._reach / (1 + self._variances))

    def observe(self, at: int) -> None:
        """A rank-one update, by Sherman and Morrison's formula."""
        solved = self._covariance @ self._vectors[at]
        total = 1 + self._variances[at]
        shares = self._vectors @ solved / total
        overlap = self._vectors @ (self._covariance @ (self._scatter @ solved))
        self._reach += shares**2 * self._reach[at] - 2 * shares * overlap
        self._variances -= shares**2 * total
        self._covariance -= np.outer(solved, solved / total)
