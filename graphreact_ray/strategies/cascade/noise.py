"""A model of the teacher's label noise, estimated without true labels."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from graphreact_ray.strategies.cascade.constants import NoiseConstants


@dataclass(frozen=True)
class NoiseModel:
    """The teacher names the true class, or a class like it, or else draws from its class marginal."""

    right: float
    near: float

    def sample_weight(self, constants: NoiseConstants) -> float:
        """An answer's weight in the student's fit."""
        often_right = min(1, self.right / constants.full_trust)
        seldom_near = min(1, self.right / (self.right + self.near) / constants.mostly_right)
        return float((often_right * seldom_near) ** constants.weight_exponent)

    def capped(self, probabilities: np.ndarray, constants: NoiseConstants) -> "NoiseModel":
        """No better than the teacher's own confidence allows.

        A weak teacher shares the prior's mistakes, so agreement alone would flatter it.
        """
        chance = 1 / probabilities.shape[1]
        sureness = max(float(probabilities.max(1).mean()) - chance, 1e-3) / (1 - chance)
        share = min(1, sureness**constants.overconfidence / self.right)
        return NoiseModel(share * self.right, share * self.near)

    def confusion(self, similarity: np.ndarray, marginal: np.ndarray) -> np.ndarray:
        uninformed = 1 - self.right - self.near
        mixed = self.right * np.eye(len(similarity)) + self.near * similarity + uninformed * marginal
        return np.asarray(mixed, dtype=np.float32)


def class_similarity(names: np.ndarray | None, count: int, constants: NoiseConstants) -> np.ndarray:
    """For each class, a distribution over the other classes that favours those with similar names."""
    nearness = np.zeros((count, count)) if names is None else constants.name_similarity_scale * names @ names.T
    np.fill_diagonal(nearness, -np.inf)
    return np.asarray(softmax(nearness, axis=1), dtype=np.float32)


def class_marginal(answers: np.ndarray, classes: int) -> np.ndarray:
    return (np.bincount(answers, minlength=classes) + 1) / (len(answers) + classes)


def remove_class_bias(probabilities: np.ndarray, expected: np.ndarray, constants: NoiseConstants) -> np.ndarray:
    """The teacher's probabilities, less as much of its class bias as best fits what the prior `expected`."""
    if len(probabilities) < constants.fewest_to_debias:
        return probabilities
    scores = np.log(np.maximum(probabilities, 1e-38))
    options = [softmax(scores - share * scores.mean(0), axis=1) for share in (0, 0.5, 1)]
    lift = expected / expected.mean(0)  # Naming the commonest class every time earns nothing.

    def agreement(option: np.ndarray) -> float:
        return float(np.sqrt(lift[np.arange(len(option)), option.argmax(1)]).sum())

    return np.asarray(max(options, key=agreement))


def estimate_noise(
    answers: np.ndarray, expected: np.ndarray, similarity: np.ndarray, constants: NoiseConstants
) -> NoiseModel:
    """The likeliest mixture, by EM, given probabilities from a model that did not see these nodes' answers."""
    rows = np.arange(len(answers))
    marginal = class_marginal(answers, len(similarity))
    likelihoods = np.stack([expected[rows, answers], (expected @ similarity)[rows, answers], marginal[answers]], axis=1)
    weights = np.full(3, 1 / 3)
    for _ in range(constants.em_steps):
        joint = weights * likelihoods
        responsibilities = joint / joint.sum(1, keepdims=True)
        weights = (responsibilities.sum(0) + 1) / (len(answers) + 3)
    return NoiseModel(float(weights[0]), float(weights[1]))
