"""Adjusting confidence so that it matches the accuracy that an audit found."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from graphreact_ray.labels.space import likeliest

_PRIOR_STRENGTH = 1.0  # A normal prior pulls the slope and the shift towards no change. A few dozen nodes outweigh it.
_LEAST_SLOPE = 0.05  # A positive slope keeps the nodes in the same order of confidence, whatever the audit found.
_LEAST_LEAD = 0.01  # The likeliest class always keeps this share of its lead over even odds.
_EDGE = 1e-4  # Confidence is kept this far from 0 and 1, so that its log-odds are finite.


@dataclass(frozen=True)
class Recalibration:
    """Platt scaling of the likeliest class's probability."""

    slope: float = 1.0
    shift: float = 0.0

    @classmethod
    def fit(cls, confidence: np.ndarray, is_right: np.ndarray) -> "Recalibration":
        if not len(confidence):
            return cls()
        from scipy.optimize import minimize

        inputs = np.column_stack([_log_odds(confidence), np.ones(len(confidence))]).astype(float)
        start = np.array([1.0, 0.0])

        def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            scores = inputs @ weights
            loss = (np.logaddexp(0, scores) - is_right * scores).sum() + _PRIOR_STRENGTH * (
                (weights - start) ** 2
            ).sum() / 2
            return loss, inputs.T @ (expit(scores) - is_right) + _PRIOR_STRENGTH * (weights - start)

        fitted = minimize(loss_and_gradient, start, jac=True, bounds=[(_LEAST_SLOPE, None), (None, None)])
        return cls(*fitted.x.tolist())

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        """Move each row towards certainty or towards even odds, so its classes keep their order.

        A row of zeros stays.
        """
        classes = probabilities.shape[1]
        if self == Recalibration() or classes == 1:
            return probabilities
        best = probabilities.max(1, keepdims=True)
        even = 1 / classes
        wanted = expit(self.slope * _log_odds(best) + self.shift)
        wanted = np.maximum(wanted, even + _LEAST_LEAD * (best - even))
        is_best = np.arange(classes) == likeliest(probabilities)[:, None]
        surer = np.where(is_best, wanted, probabilities * (1 - wanted) / np.maximum(1 - best, 1e-9))
        flatter = even + (probabilities - even) * (wanted - even) / np.maximum(best - even, 1e-9)
        return (np.where(wanted > best, surer, flatter) * (best > 0)).astype(np.float32)


def _log_odds(confidence: np.ndarray) -> np.ndarray:
    return np.asarray(logit(_EDGE + (1 - 2 * _EDGE) * np.minimum(confidence, 1)))
