"""A teacher's systematic errors, estimated without true labels."""

import numpy as np

from graphreact_ray.strategies.student.linear import CentredRidge, normalised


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
