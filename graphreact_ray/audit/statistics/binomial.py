"""The exact sequential binomial test, which spends its risk over the length of an audit (Lan and DeMets, 1983)."""

import math
from functools import lru_cache

import numpy as np

_PLANNED_SHARE = 0.8  # This share of a test's risk is spent by the audit's planned size, mostly near the end.


@lru_cache(maxsize=512)
def passing_bounds(risk: float, allowed: float, planned: float, length: int) -> np.ndarray:
    """Return a bound for each sample size from 1 to `length`. The test passes once the errors are below the bound.

    If errors come at the `allowed` rate or faster, the chance that this ever happens is at most `risk`.
    """
    bounds = np.zeros(length, int)
    most = math.ceil(allowed * length) + 1  # No bound is higher.
    not_passed = np.ones(1)  # The probability of having each count of errors without having passed yet.
    spent = 0.0
    for at in range(length):
        not_passed = np.convolve(not_passed, [1 - allowed, allowed])[:most]
        progress = (at + 1) / planned
        share = _PLANNED_SHARE * progress**3 if progress <= 1 else 1 - (1 - _PLANNED_SHARE) / progress
        bounds[at] = np.searchsorted(not_passed.cumsum(), risk * share - spent, "right")
        spent += not_passed[: bounds[at]].sum()
        not_passed[: bounds[at]] = 0
    return bounds
