"""The one scorer. A failed node counts as wrong, and a label that a person gave is never scored."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.errors import logger
from graphreact_ray.graph.format import UNLABELLED, Graph
from graphreact_ray.labels.audit import Audit
from graphreact_ray.labels.resolve import BY_PERSON
from graphreact_ray.labels.tag_scores import tag_scores
from graphreact_ray.run.ledger import bills, lost
from graphreact_ray.run.store import CALIBRATION, COSTS, METRICS, PREDICTIONS, Store
from graphreact_ray.run.truth import Truth
from graphreact_ray.runtime.workers import Workers


def wilson_interval(hits: int, total: int) -> list[float]:
    """The 95% interval of a proportion."""
    from scipy.stats import binomtest

    return [float(end) for end in binomtest(hits, total).proportion_ci(method="wilson")]


def paired_p_value(only_first: int, only_second: int) -> float:
    """McNemar's exact test, two-sided."""
    from scipy.stats import binomtest

    return float(binomtest(only_first, only_first + only_second).pvalue) if only_first + only_second else 1.0


def score(truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """An `UNLABELLED` node is not scored. One that truly has no tag is, but is no class for macro F1."""
    predicted = predicted[truth != UNLABELLED]
    truth = truth[truth != UNLABELLED]
    if not len(truth):
        return {"scored": 0, "accuracy": None, "accuracy_ci": None, "macro_f1": None}
    sizes = np.bincount(truth[truth >= 0])
    right = np.bincount(truth[(truth == predicted) & (truth >= 0)], minlength=len(sizes))
    said = np.bincount(predicted[predicted >= 0], minlength=len(sizes))[: len(sizes)]
    hits = int((truth == predicted).sum())
    return {
        "scored": len(truth),
        "accuracy": hits / len(truth),
        "accuracy_ci": wilson_interval(hits, len(truth)),
        "macro_f1": float((2 * right[sizes > 0] / (sizes + said)[sizes > 0]).sum() / max(1, (sizes > 0).sum())),
    }


def true_labels(rows: pa.Table, truth: Truth | None, predicted: np.ndarray) -> np.ndarray:
    """The class that each prediction is scored against."""
    found = UNLABELLED if truth is None else truth.against(np.asarray(rows["node_index"]), predicted)
    return np.where(pc.equal(rows["stop_reason"], BY_PERSON), UNLABELLED, found)


def predicted_tags(store: Store, workers: Workers) -> Any:
    """A sparse matrix with a row for each prediction."""
    import scipy.sparse

    parts, space = store.parts(), store.manifest.space
    found = parts.mapped(
        PREDICTIONS, lambda number: space.sparse(parts.table(PREDICTIONS, number, ["labels"])[0]), workers
    )
    return scipy.sparse.vstack(list(found), "csr")


def scored_tags(tags: Any, rows: np.ndarray, truth: Truth) -> tuple[Any, Any]:
    """The predicted and the true tags of the nodes that are scored, as far as the graph has those tags."""
    true, is_labelled = truth.tags
    scored = np.flatnonzero(is_labelled[rows["node"]] & ~rows["by_person"])
    return tags[scored].multiply(truth.is_known).tocsr(), true[rows["node"][scored]]


def write_metrics(
    store: Store, graph: Graph, workers: Workers, of_strategy: dict[str, Any], warnings: Sequence[str] = ()
) -> None:
    """This finishes a run. The token counts include calibration, whose share is also given."""
    rows = store.decisions(workers)
    people = store.people()
    audit = store.audit(people)
    predicted = rows["label"]
    labels = Truth(graph, store)
    truth = np.where(rows["by_person"], UNLABELLED, labels.against(rows["node"], predicted))
    labelling = store.parts().costs()
    calibration = store.parts(CALIBRATION).costs()
    own_warnings = [warning for figures in of_strategy.values() for warning in figures.get("warnings", [])]
    lost_tokens, lost_money = lost(store).tolist()
    metrics = {
        "nodes": len(rows),
        "failed": int(rows["failed"].sum()),
        **score(truth, predicted),
        **{name: labelling[name] + calibration[name] for name in COSTS},
        **_spending(store, lost_money),
        "seconds": round(store.manifest.seconds, 2),
        "calibration": calibration,
        "audit": audit.summary(people.space),
        **of_strategy,
        "warnings": [*own_warnings, *audit.warnings(), *people.warnings(), *store.manifest.changes, *warnings],
    }
    if lost_tokens:
        money = f", at a cost of {lost_money:,.4f}" * bool(lost_money)
        metrics["warnings"].append(
            f"Requests of about {lost_tokens:,.0f} tokens{money} left no answer, as they were under way when a command "
            "stopped. They count in the run's cost and under its caps."
        )
    if people.space.multi_label:
        metrics |= tag_scores(*scored_tags(predicted_tags(store, workers), rows, labels))
    if levels := score_levels(store, labels, audit):
        metrics["levels"] = levels
    if graph.manifest.benchmark in ("ogbn-arxiv", "ogbn-products"):
        splits = graph.column("split").take(np.ascontiguousarray(rows["node"]))
        metrics["ogb"] = _ogb_accuracy(graph.manifest.benchmark, truth, predicted, splits)
    store.current.write_json(METRICS, metrics)
    for warning in metrics["warnings"]:
        logger.warning("%s", warning)


def _spending(store: Store, lost_money: float) -> dict[str, Any]:
    """A cost is None where tokens had no price."""
    counts, spent = store.answer_counts(), bills(store)
    student = store.student()
    judged = student.read_json("student.json").get("teachers", {}) if student.exists("student.json") else {}
    teachers = []
    for by in dict.fromkeys([*counts, *(by for by, (tokens, _) in spent.items() if tokens)]):
        tokens, cost = spent.get(by, (0, 0.0))
        estimates = {name: judged.get(by, {}).get(name) for name in ("accuracy", "trust")}
        teachers.append({"by": by, "answers": counts[by], "tokens": tokens, "cost": cost, **estimates})
    costs = [cost for _, cost in spent.values()]
    return {"cost": None if set(costs) == {None} else sum(filter(None, costs), lost_money), "teachers": teachers}


def score_levels(store: Store, labels: Truth | None, audit: Audit) -> list[dict[str, Any]]:
    """Accuracy at each of `policy.levels`, from the top down, on true labels and on the audit."""
    space = store.manifest.space
    if not space.parents:
        return []
    pieces = [np.zeros((len(space.levels) + 1, 0), int)]
    for _, rows in store.parts().each(PREDICTIONS, ["node_index", "stop_reason", "probabilities"]):
        decided = [at.decide(space.matrix(rows))[0] for at in space.levels]
        pieces.append(np.array([true_labels(rows, labels, decided[-1]), *decided]))
    truth, *predictions = np.hstack(pieces)
    return [
        {"level": number, "classes": len(at), **score(at.above(truth), predicted), "audit": audit.at(at).summary()}
        for number, (at, predicted) in enumerate(zip(space.levels, predictions, strict=True), 1)
    ]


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
