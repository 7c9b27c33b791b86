"""The last step: store the run's figures in `metrics.json`. That file is what marks a run as finished."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.audit.answers import uncovered_warnings
from graphreact_ray.audit.levels import score_levels
from graphreact_ray.audit.sample import Audit
from graphreact_ray.cascade.summary import cascade_summary
from graphreact_ray.config.schema import APPLY, CASCADE
from graphreact_ray.errors import logger, money
from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.labels.annotations import AUDIT
from graphreact_ray.pipeline.fitting import Learned
from graphreact_ray.run.guide import Written
from graphreact_ray.run.ledger import bills, guide_costs, lost
from graphreact_ray.run.scoring import score
from graphreact_ray.run.store import CALIBRATION, COSTS, METRICS, Store
from graphreact_ray.run.truth import truth_of


def strategy_figures(learned: Learned | None, out: Store) -> dict[str, Any]:
    """The entries of `metrics.json` that only some strategies have."""
    if learned and out.manifest.strategy == CASCADE:
        return {CASCADE: cascade_summary(out, learned.summary, learned.fitted.manifest.teachers)}
    if out.manifest.strategy == APPLY:  # The warnings of `predict` stay until the new nodes have been audited.
        facts = out.folder.read_json(METRICS)["predicted"]
        is_audited = any(row.purpose == AUDIT and row.round for row in out.people().learned)
        return {"predicted": facts | {"warnings": []} if is_audited else facts}
    return {}


def write_metrics(
    store: Store, compute: Compute, strategy_metrics: dict[str, Any], warnings: Sequence[str] = ()
) -> None:
    """Score the run, write `metrics.json` and log its warnings.

    The token counts include the calibration and the guide, whose shares are also given separately.
    """
    graph, workers = compute.graph, compute.workers
    rows = store.decisions(workers)
    people = store.people()
    audit = Audit.stored(store, people)
    predicted = rows["label"]
    labels = truth_of(graph, store)
    truth = np.where(rows["by_person"], UNLABELLED, labels.against(rows["node"], predicted))
    labelling = store.parts().costs()
    calibration = store.parts(CALIBRATION).costs()
    guide = guide_costs(store.ledger())
    revisions = [each.model_dump(exclude={"given"}) for each in Written.read(store.folder).revisions]
    strategy_warnings = [warning for figures in strategy_metrics.values() for warning in figures.get("warnings", [])]
    lost_tokens, lost_money = lost(store).tolist()
    metrics = {
        "nodes": len(rows),
        "failed": int(rows["failed"].sum()),
        **score(truth, predicted),
        **{name: labelling[name] + calibration[name] + guide[name] for name in COSTS},
        **_spending(store, lost_money),
        "seconds": round(store.manifest.seconds, 2),
        "calibration": calibration,
        "guide": {name: guide[name] for name in COSTS} | {"revisions": revisions},
        "audit": audit.summary(people.space),
        **strategy_metrics,
        "warnings": [
            *strategy_warnings,
            *audit.warnings(),
            *uncovered_warnings(people),
            *store.manifest.changes,
            *warnings,
        ],
    }
    if lost_tokens:
        cost = f" ({money(lost_money)})" * bool(lost_money)
        metrics["warnings"].append(
            f"A command was stopped while requests of about {lost_tokens:,.0f} tokens{cost} were under way. They left "
            "no answer, and may have been billed, so they count in the run's cost and under its caps."
        )
    metrics |= labels.tag_scores(rows, workers)
    if levels := score_levels(store, labels, audit):
        metrics["levels"] = levels
    if graph.manifest.benchmark in ("ogbn-arxiv", "ogbn-products"):
        splits = graph.column("split").take(np.ascontiguousarray(rows["node"]))
        metrics["ogb"] = _ogb_accuracy(graph.manifest.benchmark, truth, predicted, splits)
    # `learn` writes to a draft, and is given round after round. It repeats no warning that still holds.
    known = store.folder.read_json(METRICS).get("warnings", []) if store.is_draft else []
    store.current.write_json(METRICS, metrics)
    for warning in (each for each in metrics["warnings"] if each not in known):
        logger.warning("%s", warning)


def _spending(store: Store, lost_money: float) -> dict[str, Any]:
    """Return the run's `cost`, and the figures of each of its `teachers`. A cost is None where tokens had no price."""
    counts, spent, judged = store.answer_counts(), bills(store), store.judged_teachers()
    teachers = []
    for by in dict.fromkeys([*counts, *(by for by, (tokens, _) in spent.items() if tokens)]):
        tokens, cost = spent.get(by, (0, 0.0))
        estimates = {name: getattr(judged.get(by), name, None) for name in ("accuracy", "trust")}
        teachers.append({"by": by, "answers": counts[by], "tokens": tokens, "cost": cost, **estimates})
    costs = [cost for _, cost in spent.values()]
    return {"cost": None if set(costs) == {None} else sum(filter(None, costs), lost_money), "teachers": teachers}


def _ogb_accuracy(name: str, truth: np.ndarray, predicted: np.ndarray, splits: pa.ChunkedArray) -> dict[str, float]:
    """The accuracy on the labelled part of each official split, from OGB's own evaluator."""
    # Without this, importing ogb checks online for a newer release.
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
    from ogb.nodeproppred import Evaluator

    rows = {split: np.asarray(pc.equal(splits, split)) & (truth != UNLABELLED) for split in ("train", "valid", "test")}
    evaluate = Evaluator(name).eval
    return {
        split: evaluate({"y_true": truth[chosen, None], "y_pred": predicted[chosen, None]})["acc"]
        for split, chosen in rows.items()
        if chosen.any()
    }
