"""Accuracy, with its interval and its paired test. A failed node counts as wrong."""

from typing import Any

import numpy as np


def wilson_interval(hits: int, total: int) -> list[float]:
    """The 95% interval of a proportion."""
    from scipy.stats import binomtest

    return [float(end) for end in binomtest(hits, total).proportion_ci(method="wilson")]


def paired_p_value(only_first: int, only_second: int) -> float:
    """McNemar's exact test, two-sided."""
    from scipy.stats import binomtest

    return float(binomtest(only_first, only_first + only_second).pvalue) if only_first + only_second else 1.0


def score(truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """A node whose `truth` is negative is not scored."""
    predicted = predicted[truth >= 0]
    truth = truth[truth >= 0]
    if not len(truth):
        return {"scored": 0, "accuracy": None, "accuracy_ci": None, "macro_f1": None}
    from sklearn.metrics import f1_score

    hits = int((truth == predicted).sum())
    return {
        "scored": len(truth),
        "accuracy": hits / len(truth),
        "accuracy_ci": wilson_interval(hits, len(truth)),
        "macro_f1": float(f1_score(truth, predicted, labels=np.unique(truth), average="macro", zero_division=0)),
    }
