"""Measuring and removing a teacher's class bias, which is its preference for some classes whatever the node."""

import numpy as np


def remove_class_bias(probabilities: np.ndarray) -> np.ndarray:
    """Divide each answer by the classes' mean probabilities, as batch calibration does.

    The probability that an answer gives to all classes alike favours none of them, so it is left as it is. An answer
    that only names a class and a confidence is therefore unchanged.
    """
    floor = probabilities.min(1, keepdims=True)
    above = probabilities - floor
    mass = above.sum(1, keepdims=True)
    means = ((above / np.maximum(mass, 1e-30)).sum(0) + 1) / (len(above) + above.shape[1])
    scaled = above / means
    return np.asarray(floor + mass * (scaled / np.maximum(scaled.sum(1, keepdims=True), 1e-30)))


def swayed_share(probabilities: np.ndarray, named: np.ndarray | None = None) -> float:
    """Return the share of answers that name another class once the bias is removed. A weak model has many.

    `named` is above 0 for the classes that each answer names; by default its likeliest.
    """
    unbiased = remove_class_bias(probabilities).argmax(1)
    is_swayed = unbiased != probabilities.argmax(1) if named is None else named[np.arange(len(named)), unbiased] == 0
    return float(is_swayed.mean())
