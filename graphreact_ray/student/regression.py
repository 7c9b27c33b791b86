"""The linear fits that the prior and the student share."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Affine:
    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self.weights + self.bias, dtype=np.float32)


def solve_ridge(gram: np.ndarray, targets: np.ndarray, relative_penalty: float) -> np.ndarray:
    penalty = relative_penalty * np.trace(gram) / len(gram) + 1e-6
    return np.linalg.solve(gram + penalty * np.eye(len(gram)), targets).astype(np.float32)


def discriminants(features: np.ndarray, memberships: np.ndarray, ridge: float) -> Affine:
    """Linear discriminant analysis on soft labels: each class's log-likelihood, with one covariance for all."""
    middle = features.mean(0)
    centred = features - middle
    sizes = memberships.sum(0) + 1e-3
    means = memberships.T @ centred / (sizes[:, None] + 1)  # A class with no members stays at the middle.
    within_scatter = (centred.T @ centred - (means.T * sizes) @ means) / len(features)
    weights = solve_ridge(within_scatter, means.T, ridge)
    return Affine(weights, -middle @ weights - (means * weights.T).sum(1) / 2)


class Ridge:
    """Ridge regression with no intercept, solved once for fixed features so that any targets can be fitted cheaply."""

    def __init__(
        self, features: np.ndarray, penalty: float, inertia: np.ndarray | float = 0.0, weights: np.ndarray | None = None
    ) -> None:
        """`inertia` is the Gram matrix of extra rows whose targets are 0. `weights` has a weight for each row."""
        self._features = features
        weighted = features if weights is None else features * weights[:, None]
        gram = weighted.T @ features + inertia + penalty * np.eye(features.shape[1], dtype=np.float32)
        self._solved = weighted @ np.linalg.inv(gram)
        self._leverage = (self._solved * features).sum(1, keepdims=True)

    def weights(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(self._solved.T @ targets, dtype=np.float32)

    def residuals(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(targets - self._features @ self.weights(targets))

    def left_out(self, targets: np.ndarray) -> np.ndarray:
        """Return what a fit on all the other rows would predict for each row."""
        return np.asarray(targets - self.residuals(targets) / np.maximum(1 - self._leverage, 1e-6))


class CentredRidge(Ridge):
    """Ridge regression for targets whose mean has been subtracted. A left-out row is left out of that mean too."""

    def __init__(self, features: np.ndarray, penalty: float, weights: np.ndarray | None = None) -> None:
        self.middle = np.average(features, 0, weights)
        super().__init__(features - self.middle, penalty, weights=weights)
        self._leverage += 1 / len(features) if weights is None else weights[:, None] / weights.sum()


def stretched(vectors: np.ndarray, stretch: float) -> np.ndarray:
    """Return a student's vectors with the neighbours' effect on the smoothed half multiplied by `1 + stretch`.

    The same nodes can be told apart afterwards, but a fit with few labels then relies more on the neighbours.
    """
    smoothed, own = np.hsplit(vectors, 2)
    return np.hstack([smoothed + np.float32(stretch) * (smoothed - own), own])


def unstretched(weights: np.ndarray, stretch: float) -> np.ndarray:
    """Turn weights on `stretched` vectors into weights that give the same scores on the plain ones."""
    smoothed, own = np.vsplit(weights, 2)
    return np.vstack([np.float32(1 + stretch) * smoothed, own - np.float32(stretch) * smoothed])


def normalised(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / rows.sum(1, keepdims=True))
