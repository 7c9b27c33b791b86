"""A set of nodes that can be promised to hold a share of one class. `docs/method.md` gives the formulas.

The candidates are the first nodes of a ranking. One falls short if `recall * missed - (1 - recall) * found` is
above 0. Each audited node gives an unbiased estimate of that sum, by importance sampling without replacement, and the
test in `betting` is made of those. A smaller set never holds more, so the candidates are
tested from the largest down, each with the whole risk.
"""

import math
from dataclasses import dataclass

import numpy as np

from graphreact_ray.audit.statistics.betting import wins

_BY_SCORE = 0.1  # of the draws. The rest are uniform, since a member may hide at any score.
_STAKE = 0.85  # the share of the wealth that one missed member would cost
_CANDIDATES = 200
_SPARE = 1.3  # times the labels that would do if the audit found no missed member


@dataclass(frozen=True)
class RecallOutcome:
    size: int  # of the smallest set that is promised, from the top of the ranking
    labels: int  # about how many the whole audit needs
    members: float  # about how many nodes the class has


def weights_of(scores: np.ndarray) -> np.ndarray:
    """At least 1."""
    return np.asarray(1 + scores * (_BY_SCORE / (1 - _BY_SCORE) / max(float(scores.mean()), 1e-12)), float)


def drawn(scores: np.ndarray, seed: int) -> np.ndarray:
    """Places in random order, each next one with a probability in proportion to its weight."""
    return np.argsort(np.random.default_rng(seed).exponential(size=len(scores)) / weights_of(scores))


def recall_promise(
    scores: np.ndarray, sample: np.ndarray, is_member: np.ndarray, known: int, recall: float, risk: float
) -> RecallOutcome:
    """`scores` are probabilities, in the nodes' ranking. `sample` is the start of `drawn`. Every set has `known` more.

    `is_member` is NaN for a node that was skipped, which counts as whatever is worse.
    """
    weights, guesses = weights_of(scores), scores.astype(float)
    left = weights.sum() - weights[sample].cumsum() + weights[sample]  # before each draw
    guessed = np.append(0, guesses.cumsum())

    def passes(size: int) -> bool:
        inside = sample < size
        member = np.where(np.isnan(is_member), ~inside, is_member)
        values = np.where(inside, recall - 1, recall)
        if (recall - 1) * known + values @ member + recall * (len(scores) - size - (~inside).sum()) <= 0:
            return True  # Even if every other node outside is a member.
        surprises = values * (member - guesses[sample] * inside)
        expected = (recall - 1) * (known + guessed[size]) + surprises.cumsum() - surprises
        estimates = expected + surprises * left / weights[sample]
        largest = np.maximum(expected + max(recall, 1 - recall) * left, 1e-9)
        return wins(np.log1p(-_STAKE * estimates / largest), risk)

    sizes = np.unique(np.geomspace(1, len(scores) + 1, _CANDIDATES).round().astype(int) - 1)[::-1].tolist()
    failed = next((at for at, size in enumerate(sizes) if not passes(size)), len(sizes))
    found = np.nan_to_num(is_member)
    members = known + guesses.sum() * (found.sum() + 1) / (guesses[sample].sum() + 1)
    exposure = _SPARE * math.log(1 / risk) * recall / (_STAKE * (1 - recall) * max(members, 1))
    labels = math.ceil(-np.expm1(-exposure * weights).sum())
    return RecallOutcome(sizes[failed - 1], labels, float(members))
