"""The numbers behind a run's tables and charts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.labels.space import NO_CLASS
from graphreact_ray.labels.tag_scores import tag_scores
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run.scoring import score
from graphreact_ray.run.store import PREDICTIONS
from graphreact_ray.run.truth import TagTruth

_MATRIX_CLASSES = 24
_BINS = 10
_SCORES = ("precision", "recall", "f1")


def by_class(rows: np.ndarray, classes: list[str]) -> list[dict[str, Any]]:
    """Return figures for each class that occurs, largest first. Mean confidence leaves out people's labels."""
    from sklearn.metrics import precision_recall_fscore_support

    labelled = rows[rows["predicted"] >= 0]
    given = np.bincount(labelled["predicted"], minlength=len(classes))
    by_model = labelled[~labelled["by_person"]]
    confidence, counted = (
        np.bincount(by_model["predicted"], each, len(classes)) for each in (by_model["confidence"], None)
    )
    *scores, true = precision_recall_fscore_support(*_scored(rows), labels=range(len(classes)), zero_division=np.nan)
    return [
        {"number": int(c), "name": classes[c], "given": given[c], "share": given[c] / len(rows), "true": int(true[c])}
        | {"confidence": confidence[c] / counted[c] if counted[c] else None}
        | {name: None if np.isnan(values[c]) else values[c] for name, values in zip(_SCORES, scores, strict=True)}
        for c in np.lexsort((-given, -true))
        if given[c] or true[c]
    ]


def by_tag(scored_run: ScoredRun) -> dict[str, Any]:
    """Return the scores of all tags together, and under `classes` each tag's figures, as `by_class` gives them.

    A tag's `share` is the share of the nodes that have it.
    """
    tags, space = scored_run.tags, scored_run.run.space
    true_tags = scored_run.truth
    predicted, truth = (
        true_tags.scored(tags, scored_run.rows) if isinstance(true_tags, TagTruth) else (tags[:0], tags[:0])
    )
    predicted_counts, true, right = (np.asarray(each.sum(0)) for each in (predicted, truth, predicted * truth))
    given, counted = np.zeros((2, len(space)), int)
    confidence = np.zeros(len(space))
    for probabilities, by_person in _probabilities_without_audit(scored_run):
        chosen = space.chosen(probabilities)
        given += chosen.sum(0)
        counted += chosen[~by_person].sum(0)
        confidence += (probabilities * chosen)[~by_person].sum(0)
    classes = [
        {"number": c, "name": space.classes[c], "given": given[c], "share": given[c] / tags.shape[0], "true": true[c]}
        | {"confidence": confidence[c] / counted[c] if counted[c] else None}
        | {
            name: right[c] / totals[c] if totals[c] else None
            for name, totals in (("precision", predicted_counts), ("recall", true))
        }
        for c in np.lexsort((-given, -true)).tolist()
    ]
    return tag_scores(predicted, truth) | {"classes": classes}


def _probabilities_without_audit(scored_run: ScoredRun) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of probabilities as they would be without an audit, with whether a person labelled each row."""
    places, audit = scored_run.under_audit
    yield audit.probabilities, np.zeros(len(audit), bool)
    is_audited = np.isin(np.arange(len(scored_run.rows)), places)
    for number, table in scored_run.run.store.parts().each(PREDICTIONS, ["probabilities"]):
        inside = scored_run.rows["part"] == number
        kept = ~is_audited[inside]
        yield scored_run.run.space.matrix(table)[kept], scored_run.rows["by_person"][inside][kept]


@dataclass(frozen=True, eq=False)
class Confusion:
    """A confusion matrix: true classes by row, predicted ones by column. The last of each holds all other outcomes."""

    name: str
    names: list[str]
    counts: np.ndarray
    cells: np.ndarray  # Each node's index in the flattened `counts`, or -1 if it is not scored.

    @classmethod
    def of(cls, name: str, rows: np.ndarray, classes: list[str]) -> "Confusion":
        is_scored = rows["truth"] != UNLABELLED
        shown = by_class(rows[is_scored], classes)[:_MATRIX_CLASSES]
        # The array has extra entries at its end for the negative codes, such as `NO_CLASS`, to index.
        positions = np.full(len(classes) - NO_CLASS, len(shown))
        positions[[entry["number"] for entry in shown]] = np.arange(len(shown))
        width = len(shown) + 1
        cells = np.where(is_scored, positions[rows["truth"]] * width + positions[rows["predicted"]], -1)
        counts = np.bincount(cells[is_scored], minlength=width**2).reshape(width, width)
        return cls(name, [*(entry["name"] for entry in shown), "another class, or none"], counts, cells)


def _scored(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the true and the predicted classes, plus one dummy row, since scikit-learn refuses an empty list."""
    rows = rows[rows["truth"] != UNLABELLED]
    return np.append(rows["truth"], -1), np.append(rows["predicted"], -1)


def by_confidence(rows: np.ndarray) -> list[dict[str, Any]]:
    """Return the accuracy in each bin of confidence, leaving out the labels that people gave.

    A label counts as wrong if in truth no class fits, or if the auditor gave no answer.
    """
    rows = rows[(rows["predicted"] >= 0) & ~rows["by_person"]]
    bins = np.minimum((rows["confidence"] * _BINS).astype(int), _BINS - 1)
    figures = []
    for number in np.unique(bins).tolist():
        inside = rows[bins == number]
        extent = {"start": number / _BINS, "width": 1 / _BINS, "nodes": len(inside), "share": len(inside) / len(rows)}
        scores = score(inside["truth"], inside["predicted"])
        figures.append(extent | scores | {"confidence": float(inside["confidence"].mean())})
    return figures


def audit_by_confidence(scored_run: ScoredRun) -> list[dict[str, Any]]:
    """Return the bins of `by_confidence` for the whole run, each scored on its audited nodes by the audit's rules."""
    rows = scored_run.own.copy()
    places, audit = scored_run.under_audit
    rows["truth"] = UNLABELLED
    rows["truth"][places] = audit.truth
    return by_confidence(rows)
