"""The numbers behind a run's tables and charts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphreact_ray.audit.answers import UNANSWERED
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.labels.space import NO_CLASS
from graphreact_ray.labels.tag_scores import tag_scores
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run.scoring import score
from graphreact_ray.run.store import PREDICTIONS
from graphreact_ray.run.truth import TagTruth

_MOST_PAIRS = 100
_WEAKEST = 3
_FEWEST_NODES = 5
_BINS = 10
_SCORES = ("precision", "recall")


def by_class(rows: np.ndarray, classes: list[str]) -> list[dict[str, Any]]:
    """Return figures for each class that occurs, largest first. Mean confidence leaves out people's labels."""
    from sklearn.metrics import precision_recall_fscore_support

    labelled = rows[rows["predicted"] >= 0]
    given = np.bincount(labelled["predicted"], minlength=len(classes))
    by_model = labelled[~labelled["by_person"]]
    confidence, counted = (
        np.bincount(by_model["predicted"], each, len(classes)) for each in (by_model["confidence"], None)
    )
    *scores, _, true = precision_recall_fscore_support(*_scored(rows), labels=range(len(classes)), zero_division=np.nan)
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


def weakest(classes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the classes that do worst, by F1 if they have been judged and by confidence if not.

    A class is left out if it has too few nodes to tell, or does no worse than the typical one.
    """
    is_judged = any(each["true"] for each in classes)

    def merit(figures: dict[str, Any]) -> float:
        if not is_judged:
            return float(figures["confidence"])
        precision, recall = figures["precision"] or 0, figures["recall"] or 0
        return float(2 * precision * recall / (precision + recall or 1))

    size = "true" if is_judged else "given"
    known = [each for each in classes if each[size] >= _FEWEST_NODES and (is_judged or each["confidence"])]
    typical = np.median([merit(each) for each in known] or [0])
    return sorted((each for each in known if merit(each) < typical), key=merit)[:_WEAKEST]


def audited_by_class(scored_run: ScoredRun) -> list[dict[str, Any]]:
    """Return the figures of `by_class`, with the precision and the recall that the audit found."""
    classes = scored_run.run.space.classes
    rows = scored_run.own.copy()
    rows["truth"] = UNLABELLED
    places, audit = scored_run.under_audit
    is_uniform = np.isin(audit.nodes, scored_run.audit.uniform.nodes) & (audit.truth != UNANSWERED)
    rows["truth"][places[is_uniform]] = audit.truth[is_uniform]
    return by_class(rows, classes)


@dataclass(frozen=True, eq=False)
class Mistakes:
    """Which class was taken for which, by an audit or by the true labels."""

    name: str
    count: int
    pairs: list[tuple[str, str, int]]  # The right class, the run's, and the number of nodes. The commonest come first.
    places: np.ndarray  # Each node's index in `pairs`, or -1.

    @classmethod
    def of(cls, name: str, rows: np.ndarray, classes: list[str]) -> "Mistakes":
        wrong = np.flatnonzero((rows["truth"] != UNLABELLED) & (rows["truth"] != rows["predicted"]))
        width = len(classes) - NO_CLASS
        keys = (rows["truth"][wrong] - NO_CLASS).astype(np.int64) * width + rows["predicted"][wrong] - NO_CLASS
        found, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        ranks = np.argsort(order)[which]
        places = np.full(len(rows), -1)
        places[wrong] = np.where(ranks < _MOST_PAIRS, ranks, -1)

        def named(shifted: int) -> str:
            return classes[shifted + NO_CLASS] if shifted + NO_CLASS >= 0 else "no category"

        pairs = [(named(found[at] // width), named(found[at] % width), counts[at]) for at in order[:_MOST_PAIRS]]
        return cls(name, len(wrong), pairs, places)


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
