"""Finding the nodes that would teach the student most if a person or a teacher labelled them.

Under a Gaussian process on the student's errors, the variance that a label would remove is known before the label is.
Nodes are taken one by one for the variance that they remove from the uncertain nodes (Cohn et al., 1996).
"""

from typing import Protocol

import numpy as np

from graphreact_ray.student.clusters import centres_of, k_means

_RIDGE = 0.5  # `_RIDGE` and `_INERTIA` are the prior precision of the process, and the typical nodes that it has seen.
_INERTIA = 6.0
_TWIN_COSINE = 0.85  # Above this cosine between two texts' centred vectors, a reviewer would see the same thing twice.
_LEAST_DOUBT = 1e-3  # This floor gives the nodes an order even if the run is sure of all of them.
_BLOCK = 1000  # This many seen nodes are compared with the pool at once.


class NodeFeatures(Protocol):
    """The student's features for some nodes. `own_directions` is the part that comes from a node's text alone."""

    @property
    def vectors(self) -> np.ndarray: ...

    @property
    def own_directions(self) -> np.ndarray: ...


def most_informative(pool: NodeFeatures, margins: np.ndarray, seen: NodeFeatures, count: int) -> np.ndarray:
    """Return up to `count` indices into `pool`, the most informative first.

    Near-duplicates of a node that is already chosen, or that a person has `seen`, come after all others.
    """
    if not len(margins):
        return np.zeros(0, int)
    doubt = np.maximum(1 - margins, _LEAST_DOUBT)
    process = _Process(pool.vectors, doubt, seen.vectors)
    texts = pool.own_directions
    seen_texts = seen.own_directions
    is_remaining = np.ones(len(margins), bool)
    is_twin = np.zeros(len(margins), bool)
    for start in range(0, len(seen_texts), _BLOCK):
        is_twin |= (texts @ seen_texts[start : start + _BLOCK].T > _TWIN_COSINE).any(1)
    chosen = []
    for _ in range(min(count, len(margins))):
        candidates = np.flatnonzero(is_remaining & ~is_twin if (is_remaining & ~is_twin).any() else is_remaining)
        best = candidates[(doubt * process.gains())[candidates].argmax()]
        chosen.append(best)
        process.observe(best)
        is_remaining[best] = False
        is_twin |= texts @ texts[best] > _TWIN_COSINE
    return np.array(chosen)


def most_typical(pool: NodeFeatures, seen: NodeFeatures, count: int) -> np.ndarray:
    """Return up to `count` indices into `pool`: the centres of the largest clusters in which no node has been `seen`.

    A weak teacher is more often right about such a node than about a random one, and its answer holds for more others.
    """
    vectors = np.vstack([pool.vectors, seen.vectors])
    clusters = k_means(vectors, count + len(seen.vectors), seed=0, tries=1)
    unseen = sorted((rows for rows in clusters if rows.max() < len(pool.vectors)), key=len, reverse=True)
    return centres_of(vectors, unseen[:count])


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
        # This is each node's mean squared covariance with the pool.
        self._squared_covariances = (solved @ self._scatter * solved).sum(1)

    def gains(self) -> np.ndarray:
        return np.asarray(self._squared_covariances / (1 + self._variances))

    def observe(self, at: int) -> None:
        """Update the posterior as if node `at` were labelled: a rank-one update, by Sherman and Morrison's formula."""
        solved = self._covariance @ self._vectors[at]
        total = 1 + self._variances[at]
        shares = self._vectors @ solved / total
        overlap = self._vectors @ (self._covariance @ (self._scatter @ solved))
        self._squared_covariances += shares**2 * self._squared_covariances[at] - 2 * shares * overlap
        self._variances -= shares**2 * total
        self._covariance -= np.outer(solved, solved / total)
