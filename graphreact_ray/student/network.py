"""A perceptron with one hidden layer. Its inputs have been propagated over the graph, as in SIGN (arXiv:2004.11198)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from graphreact_ray.student.constants import NetworkConstants
from graphreact_ray.student.interface import Features
from graphreact_ray.student.regression import Affine, stretched, unstretched

_STEPS = (100, 2000)  # The fewest and the most. The most take about ten seconds on one core.
_DECAYS = (0.9, 0.99)  # the decay rates of Adam's two moments


@dataclass(frozen=True)
class Network:
    hidden: Affine
    output: Affine

    def scores(self, nodes: Features) -> np.ndarray:
        return self.output(np.maximum(self.hidden(nodes.vectors), 0))


def trained(nodes: Features, targets: np.ndarray, constants: NetworkConstants) -> Network:
    """Train a network by Adam on the cross-entropy, with dropout. A row of `targets` sums to that node's weight."""
    rng = np.random.default_rng(0)
    vectors = stretched(nodes.vectors, constants.stretch)
    count, width = vectors.shape
    scale = np.float32(constants.input_scale)
    shapes = [(width, constants.hidden), (constants.hidden,), (constants.hidden, targets.shape[1]), targets.shape[1:]]
    values = [(len(shape) - 1) * rng.standard_normal(shape, np.float32) / math.sqrt(shape[0]) for shape in shapes]
    moments = [[np.zeros_like(value), np.zeros_like(value)] for value in values]
    steps = int(np.clip(constants.epochs * count / constants.batch, *_STEPS))
    kept = np.float32(1 - constants.dropout)
    for step in range(1, steps + 1):
        rows = rng.integers(count, size=constants.batch)
        inputs = vectors[rows] * (rng.random((len(rows), width), np.float32) < kept) * (scale / kept)
        hidden = inputs @ values[0] + values[1]
        is_active = (hidden > 0) * (rng.random(hidden.shape, np.float32) < kept) / kept
        hidden *= is_active
        wanted = targets[rows]
        errors = (softmax(hidden @ values[2] + values[3], axis=1) * wanted.sum(1, keepdims=True) - wanted) / len(rows)
        back = errors @ values[2].T * is_active
        gradients = [inputs.T @ back, back.sum(0), hidden.T @ errors, errors.sum(0)]
        rate = constants.learning_rate * min(step / 20, 1 - (step - 1) / steps)
        for value, gradient, (mean, square) in zip(values, gradients, moments, strict=True):
            mean += (1 - _DECAYS[0]) * (gradient - mean)
            square += (1 - _DECAYS[1]) * (gradient**2 - square)
            value -= rate * mean / (np.sqrt(square / (1 - _DECAYS[1] ** step)) + 1e-8)
    return Network(Affine(unstretched(scale * values[0], constants.stretch), values[1]), Affine(values[2], values[3]))
