"""The one scorer. A failed node counts as wrong, and a node without a true label is not scored."""

import sys
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.labels import UNLABELLED, read_labels
from graphreact_ray.graph.selection import read_splits
from graphreact_ray.reasoning.trace import KNOWN
from graphreact_ray.runs.answers import round_name, round_numbers
from graphreact_ray.runs.audit import Audit
from graphreact_ray.runs.levels import Levels
from graphreact_ray.runs.parts import (
    CALIBRATION,
    COSTS,
    PREDICTIONS,
    TRACES,
    Parts,
    class_numbers,
    probabilities_of,
    spent_tokens,
)
from graphreact_ray.runs.stored_run import Run


def wilson_interval(hits: int, total: int) -> list[float]:
    """The 95% interval of a proportion."""
    from scipy.stats import binomtest

    return [float(end) for end in binomtest(hits, total).proportion_ci(method="wilson")]


def score(truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    predicted = predicted[truth != UNLABELLED]
    truth = truth[truth != UNLABELLED]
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


def costs(parts: Parts) -> dict[str, int]:
    def of_part(number: int) -> list[int]:
        return [pc.sum(column, min_count=0).as_py() for column in parts.table(TRACES, number, COSTS).columns]

    totals = np.sum([[0] * len(COSTS), *parts.map(of_part)], axis=0)
    return dict(zip(COSTS, totals.tolist(), strict=True))


def tokens_in_traces(run: Run) -> int:
    """What a run has committed of its token budget, even if it is unfinished."""
    below = [round_name(number) for number in round_numbers(run.folder)] if run.is_cascade else [None, CALIBRATION]
    return sum(spent_tokens(costs(run.parts(name))) for name in below)


def true_labels(rows: pa.Table, graph: Graph) -> np.ndarray:
    """The true class of each prediction. A label that a person gave is never scored."""
    given = np.asarray(pc.equal(rows["stop_reason"], KNOWN))
    return np.where(given, UNLABELLED, read_labels(graph)[np.asarray(rows["node_index"])])


def score_run(run: Run, graph: Graph, of_strategy: dict[str, Any]) -> dict[str, Any]:
    """What `metrics.json` holds. The token counts include calibration, whose share is also given."""
    rows = run.predictions(["node_index", "label", "stop_reason", "status"])
    audit = Audit.read(run)
    predicted = class_numbers(rows["label"], run.manifest.classes)
    truth = true_labels(rows, graph)
    labelling = costs(run.parts())
    calibration = costs(run.parts(CALIBRATION))
    metrics = {
        "nodes": len(rows),
        "failed": len(rows.filter(pc.field("status") == "failed")),
        **score(truth, predicted),
        **{name: labelling[name] + calibration[name] for name in COSTS},
        "seconds": round(run.manifest.seconds, 2),
        "calibration": calibration,
        "audit": audit.summary(),
        **of_strategy,
        "warnings": [*of_strategy["warnings"], *audit.warnings(), *run.manifest.changes],
    }
    levels = score_levels(run, graph)
    if levels:
        metrics["levels"] = levels
    if graph.manifest.benchmark in ("ogbn-arxiv", "ogbn-products"):
        splits = read_splits(graph).take(rows["node_index"])
        metrics["ogb"] = _ogb_accuracy(graph.manifest.benchmark, truth, predicted, splits)
    return metrics


def score_levels(run: Run, graph: Graph | None) -> list[dict[str, Any]]:
    """Accuracy at each of `policy.levels`, from the top down, on true labels and on the audit."""
    levels = Levels.of(run).if_layered
    if not levels:
        return []
    parts = run.parts()
    labels = read_labels(graph) if graph else None

    def of_part(number: int) -> np.ndarray:
        """The true classes, and then a row of predictions for each level."""
        rows = parts.table(PREDICTIONS, number, ["node_index", "stop_reason", "probabilities"])
        rows = rows.filter(pc.field("stop_reason") != KNOWN)
        nodes = np.asarray(rows["node_index"])
        probabilities = probabilities_of(nodes, rows, len(parts.classes))
        truth = np.full(len(nodes), UNLABELLED) if labels is None else labels[nodes]
        return np.array([truth, *(level.likeliest(probabilities)[0] for level in levels)])

    truth, *predictions = np.hstack([np.zeros((len(levels) + 1, 0), int), *parts.map(of_part)])
    audit = Audit.read(run)
    figures = []
    for number, (level, predicted) in enumerate(zip(levels, predictions, strict=True), 1):
        scores = score(level.above(truth), predicted)
        figures.append(
            {"level": number, "classes": len(level.names), **scores, "audit": audit.at_level(level).summary()}
        )
    return figures


def _ogb_accuracy(name: str, truth: np.ndarray, predicted: np.ndarray, splits: pa.ChunkedArray) -> dict[str, float]:
    """The accuracy on the labelled part of each official split, from OGB's own evaluator."""
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]  # Else importing ogb asks the web for news.
    from ogb.nodeproppred import Evaluator

    rows = {split: np.asarray(pc.equal(splits, split)) & (truth != UNLABELLED) for split in ("train", "valid", "test")}
    evaluate = Evaluator(name).eval
    return {
        split: evaluate({"y_true": truth[chosen, None], "y_pred": predicted[chosen, None]})["acc"]
        for split, chosen in rows.items()
        if chosen.any()
    }
