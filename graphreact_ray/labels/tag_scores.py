"""How well sets of tags match the true ones."""

from typing import Any

import numpy as np
from scipy.special import betaincinv


def tag_scores(predicted: Any, truth: Any) -> dict[str, Any]:
    """Return F1, precision and recall from two 0/1 matrices of nodes by tags, which may be dense or sparse."""
    both = predicted * truth
    hits, sizes = 2 * both.sum(1), predicted.sum(1) + truth.sum(1)
    if not sizes.sum():
        return dict.fromkeys(("micro_f1", "micro_f1_ci", "macro_f1", "precision", "recall"))
    f1 = float(hits.sum() / sizes.sum())
    guessed, true, right = (np.asarray(each.sum(0)) for each in (predicted, truth, both))
    return {
        "micro_f1": f1,
        "micro_f1_ci": _interval(hits, sizes),
        "macro_f1": float((2 * right[true > 0] / (guessed + true)[true > 0]).sum() / max(1, (true > 0).sum())),
        "precision": float(right.sum() / max(1, guessed.sum())),
        "recall": float(right.sum() / max(1, true.sum())),
    }


def _interval(hits: np.ndarray, sizes: np.ndarray) -> list[float]:
    """Return the 95% Clopper-Pearson interval of micro F1.

    A node's tags are often wrong together, so the interval uses an effective sample size, which comes from the variance
    between nodes. A few nodes that are all alike show no variance, so it is measured with four more nodes: two that are
    wholly right, and two that are wholly wrong.
    """
    f1, usual = hits.sum() / sizes.sum(), sizes[sizes > 0].mean()
    hits, sizes = np.append(hits, [usual, usual, 0, 0]), np.append(sizes, [usual] * 4)
    mean = hits.sum() / sizes.sum()
    variance = ((hits - mean * sizes) ** 2).sum() / sizes.sum() ** 2
    trials = max(1, mean * (1 - mean) / variance - 4)
    right, wrong = f1 * trials, (1 - f1) * trials
    low = betaincinv(right, wrong + 1, 0.025) if right else 0
    high = betaincinv(right + 1, wrong, 0.975) if wrong else 1
    return [float(low), float(high)]
