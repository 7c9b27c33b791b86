"""How far to trust the LLM, judged without labels."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

FULL_TRUST, _MOSTLY_RIGHT = 0.5, 0.7
_OVERCONFIDENCE = 1.5
_NEARNESS = 10.0
_EM_STEPS = 100
_FEWEST_TO_CENTRE = 8


@dataclass(frozen=True)
class NoiseModel:
    """The LLM names the true class, or a class like it, or answers by habit whatever the node."""

    right: float
    near: float

    @property
    def sample_weight(self) -> float:
        """An answer's weight in the student's fit. Without it, the student learns a weak model's noise by heart."""
        return (min(1, self.right / FULL_TRUST) * min(1, self.right / (self.right + self.near) / _MOSTLY_RIGHT)) ** 3

    def capped(self, probabilities: np.ndarray) -> "NoiseModel":
        """No more than the model's own confidence allows, and models are overconfident.

        A weak model shares the prior's mistakes, so agreement alone would flatter it.
        """
        chance = 1 / probabilities.shape[1]
        sureness = max(float(probabilities.max(1).mean()) - chance, 1e-3) / (1 - chance)
        share = min(1, sureness**_OVERCONFIDENCE / self.right)
        return NoiseModel(share * self.right, share * self.near)

    def confusion(self, alike: np.ndarray, marginal: np.ndarray) -> np.ndarray:
        mixed = self.right * np.eye(len(alike)) + self.near * alike + (1 - self.right - self.near) * marginal
        return np.asarray(mixed, dtype=np.float32)


def class_similarity(names: np.ndarray | None, count: int) -> np.ndarray:
    """For each class, a distribution over the other classes that favours those with similar names."""
    nearness = np.zeros((count, count)) if names is None else _NEARNESS * names @ names.T
    np.fill_diagonal(nearness, -np.inf)
    return np.asarray(softmax(nearness, axis=1), dtype=np.float32)


def class_marginal(answers: np.ndarray, classes: int) -> np.ndarray:
    return (np.bincount(answers, minlength=classes) + 1) / (len(answers) + classes)


def remove_class_bias(probabilities: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The LLM's probabilities, less as much of its class bias as best fits what the prior `expected`."""
    if len(probabilities) < _FEWEST_TO_CENTRE:
        return probabilities
    scores = np.log(np.maximum(probabilities, 1e-38))
    options = [softmax(scores - share * scores.mean(0), axis=1) for share in (0, 0.5, 1)]
    surprise = expected / expected.mean(0)  # Naming the commonest class every time earns nothing.
    return np.asarray(
        max(options, key=lambda option: np.sqrt(surprise[np.arange(len(option)), option.argmax(1)]).sum())
    )


def estimate_noise(answers: np.ndarray, expected: np.ndarray, alike: np.ndarray) -> NoiseModel:
    """The likeliest mixture, given probabilities for these nodes from a model that did not see their answers."""
    rows = np.arange(len(answers))
    marginal = class_marginal(answers, len(alike))
    fits = np.stack([expected[rows, answers], (expected @ alike)[rows, answers], marginal[answers]], axis=1)
    shares = np.full(3, 1 / 3)
    for _ in range(_EM_STEPS):
        blame = shares * fits
        shares = ((blame / blame.sum(1, keepdims=True)).sum(0) + 1) / (len(answers) + 3)
    return NoiseModel(float(shares[0]), float(shares[1]))
