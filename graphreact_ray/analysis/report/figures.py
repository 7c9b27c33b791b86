"""The numbers behind a run's tables, charts and drawings."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphreact_ray.analysis.explain import Mention, NodeExplanation
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.scores import wilson_interval

_MATRIX_CLASSES = 24
_BINS = 10
_SCORES = ("precision", "recall", "f1")
_MOST_DOTS = 14


def by_class(rows: np.ndarray, classes: list[str]) -> list[dict[str, Any]]:
    """The classes that occur, largest first."""
    from sklearn.metrics import precision_recall_fscore_support

    labelled = rows[rows["predicted"] >= 0]
    given = np.bincount(labelled["predicted"], minlength=len(classes))
    confidence = np.bincount(labelled["predicted"], labelled["confidence"], len(classes))
    *scores, true = precision_recall_fscore_support(*_scored(rows), labels=range(len(classes)), zero_division=np.nan)
    return [
        {"number": int(c), "name": classes[c], "given": given[c], "share": given[c] / len(rows), "true": int(true[c])}
        | {"confidence": confidence[c] / given[c] if given[c] else None}
        | {name: None if np.isnan(of[c]) else of[c] for name, of in zip(_SCORES, scores, strict=True)}
        for c in np.lexsort((-given, -true))
        if given[c] or true[c]
    ]


def confusion(rows: np.ndarray, ranked: list[dict[str, Any]]) -> dict[str, Any]:
    """True classes by row and predicted ones by column. The last column is every other outcome."""
    from sklearn.metrics import confusion_matrix

    shown = [entry["number"] for entry in ranked[:_MATRIX_CLASSES]]
    truth, predicted = (np.where(np.isin(classes, shown), classes, -1) for classes in _scored(rows))
    counts = confusion_matrix(truth, predicted, labels=[*shown, -1])[:-1]
    return {"classes": ranked[:_MATRIX_CLASSES], "counts": counts.tolist(), "has_other": bool(counts[:, -1].any())}


def _scored(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """True and predicted classes, with one row of neither, since scikit-learn refuses an empty list."""
    rows = rows[rows["truth"] != UNLABELLED]
    return np.append(rows["truth"], -1), np.append(rows["predicted"], -1)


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


@dataclass(frozen=True)
class Dot:
    mention: Mention
    x: float  # from -1 to 1, with the explained node at the origin
    y: float


@dataclass(frozen=True)
class Drawing:
    dots: list[Dot]
    edges: list[tuple[float, float, float, float]]  # edges of the graph between any two of the nodes shown
    unlinked: list[Dot]  # found by similarity, with no edge to the explained node


def draw(explanation: NodeExplanation, reader: GraphReader | None) -> Drawing:
    mentions = list({mention.id: mention for mention in explanation.mentions}.values())[:_MOST_DOTS]
    angles = [2 * math.pi * (at + 0.5) / len(mentions) for at in range(len(mentions))]
    dots = [Dot(mention, -math.sin(angle), -math.cos(angle)) for mention, angle in zip(mentions, angles, strict=True)]
    if reader is None:
        return Drawing(dots, [], dots)
    nodes = np.array([explanation.node, *(mention.index for mention in mentions)])
    linked = reader.gather("linked", nodes, nodes)
    places = [(0.0, 0.0), *((d.x, d.y) for d in dots)]
    walked = {
        mention.id for step in explanation.steps if step["action"] == "topological" for mention in step["retrieved"]
    }
    unlinked = [dot for dot, edge in zip(dots, linked[0, 1:], strict=True) if not edge and dot.mention.id not in walked]
    return Drawing(dots, [(*places[a], *places[b]) for a, b in np.argwhere(np.triu(linked))], unlinked)
