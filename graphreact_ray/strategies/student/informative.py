"""Which nodes' labels would teach the student most.

The student's correction is a Gaussian process, so the variance that a label would remove is known before the label is.
Nodes are taken one by one for the variance that they remove from the uncertain nodes (Cohn et al., 1996).
"""

import numpy as np

from graphreact_ray.strategies.student.constants import StudentConstants
from graphreact_ray.strategies.student.model import Features

_LEAST_DOUBT = 1e-3  # so that a run which is sure of every node still has an order
_BLOCK = 1000  # seen nodes that are compared with the pool at once


def most_informative(
    pool: Features, probabilities: np.ndarray, seen: Features, count: int, constants: StudentConstants
) -> np.ndarray:
    """Places in `pool`, the best first. Near-twins of a node that is chosen or `seen` come after all others."""
    if not len(pool):
        return np.zeros(0, int)
    doubt = np.maximum(1 - _margins(probabilities), _LEAST_DOUBT)
    process = _Process(pool.vectors, doubt, seen.vectors, constants)
    texts = pool.own_directions
    seen_texts = seen.own_directions
    is_open = np.ones(len(pool), bool)
    is_twin = np.zeros(len(pool), bool)
    for start in range(0, len(seen), _BLOCK):
        is_twin |= (texts @ seen_texts[start : start + _BLOCK].T > constants.twin_cosine).any(1)
    chosen = []
    for _ in range(min(count, len(pool))):
        candidates = np.flatnonzero(is_open & ~is_twin if (is_open & ~is_twin).any() else is_open)
        best = candidates[(doubt * process.gains())[candidates].argmax()]
        chosen.append(best)
        process.observe(best)
        is_open[best] = False
        is_twin |= texts @ texts[best] > constants.twin_cosine
    return np.array(chosen)


def _margins(probabilities: np.ndarray) -> np.ndarray:
    """The likeliest class's lead over the next."""
    second, best = np.partition(np.pad(probabilities, [(0, 0), (1, 0)]), -2, axis=1)[:, -2:].T
    return np.asarray(best - second)


class _Process:
    """The posterior over the correction's weights, and what it means for each node of a pool."""

    def __init__(self, vectors: np.ndarray, weights: np.ndarray, seen: np.ndarray, constants: StudentConstants) -> None:
        inertia = constants.label_inertia * vectors.T @ vectors / len(vectors)
        ridge = constants.label_ridge * np.eye(vectors.shape[1], dtype=np.float32)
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
