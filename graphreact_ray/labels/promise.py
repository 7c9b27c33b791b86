"""Which labels can be promised at a precision, from an audit that may be extended at any time.

This is Learn then Test (Angelopoulos et al., arXiv:2110.01052). Each candidate is the most confident so many percent
of the labels. It gets an exact sequential binomial test, whose risk is spent over the audit's length (Lan and DeMets,
1983). The candidates share the risk by the fallback procedure (Wiens, 2003): one that passes hands its share on.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import bdtr

RISK = 0.1
USUAL_AUDIT = 300
LARGEST_AUDIT = 10_000
_FIRST_AUDIT_SHARE = 0.8  # of the risk. Fresh audits share the rest, so that drawing again cannot buy a promise.
_PERCENTS = range(5, 101, 5)
# Where the tests may start, with their shares of the risk. A smaller candidate holds too few audited nodes to survive
# an error. The last rescues a good run whose confidence says little.
_STARTS = {20: 0.15, 40: 0.6, 60: 0.15, 100: 0.1}
_PLANNED_SHARE = 0.8  # of a test's risk is spent by the audit's planned size, most of it near the end
_FEWEST_ERRORS = 10  # An audit is planned to be at least so large that the precision would allow this many.


@dataclass(frozen=True)
class Design:
    """What the tests depend on. None of it may depend on the audit's answers."""

    precision: float
    planned: int = USUAL_AUDIT
    number: int = 1  # of this audit among the run's
    removed: int = 0  # nodes that have left the sampled set since; they may have been its best

    @property
    def risk(self) -> float:
        later = self.number * (self.number - 1)
        return RISK * ((1 - _FIRST_AUDIT_SHARE) / later if later else _FIRST_AUDIT_SHARE)


@dataclass(frozen=True)
class Promise:
    threshold: float | None  # the least confidence that is accepted; None if nothing can be promised
    more_labels: int | None = None  # then: about how many more the audit needs, or None if more would not help


def promise(population: np.ndarray, confidence: np.ndarray, is_right: np.ndarray, design: Design) -> Promise:
    """`population` has the confidence of every label. The other two are for a uniform sample, in the order drawn.

    Where classes have levels, those two have a row for each level from the top down, and `population` is for the top.
    A node is then judged at the deepest level whose confidence reaches the threshold.
    """
    if not len(population):
        return Promise(None)
    thresholds = np.quantile(population, 1 - np.array(_PERCENTS) / 100, method="lower")
    sizes = np.array([(population >= threshold).sum() for threshold in thresholds])
    confidence, is_right = np.atleast_2d(confidence, is_right)
    audited = confidence.shape[1]
    levels = [deepest_level(confidence, threshold) for threshold in thresholds]
    errors = [np.cumsum(~is_right[level, np.arange(audited)][level >= 0]) for level in levels]
    passed = _largest_passed(errors, sizes, design)
    if passed is not None:
        return Promise(float(thresholds[passed]))
    return Promise(None, _more_labels(errors, sizes, audited, design))


def deepest_level(confidence: np.ndarray, threshold: float) -> np.ndarray:
    """For each node, the last row of `confidence` that reaches the threshold, or -1. No row exceeds the one above."""
    return np.asarray((confidence >= threshold).sum(0) - 1)


def _largest_passed(errors: list[np.ndarray], sizes: np.ndarray, design: Design) -> int | None:
    """For each candidate, `errors` has the running count along its audited nodes, and `sizes` its number of labels."""
    planned = max(design.planned, _FEWEST_ERRORS / (1 - design.precision))
    largest = None
    risk = 0.0
    for at, (percent, counts, size) in enumerate(zip(_PERCENTS, errors, sizes.tolist(), strict=True)):
        risk += design.risk * _STARTS.get(percent, 0)
        if not risk:
            continue
        allowed = (1 - design.precision) * size / (size + design.removed)
        bounds = _boundary(risk, allowed, planned * size / sizes[-1], 2 ** len(counts).bit_length())
        if (counts < bounds[: len(counts)]).any():
            largest = at
        else:
            risk = 0.0
    return largest


@lru_cache(maxsize=256)
def _boundary(risk: float, allowed: float, planned: float, length: int) -> np.ndarray:
    """The test passes once the errors are fewer than this bound, after 1, 2, 3 and more nodes.

    If errors come at the `allowed` rate or faster, the chance that this ever happens is at most `risk`.
    """
    bounds = np.zeros(length, int)
    not_passed = np.ones(1)  # the chance of each count of errors
    spent = 0.0
    for at in range(length):
        not_passed = np.convolve(not_passed, [1 - allowed, allowed])
        progress = (at + 1) / planned
        share = _PLANNED_SHARE * progress**3 if progress <= 1 else 1 - (1 - _PLANNED_SHARE) / progress
        bounds[at] = np.searchsorted(not_passed.cumsum(), risk * share - spent, "right")
        spent += not_passed[: bounds[at]].sum()
        not_passed[: bounds[at]] = 0
    return bounds


def _more_labels(errors: list[np.ndarray], sizes: np.ndarray, audited: int, design: Design) -> int | None:
    """If errors keep coming at the same rate. A small audit's rates are drawn towards half of what is allowed."""
    allowed = 1 - design.precision
    if not audited:
        return min(LARGEST_AUDIT, max(USUAL_AUDIT, round(2 * _FEWEST_ERRORS / allowed)))
    so_far = [counts.max(initial=0) for counts in errors]
    rates = [(seen + 0.5) / (len(counts) + 1 / allowed) for seen, counts in zip(so_far, errors, strict=True)]
    more = 0
    while audited + more < LARGEST_AUDIT and min(rates) < allowed:
        more += math.ceil((audited + more) / 10)
        expected = [
            np.append(counts, seen + np.round(rate * np.arange(more * size // sizes[-1])))
            for counts, seen, rate, size in zip(errors, so_far, rates, sizes, strict=True)
        ]
        if _largest_passed(expected, sizes, design) is not None:
            return more
    return None


def weak_classes(predicted: np.ndarray, is_right: np.ndarray, precision: float) -> list[tuple[int, int, int]]:
    """The class, the labels that were right and those audited, where so few would be right by chance under `RISK`."""
    counts = np.bincount(predicted)
    hits = np.bincount(predicted[is_right], minlength=len(counts))
    p_values = bdtr(hits, counts, precision)
    return [(int(c), int(hits[c]), int(counts[c])) for c in np.argsort(p_values) if p_values[c] <= RISK]
