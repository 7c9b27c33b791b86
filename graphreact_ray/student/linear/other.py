"""Learning which nodes fit no class, and so get the label `policy.other`.

Before any evidence, the nodes that lie far from every class name are suspected. People's labels are taken as true. The
teacher's answers are weighed by its hit rate and false-alarm rate, which are estimated from predictions that did not
see the answer.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from graphreact_ray.student.constants import OtherConstants
from graphreact_ray.student.interface import Examples, Features
from graphreact_ray.student.linear.model import OtherDetector
from graphreact_ray.student.prior import Prior
from graphreact_ray.student.regression import Affine

_GOOD_TEACHER = np.array([0.8, 0.05])  # the hit rate and false-alarm rate that a good teacher is assumed to have
_CERTAIN = np.array([1 - 1e-4, 1e-4])
_FOLDS = 4
_RAISES = 25  # how many values up to `most_raise` are tried
_RATE_ROUNDS = 3
_RATE_STEPS = 50


def untaught_detector(prior: Prior, sample: Features, column: int, constants: OtherConstants) -> OtherDetector:
    best = (sample.smoothed_directions @ prior.linear).max(1)
    deviation = max(float(best.std()), 1e-6)
    names = Affine(prior.linear / deviation, np.full(len(prior.bias), -best.mean() / deviation, np.float32))
    return OtherDetector(column, names, _start(sample.vectors.shape[1], constants))


def fit_detector(
    detector: OtherDetector, answers: Examples, known: Examples, constants: OtherConstants
) -> OtherDetector:
    asked = detector.inputs(answers.nodes)
    labelled = detector.inputs(known.nodes)
    answered_other = _other_probabilities(answers, detector.column, constants)
    truth = known.probabilities[:, detector.column]

    def fitted(used: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """Fit the weights to people's labels and to the answers that `used` selects."""
        all_rates = np.repeat([_CERTAIN, rates], [len(truth), used.sum()], axis=0)
        return _weights(
            np.vstack([labelled, asked[used]]), np.append(truth, answered_other[used]), all_rates, constants
        )

    folds = np.arange(len(answered_other)) % _FOLDS
    unseen = expit(asked @ fitted(np.zeros(len(answered_other), bool), _GOOD_TEACHER))
    rates = _error_rates(unseen, answered_other, constants)
    for _ in range(_RATE_ROUNDS):
        for fold in np.unique(folds):
            unseen[folds == fold] = expit(asked[folds == fold] @ fitted(folds != fold, rates))
        rates = _error_rates(unseen, answered_other, constants)
    weights = fitted(np.ones(len(answered_other), bool), rates)
    return replace(detector, weights=weights, hit_rate=float(rates[0]), false_rate=float(rates[1]))


def _other_probabilities(answers: Examples, column: int, constants: OtherConstants) -> np.ndarray:
    """Return the teacher's probability, for each answered node, that no class fits.

    A small model hardly ever puts that answer first, though it ranks the nodes well. Its odds are then raised towards
    the typical ones. The factor is bounded, so that a teacher which is sure that classes fit still counts.
    """
    answered_other = answers.probabilities[:, column]
    if not len(answered_other) or (answers.classes == column).mean() >= constants.reluctant_share:
        return answered_other
    raised = expit(logit(answered_other) + np.linspace(0, constants.most_raise, _RAISES)[:, None])
    return np.asarray(raised[np.abs(raised.mean(1) - expit(constants.typical_odds)).argmin()])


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


def _error_rates(other: np.ndarray, answered_other: np.ndarray, constants: OtherConstants) -> np.ndarray:
    """Estimate the teacher's hit and false-alarm rates by EM, from each node's probability of fitting no class."""
    states = np.column_stack([other, 1 - other]).astype(float)
    rates = _GOOD_TEACHER
    for _ in range(_RATE_STEPS):
        if_other = answered_other[:, None] * states * rates / (states @ rates)[:, None]
        if_not = (1 - answered_other[:, None]) * states * (1 - rates) / (states @ (1 - rates))[:, None]
        pseudo_count = constants.rate_pseudo_count
        rates = (if_other.sum(0) + pseudo_count * _GOOD_TEACHER) / (if_other.sum(0) + if_not.sum(0) + pseudo_count)
    return np.array([max(rates), rates[1]])  # A teacher is never read as meaning the opposite.
