"""Learning from a teacher's answers, whose systematic errors are estimated without true labels."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from graphreact_ray.students.constants import CascadeConstants
from graphreact_ray.students.interface import Examples, Features
from graphreact_ray.students.linear.model import Taught
from graphreact_ray.students.regression import Affine, CentredRidge, discriminants, normalised

_SINKHORN_STEPS = 10
_INVERSE_TEMPERATURES = np.geomspace(0.2, 10, 41).tolist()
_CALIBRATION_NODES = 2000


def imitating(untaught: Taught, sample: Features, answers: Examples, constants: CascadeConstants) -> Taught:
    """`sample` stands for the whole graph, in random order. `answers` have had their class bias removed."""
    if not len(answers.nodes):
        return untaught
    ridge = CentredRidge(answers.nodes.vectors, constants.student.ridge)
    weight = _teacher_weight(ridge, answers, constants.student.prior_odds)
    if not weight:
        return untaught
    # Removing the class bias evened out the classes' sizes. The prior restores them, as far as it is trusted.
    class_sizes = sample.prior.sum(0) + 1
    imitation, left_out = _imitate(ridge, normalised(answers.probabilities * class_sizes ** (1 - weight)))
    taught = replace(untaught, teacher_weight=weight, imitation=imitation)
    taught = replace(taught, clusters=_clusters(taught, sample, constants))

    # Confidence rises above the prior's as far as unseen answers can be foretold. Their number does not raise it.
    foretold = (taught.mixture(left_out, answers.nodes.prior).argmax(1) == answers.classes).mean()
    prior_confidence = untaught.probabilities(sample).max(1).mean()
    return _with_confidence(taught, sample, prior_confidence + weight * max(0, foretold - prior_confidence))


def _teacher_weight(ridge: CentredRidge, answers: Examples, prior_odds: float) -> float:
    """The teacher's share of the mixture, by how predictable its answers are from the nodes' vectors.

    The yardstick is the guess from the class names. Like the teacher, and unlike the prior, it was not fitted to the
    clusters, and does not see the neighbours.
    """
    teacher = predictability(ridge, answers.classes)
    names = predictability(ridge, answers.nodes.own_guess)
    chance = 1 / len(answers.nodes)
    return teacher / (teacher + prior_odds * names + chance)


def _imitate(ridge: CentredRidge, answers: np.ndarray) -> tuple[Affine, np.ndarray]:
    """A model of the answers, and what it would have predicted for each without having seen it."""
    shares = answers.mean(0)
    departures = answers - shares
    weights = ridge.weights(departures)
    left_out = ridge.left_out(departures)
    informed = shares - background_rates(answers, left_out)
    return Affine(weights, informed - ridge.middle @ weights), informed + left_out


def _clusters(taught: Taught, sample: Features, constants: CascadeConstants) -> Affine:
    """EM for a Gaussian mixture on the principal components, anchored to `taught` and held to its class shares.

    A teacher's confusions cut across clusters, so moving each boundary into a gap undoes some of them.
    """
    centred = sample.vectors - sample.vectors.mean(0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, -constants.student.components :]
    components = sample.vectors @ axes
    anchored = constants.student.anchor * taught.scores(sample)
    counts = np.bincount(anchored.argmax(1), minlength=anchored.shape[1]) + 1
    memberships = softmax(anchored, axis=1)
    weight = taught.teacher_weight
    for _ in range(constants.student.cluster_rounds):
        found = discriminants(components, memberships, constants.prior.ridge, constants.prior.class_pseudo_count)
        memberships, shift = _with_shares(anchored + weight * found(components), counts / counts.sum())
    return Affine(weight * axes @ found.weights, weight * found.bias + shift)


def _with_shares(scores: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities whose class means are near `shares`, and the shift of the scores that gives them (Sinkhorn)."""
    probabilities = softmax(scores, axis=1) + 1e-12
    shift = np.zeros(len(shares), np.float32)
    for _ in range(_SINKHORN_STEPS):
        ratios = (shares / probabilities.mean(0)).astype(np.float32)
        probabilities = normalised(probabilities * ratios)
        shift += np.log(ratios)
    return probabilities, shift


def _with_confidence(taught: Taught, sample: Features, mean_confidence: float) -> Taught:
    scores = taught.scores(sample)[:_CALIBRATION_NODES]
    options = [replace(taught, inverse_temperature=value) for value in _INVERSE_TEMPERATURES]
    return min(options, key=lambda option: abs(option.from_scores(scores).max(1).mean() - mean_confidence))


def remove_class_bias(probabilities: np.ndarray) -> np.ndarray:
    """Divide by each class's mean probability, as batch calibration does. It leaves a certain answer as it is."""
    classes = probabilities.shape[1]
    means = (probabilities.sum(0) + 1) / (len(probabilities) + classes)
    return normalised(probabilities / means)


def background_rates(answers: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """How often the teacher names each class among the half of the nodes that look least like it.

    A teacher in doubt falls back on a few classes. `expected` must come from a model that did not see the answer.
    """
    unlike = expected <= np.median(expected, axis=0)
    return np.asarray((answers * unlike).sum(0) / unlike.sum(0))


def predictability(ridge: CentredRidge, classes: np.ndarray) -> float:
    """The share of the variance in some nodes' classes that the other nodes' classes foretell: leave-one-out R².

    It is 0 for random classes, and for a single one.
    """
    departures = (classes[:, None] == np.unique(classes)).astype(np.float32)
    departures -= departures.mean(0)
    if not departures.any():
        return 0.0
    return max(0.0, float(1 - ((departures - ridge.left_out(departures)) ** 2).sum() / (departures**2).sum()))
