"""Learning which nodes fit no class, and so get the label `policy.other`.

Before any evidence, the nodes that lie far from every class name are suspected. People's labels are taken as true. A
trusted teacher is believed too, also if it never gives that answer, until people's labels show it to miss such nodes.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from graphreact_ray.student.constants import OtherConstants
from graphreact_ray.student.interface import Examples, Features
from graphreact_ray.student.linear.model import OtherDetector
from graphreact_ray.student.prior import Prior
from graphreact_ray.student.regression import Affine

_GOOD_TEACHER = np.array([0.9, 0.01])  # the hit rate and false-alarm rate that a good teacher is assumed to have
_CERTAIN = np.array([1 - 1e-4, 1e-4])
_IMAGINED_ANSWERS = 2  # This many answers of a good teacher steady the estimates of the real one's rates.
_RATE_STEPS = 50


def untaught_detector(prior: Prior, sample: Features, column: int, constants: OtherConstants) -> OtherDetector:
    best = (sample.smoothed_directions @ prior.linear).max(1)
    deviation = max(float(best.std()), 1e-6)
    names = Affine(prior.linear / deviation, np.full(len(prior.bias), -best.mean() / deviation, np.float32))
    return OtherDetector(column, names, _start(sample.vectors.shape[1], constants))


def fit_detector(
    detector: OtherDetector, answers: Examples, known: Examples, trust: float, constants: OtherConstants
) -> OtherDetector:
    asked, labelled = detector.inputs(answers.nodes), detector.inputs(known.nodes)
    answered_other, truth = (each.probabilities[:, detector.column] for each in (answers, known))
    certain = np.tile(_CERTAIN, (len(truth), 1))
    rates = _GOOD_TEACHER
    if truth.any():
        rates = _error_rates(expit(asked @ _weights(labelled, truth, certain, constants)), answered_other)
    rates = trust * rates + (1 - trust) * 0.5  # Two equal rates mean that an answer says nothing.
    all_rates = np.vstack([certain, np.tile(rates, (len(asked), 1))])
    weights = _weights(np.vstack([labelled, asked]), np.append(truth, answered_other), all_rates, constants)
    return replace(detector, weights=weights, hit_rate=float(rates[0]), false_rate=float(rates[1]))


def _start(width: int, constants: OtherConstants) -> np.ndarray:
    return np.array([constants.typical_odds, constants.unfamiliar_slope, *[0] * width], np.float32)


def _weights(
    inputs: np.ndarray, answered_other: np.ndarray, rates: np.ndarray, constants: OtherConstants
) -> np.ndarray:
    """Return the likeliest weights under a normal prior. `rates` has each row's hit and false-alarm rates."""
    from scipy.optimize import minimize

    width = inputs.shape[1] - 2
    shares = np.repeat([constants.smoothed_share, 1 - constants.smoothed_share], width // 2)
    scales = np.sqrt([constants.odds_variance, constants.slope_variance, *(2 * constants.vector_variance * shares)])
    start = _start(width, constants)
    start_odds = inputs @ start
    scaled = inputs * scales
    hit_rate, false_rate = rates.T

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        other = expit(start_odds + scaled @ steps)
        answer_rate = false_rate + (hit_rate - false_rate) * other
        loss = steps @ steps / 2 - answered_other @ np.log(answer_rate) - (1 - answered_other) @ np.log1p(-answer_rate)
        slopes = (
            (answer_rate - answered_other)
            / (answer_rate * (1 - answer_rate))
            * (hit_rate - false_rate)
            * other
            * (1 - other)
        )
        return loss, steps + slopes @ scaled

    steps = minimize(loss_and_gradient, np.zeros(len(start)), jac=True, method="L-BFGS-B").x
    return np.asarray(start + scales * steps, dtype=np.float32)


def _error_rates(other: np.ndarray, answered_other: np.ndarray) -> np.ndarray:
    """Estimate the teacher's hit and false-alarm rates by EM, from each node's probability of fitting no class."""
    states = np.column_stack([other, 1 - other]).astype(float)
    rates = _GOOD_TEACHER
    for _ in range(_RATE_STEPS):
        if_other = answered_other[:, None] * states * rates / (states @ rates)[:, None]
        if_not = (1 - answered_other[:, None]) * states * (1 - rates) / (states @ (1 - rates))[:, None]
        rates = (if_other.sum(0) + _IMAGINED_ANSWERS * _GOOD_TEACHER) / ((if_other + if_not).sum(0) + _IMAGINED_ANSWERS)
    return np.array([max(rates), rates[1]])  # A teacher is never read as meaning the opposite.
