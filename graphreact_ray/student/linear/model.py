"""The linear student's weights, and how they give probabilities."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from graphreact_ray.student.constants import StudentConstants
from graphreact_ray.student.interface import Features
from graphreact_ray.student.network import Network
from graphreact_ray.student.prior import Prior
from graphreact_ray.student.regression import Affine, normalised

_LEAST = 1e-4  # the probability left to a class whose corrected estimate is 0 or less


@dataclass(frozen=True)
class Taught:
    """The prior, mixed with an imitation of the teacher. With no imitation it is the prior alone."""

    prior: Prior
    constants: StudentConstants
    inverse_temperature: float
    teacher_weight: float = 0.0
    imitation: Affine | None = None  # With `prior_share` times the prior, it predicts the teacher's answer.
    prior_share: float = 0.0
    clusters: Affine | None = None

    def mixture(self, imitated: np.ndarray, prior: np.ndarray) -> np.ndarray:
        floor = self.constants.floor / prior.shape[1]
        teacher = normalised((np.maximum(imitated + self.prior_share * prior, 0) + floor) ** self.constants.exponent)
        return np.asarray(self.teacher_weight * teacher + (1 - self.teacher_weight) * prior)

    def scores(self, nodes: Features) -> np.ndarray:
        mixed = nodes.prior if self.imitation is None else self.mixture(self.imitation(nodes.vectors), nodes.prior)
        scores = np.log(mixed + 1e-30)
        if self.clusters is not None:
            scores += self.clusters(nodes.vectors) / self.constants.anchor
        return np.asarray(scores)

    def from_scores(self, scores: np.ndarray) -> np.ndarray:
        return self.prior.shrunk(softmax(self.inverse_temperature * scores, axis=1), 1 - self.teacher_weight)

    def probabilities(self, nodes: Features) -> np.ndarray:
        return self.from_scores(self.scores(nodes))


@dataclass(frozen=True)
class OtherDetector:
    """Logistic regression for `policy.other`: whether a node fits none of the classes."""

    column: int  # the position of `policy.other` among the run's classes
    names: Affine  # a score for each class from a smoothed direction, scaled so that the best is a z-score
    weights: np.ndarray  # one for each column of `inputs`
    hit_rate: float = 0.5  # how often the teacher answers `policy.other` for a node that fits no class
    false_rate: float = 0.5  # how often it does so for a node that fits some class

    def inputs(self, nodes: Features) -> np.ndarray:
        """Return a row for each node: a constant, its distance from the nearest class name, and its vectors."""
        unfamiliar = -self.names(nodes.smoothed_directions).max(1)
        return np.column_stack([np.ones_like(unfamiliar), unfamiliar, nodes.vectors])

    def probability(self, nodes: Features) -> np.ndarray:
        odds = self.inputs(nodes) @ self.weights
        if nodes.answers is not None:
            other_probability = nodes.answers[:, self.column]
            odds += other_probability * np.log(self.hit_rate / self.false_rate)
            odds += (nodes.answers.sum(1) - other_probability) * np.log((1 - self.hit_rate) / (1 - self.false_rate))
        return np.asarray(expit(odds), dtype=np.float32)


@dataclass(frozen=True)
class Blend:
    """The whole model: the prior, what the teacher taught, any network, and the correction from people's labels."""

    untaught: Taught
    taught: Taught
    network: Network | None = None
    network_share: float = 0.0
    taught_share: float = 1.0  # People's labels lower this if `untaught` fits them better.
    # The weight of the teacher's answer for a node, if every node was asked about. People's labels can lower it too.
    own_share: float = 1.0
    correction: np.ndarray | None = None  # weights that predict what is left of the errors on known labels
    exponent: float = 1.0  # This power restores the confidence that a correction scatters over the classes.
    other: OtherDetector | None = None

    @property
    def teacher_weight(self) -> float:
        return self.taught_share * self.taught.teacher_weight

    def probabilities(self, nodes: Features) -> np.ndarray:
        if self.other is None:
            return self._if_a_class_fits(nodes)
        column = self.other.column
        answers = None if nodes.answers is None else without_class(nodes.answers, column)
        other = self.other.probability(nodes)
        probabilities = without_class(self._if_a_class_fits(replace(nodes, answers=answers)), column)
        probabilities *= 1 - other[:, None]
        probabilities[:, column] = other
        return probabilities

    def _if_a_class_fits(self, nodes: Features) -> np.ndarray:
        probabilities = self.taught.probabilities(nodes)
        if self.network:
            probabilities += self.network_share * (softmax(self.network.scores(nodes), axis=1) - probabilities)
        if self.taught_share < 1:
            probabilities += (1 - self.taught_share) * (self.untaught.probabilities(nodes) - probabilities)
        if nodes.answers is not None:
            probabilities += self.own_share * nodes.answers.any(1, keepdims=True) * (nodes.answers - probabilities)
        if self.correction is None:
            return probabilities
        return sharpened(probabilities + nodes.vectors @ self.correction, self.exponent)


def sharpened(estimates: np.ndarray, exponent: float) -> np.ndarray:
    """Turn a regression's estimates into probabilities, after raising them to the power `exponent`."""
    return normalised(np.maximum(estimates, _LEAST) ** exponent)


def without_class(probabilities: np.ndarray, column: int) -> np.ndarray:
    """Return the probabilities with one class ruled out. A row that has no other class becomes zeros."""
    rest = probabilities * (np.arange(probabilities.shape[1]) != column)
    return np.asarray(rest / np.maximum(rest.sum(1, keepdims=True), 1e-30))
