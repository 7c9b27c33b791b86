"""The test for a set of nodes that holds a promised share of one class. `docs/method.md` gives the idea.

Each candidate set is the top of a ranking. It falls short if `recall * missed - (1 - recall) * found` is above 0. Each
audited node gives an unbiased estimate of that sum, by importance sampling without replacement, and the test in
`betting.py` bets on those estimates. A smaller set never holds more members, so the candidates are tested from the
largest down, each with the whole risk.
"""

import math
from dataclasses import dataclass

import numpy as np

from graphreact_ray.audit.statistics.betting import wins

_BY_SCORE = 0.1  # This share of the draws follows the scores. The rest are uniform, since a member may have any score.
_STAKE = 0.85  # One missed member would cost this share of the wealth.
_CANDIDATES = 200
# This safety factor multiplies the number of labels that would suffice if the audit found no missed member.
_SPARE = 1.3


@dataclass(frozen=True)
class RecallOutcome:
    size: int  # The size of the smallest set, from the top of the ranking, that can be promised.
    labels: int  # About how many labels the whole audit needs.
    members: float  # About how many nodes the class has.


def weights_of(scores: np.ndarray) -> np.ndarray:
    """Return each node's sampling weight, which is at least 1."""
    return np.asarray(1 + scores * (_BY_SCORE / (1 - _BY_SCORE) / max(float(scores.mean()), 1e-12)), float)


def drawn(scores: np.ndarray, seed: int) -> np.ndarray:
    """Return the indices of `scores` in random order, each drawn with a probability in proportion to its weight."""
    return np.argsort(np.random.default_rng(seed).exponential(size=len(scores)) / weights_of(scores))


def recall_promise(
    scores: np.ndarray, sample: np.ndarray, is_member: np.ndarray, known: int, recall: float, risk: float
) -> RecallOutcome:
    """Return the smallest top part of the ranking that is certified to hold `recall` of the class.

    `scores` are probabilities, in the order of the ranking, and `sample` is the start of `drawn`. `known` counts the
    members outside the ranking, which every set includes. `is_member` is NaN for a skipped node, which counts as
    whichever answer is worse for the promise.
    """
    weights, guesses = weights_of(scores), scores.astype(float)
    left = weights.sum() - weights[sample].cumsum() + weights[sample]  # The weight left before each draw.
    guessed = np.append(0, guesses.cumsum())

    def passes(size: int) -> bool:
        inside = sample < size
        member = np.where(np.isnan(is_member), ~inside, is_member)
        values = np.where(inside, recall - 1, recall)
        if (recall - 1) * known + values @ member + recall * (len(scores) - size - (~inside).sum()) <= 0:
            return True  # The set passes even if every unaudited node outside it is a member.
        residuals = values * (member - guesses[sample] * inside)
        expected = (recall - 1) * (known + guessed[size]) + residuals.cumsum() - residuals
        estimates = expected + residuals * left / weights[sample]
        largest = np.maximum(expected + max(recall, 1 - recall) * left, 1e-9)
        return wins(np.log1p(-_STAKE * estimates / largest), risk)

    sizes = np.unique(np.geomspace(1, len(scores) + 1, _CANDIDATES).round().astype(int) - 1)[::-1].tolist()
    failed = next((at for at, size in enumerate(sizes) if not passes(size)), len(sizes))
    found = np.nan_to_num(is_member)
    members = known + guesses.sum() * (found.sum() + 1) / (guesses[sample].sum() + 1)
    exposure = _SPARE * math.log(1 / risk) * recall / (_STAKE * (1 - recall) * max(members, 1))
    labels = math.ceil(-np.expm1(-exposure * weights).sum())
    return RecallOutcome(sizes[failed - 1], labels, float(members))
