"""Which labels can be promised at a precision, from an audit.

This is Learn then Test (Angelopoulos et al., arXiv:2110.01052). Each candidate is the most confident so many percent
of the labels, and gets an exact binomial test. The candidates share the risk by the fallback procedure (Wiens, 2003):
one that passes hands its share on to the next.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

RISK = 0.1
_COVERAGES = np.arange(1, 21) / 20
_LAST_START = 0.6  # A run that can promise more than this mostly passes the earlier tests, and inherits their risk.
_LATER_SHARE = 0.35  # of the risk, for starting again after a failed test
_WHOLE_SHARE = 0.15  # for accepting every label, which rescues a good run whose confidence says little
_LARGEST_AUDIT = 1_000_000


@dataclass(frozen=True)
class Promise:
    threshold: float | None  # the least confidence that is accepted; None if nothing can be promised
    more_labels: int | None = None  # then: about how many more the audit needs, or None if more would not help


def promise(population: np.ndarray, confidence: np.ndarray, is_right: np.ndarray, precision: float) -> Promise:
    """`population` has the confidence of every label, and the other two are for a uniform sample of them.

    Where classes have levels, those two have a row for each level from the top down, and `population` is for the top.
    A node is then judged at the deepest level whose confidence reaches the threshold.
    """
    if not len(population):
        return Promise(None)
    thresholds = np.quantile(population, 1 - _COVERAGES, method="lower")
    confidence, is_right = np.atleast_2d(confidence, is_right)
    audited = confidence.shape[1]
    levels = np.array([deepest_level(confidence, threshold) for threshold in thresholds])
    inside = levels >= 0
    counts = inside.sum(1)
    errors = (inside & ~is_right[levels, np.arange(audited)]).sum(1)
    passed = _largest_passed(counts, errors, audited, precision)
    if passed is not None:
        return Promise(float(thresholds[passed]))
    return Promise(None, _more_labels(counts, errors, audited, precision))


def deepest_level(confidence: np.ndarray, threshold: float) -> np.ndarray:
    """For each node, the last row of `confidence` that reaches the threshold, or -1. No row exceeds the one above."""
    return np.asarray((confidence >= threshold).sum(0) - 1)


def _largest_passed(counts: np.ndarray, errors: np.ndarray, audited: int, precision: float) -> int | None:
    p_values = bdtr(errors, counts, 1 - precision)
    largest = None
    risk = 0.0
    for at, share in enumerate(_shares(audited, precision)):
        risk += RISK * share
        if p_values[at] <= risk and risk:
            largest = at
        else:
            risk = 0.0
    return largest


def _shares(audited: int, precision: float) -> np.ndarray:
    """Each candidate's own share of the risk. They depend on the audit's size, and not on what it found.

    A candidate with too few audited nodes to survive one error gets none, unless all are so small.
    """
    survives = bdtr(1, np.maximum(1, (_COVERAGES * audited).astype(int)), 1 - precision) <= RISK / 2
    first = int(survives.argmax()) if survives.any() else len(_COVERAGES) - 1
    shares = np.zeros(len(_COVERAGES))
    later = (np.arange(len(_COVERAGES)) > first) & (_COVERAGES <= _LAST_START)
    shares[later] = _LATER_SHARE / max(1, later.sum())
    shares[-1] = _WHOLE_SHARE
    shares[first] += 1 - shares.sum()
    return shares


def _more_labels(counts: np.ndarray, errors: np.ndarray, audited: int, precision: float) -> int | None:
    """If errors keep coming at the same rate. A small audit's rates are drawn towards half of what is allowed."""
    allowed = 1 - precision
    made_up = 1 / allowed
    rates = (errors + made_up * allowed / 2) / (counts + made_up)
    size = audited
    while size < _LARGEST_AUDIT:
        size += max(1, size // 20)
        expected = (_COVERAGES * size).astype(int)
        if _largest_passed(expected, np.round(rates * expected).astype(int), size, precision) is not None:
            return size - audited
    return None


def weak_classes(predicted: np.ndarray, is_right: np.ndarray, precision: float) -> list[tuple[int, int, int]]:
    """The class, the labels that were right and those audited, where so few would be right by chance under `RISK`."""
    counts = np.bincount(predicted)
    hits = np.bincount(predicted[is_right], minlength=len(counts))
    p_values = bdtr(hits, counts, precision)
    return [(int(c), int(hits[c]), int(counts[c])) for c in np.argsort(p_values) if p_values[c] <= RISK]
