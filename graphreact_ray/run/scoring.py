"""Scoring predictions against true labels. A failed node counts as wrong, and a person's label is never scored."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.labels.resolve import BY_PERSON
from graphreact_ray.run.truth import Truth


def wilson_interval(hits: int, total: int) -> list[float]:
    """The 95% interval of a proportion."""
    from scipy.stats import binomtest

    return [float(end) for end in binomtest(hits, total).proportion_ci(method="wilson")]


def paired_p_value(only_first: int, only_second: int) -> float:
    """McNemar's exact test, two-sided."""
    from scipy.stats import binomtest

    return float(binomtest(only_first, only_first + only_second).pvalue) if only_first + only_second else 1.0


def score(truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """Return the accuracy, its interval and the macro F1.

    A node whose truth is `UNLABELLED` is not scored. A node that truly has no tag is scored, but "no tag" does not
    count as a class in the macro F1.
    """
    predicted = predicted[truth != UNLABELLED]
    truth = truth[truth != UNLABELLED]
    if not len(truth):
        return {"scored": 0, "accuracy": None, "accuracy_ci": None, "macro_f1": None}
    sizes = np.bincount(truth[truth >= 0])
    right = np.bincount(truth[(truth == predicted) & (truth >= 0)], minlength=len(sizes))
    predicted_sizes = np.bincount(predicted[predicted >= 0], minlength=len(sizes))[: len(sizes)]
    hits = int((truth == predicted).sum())
    return {
        "scored": len(truth),
        "accuracy": hits / len(truth),
        "accuracy_ci": wilson_interval(hits, len(truth)),
        "macro_f1": float(
            (2 * right[sizes > 0] / (sizes + predicted_sizes)[sizes > 0]).sum() / max(1, (sizes > 0).sum())
        ),
    }


def true_labels(rows: pa.Table, truth: Truth | None, predicted: np.ndarray) -> np.ndarray:
    """Return the class that each prediction is scored against, or `UNLABELLED` if it is not scored."""
    found = UNLABELLED if truth is None else truth.against(np.asarray(rows["node_index"]), predicted)
    return np.where(pc.equal(rows["stop_reason"], BY_PERSON), UNLABELLED, found)
