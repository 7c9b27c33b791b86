"""The numbers behind a run's tables and charts."""

from typing import Any

import numpy as np

from graphreact_ray.graph.labels import UNLABELLED
from graphreact_ray.runs.scoring import wilson_interval

_MATRIX_CLASSES = 24
_BINS = 10


def by_class(rows: np.ndarray, classes: list[str]) -> list[dict[str, Any]]:
    """The classes that occur, largest first."""

    def count(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(values[values >= 0], None if weights is None else weights[values >= 0], len(classes))

    predicted = rows["predicted"]
    truth = rows["truth"]
    given = count(predicted)
    confidence = count(predicted, rows["confidence"])
    true = count(truth)
    hits = count(truth[truth == predicted])
    judged = count(predicted[truth != UNLABELLED])
    return [
        {
            "number": int(c),
            "name": classes[c],
            "given": given[c],
            "share": given[c] / len(rows),
            "confidence": confidence[c] / given[c] if given[c] else None,
            "true": true[c],
            "precision": hits[c] / judged[c] if judged[c] else None,
            "recall": hits[c] / true[c] if true[c] else None,
            "f1": 2 * hits[c] / (true[c] + judged[c]) if true[c] + judged[c] else None,
        }
        for c in np.lexsort((-given, -true))
        if given[c] or true[c]
    ]


def confusion(rows: np.ndarray, ranked: list[dict[str, Any]], classes: int) -> dict[str, Any]:
    """True classes by row and predicted ones by column. The last column is every other outcome."""
    shown = ranked[:_MATRIX_CLASSES]
    place = np.full(classes + 1, len(shown))  # The extra slot takes -1: no true label, or no answer.
    place[[entry["number"] for entry in shown]] = np.arange(len(shown))
    size = len(shown) + 1
    counts = np.bincount(place[rows["truth"]] * size + place[rows["predicted"]], minlength=size**2).reshape(size, size)
    return {"classes": shown, "counts": counts[:-1].tolist(), "has_other": bool(counts[:-1, -1].any())}


def by_confidence(rows: np.ndarray) -> list[dict[str, Any]]:
    rows = rows[rows["predicted"] >= 0]
    bins = np.minimum((rows["confidence"] * _BINS).astype(int), _BINS - 1)
    figures = []
    for number in np.unique(bins).tolist():
        inside = rows[bins == number]
        scored = int((inside["truth"] != UNLABELLED).sum())
        hits = int((inside["truth"] == inside["predicted"]).sum())
        figures.append(
            {
                "start": number / _BINS,
                "width": 1 / _BINS,
                "nodes": len(inside),
                "share": len(inside) / len(rows),
                "confidence": float(inside["confidence"].mean()),
                "accuracy": hits / scored if scored else None,
                "interval": wilson_interval(hits, scored) if scored else None,
            }
        )
    return figures
