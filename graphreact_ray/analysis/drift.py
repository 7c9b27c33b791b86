"""Whether new nodes look unlike old ones. Two tests look at their texts' vectors, and either one is enough."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from graphreact_ray.graph.format import unit_rows
from graphreact_ray.students.regression import CentredRidge

_FEWEST_OLD = 20
_FAR = 0.05  # A node is far if only this share of the old ones are as far from their own nearest.
_RISK = 0.001  # of each test, so that a daily job is warned by chance about once in a year or two
# In a large sample any small change is certain. These two say how large a change is worth a warning.
_LEAST_FAR_SHARE = 0.15
_LEAST_SEPARATION = 0.7


@dataclass(frozen=True)
class Drift:
    far_share: float  # of the new nodes, those that are far from every old one; `_FAR` by chance
    separation: float  # how often a classifier ranks a new node above an old one; a half by chance
    is_unlike: bool


def measure_drift(old: np.ndarray, new: np.ndarray) -> Drift | None:
    """From a random sample of each."""
    if len(old) < _FEWEST_OLD or not len(new):
        return None
    centre = old.mean(0)
    old = unit_rows(old - centre)
    new = unit_rows(new - centre)
    far, far_p_value = _far_share(old, new)
    separation, separation_p_value = _separation(old, new)
    are_far = far >= _LEAST_FAR_SHARE and far_p_value <= _RISK
    are_apart = separation >= _LEAST_SEPARATION and separation_p_value <= _RISK
    return Drift(far, separation, are_far or are_apart)


def _far_share(old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    among_old = old @ old.T
    np.fill_diagonal(among_old, -1)
    threshold = np.quantile(among_old.max(1), _FAR, method="lower") - 1e-4  # Equal texts differ by rounding.
    far = int(((new @ old.T).max(1) < threshold).sum())
    return far / len(new), float(bdtrc(far - 1, len(new), _FAR))


def _separation(old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    """The area under the curve of leave-one-out scores, and Mann and Whitney's test of it."""
    from scipy.stats import mannwhitneyu

    is_new = np.arange(len(old) + len(new)) >= len(old)
    departures = (is_new - is_new.mean())[:, None]
    scores = CentredRidge(np.vstack([old, new]), penalty=1.0).left_out(departures)[:, 0]
    test = mannwhitneyu(
        scores[is_new], scores[~is_new], use_continuity=False, alternative="greater", method="asymptotic"
    )
    return float(test.statistic / (len(old) * len(new))), float(test.pvalue)
