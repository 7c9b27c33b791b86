"""`learn`: take people's labels into a run, and refit it with no LLM."""

import logging
from collections import Counter
from typing import Any

import numpy as np

from graphreact_ray.analysis.opening import open_student, require_graph
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.runs.drafts import drafting, settle_draft
from graphreact_ray.runs.evidence import Evidence
from graphreact_ray.runs.parts import NO_ANSWER, class_numbers
from graphreact_ray.runs.review_reader import read_reviewed
from graphreact_ray.runs.reviews import AUDIT, TEACH, Reviews, drawn_for_audit
from graphreact_ray.runs.scoring import score_run
from graphreact_ray.runs.stored_run import METRICS, Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Location
from graphreact_ray.strategies.choice import refit

logger = logging.getLogger(__name__)
_MOVES_SHOWN = 5


def learn(run: Location, *files: Any, graph: Location | None = None) -> dict[str, Any]:
    """Learn from tables with `id` and `label`, and return what changed. Give `graph` if it has moved.

    A table is a file, a data frame, an Arrow table, or a mapping from ids to labels.
    """
    sources = [source for given in files for source in (given if isinstance(given, list | tuple) else [given])]
    if not sources:
        raise ConfigError("Give at least one table with the columns id and label.")
    opened = Run.open(run)
    opened.check_finished("it cannot learn yet")
    labelled_graph = require_graph(opened, graph)
    with lease(opened.folder):
        settle_draft(opened)
        before = Reviews.read(opened)
        nodes, old_labels = _labels(opened)
        reviews = _with_sources(before, sources, opened, labelled_graph, nodes)
        if len(reviews) > len(before):
            with drafting(opened) as draft, open_student(draft, labelled_graph, nodes) as stage:
                reviews.write(draft)
                of_strategy = refit(stage)
                draft.current.write_json(METRICS, score_run(draft, labelled_graph, of_strategy))
        changes = _changes(before, reviews, nodes, old_labels, _labels(opened)[1])
    metrics = opened.metrics
    for warning in metrics.get("warnings", []):
        logger.warning("%s", warning)
    return changes | {"audit": metrics.get("audit")}


def _with_sources(reviews: Reviews, sources: list[Any], run: Run, graph: Graph, nodes: np.ndarray) -> Reviews:
    labelled = {node for node, row in reviews.latest.items() if row.label}
    awaited = set(drawn_for_audit(run).tolist()) - labelled
    rows = [row for source in sources for row in read_reviewed(source, graph, run.manifest.classes, awaited)]
    audited = [row for row in rows if row.purpose == AUDIT]
    for row, is_selected in zip(audited, np.isin([row.node for row in audited], nodes), strict=True):
        if not is_selected:
            raise InputError(
                f"{row.file} audits node {row.id!r}, which {run.folder} did not select. "
                "Draw an audit from this run with `graphreact review --audit`. Nothing was learned."
            )
    inherited = Evidence.load(run.folder).labels if run.is_predicted else {}
    for row in audited:
        if row.node in inherited:
            raise InputError(
                f"{row.file} is an earlier run's audit, whose labels {run.folder} has already. It says nothing about "
                "new nodes: draw another with `graphreact review --audit`. Nothing was learned."
            )
    return reviews.with_rows(rows)


def _labels(run: Run) -> tuple[np.ndarray, np.ndarray]:
    rows = run.predictions(["node_index", "label"])
    return np.asarray(rows["node_index"]), class_numbers(rows["label"], run.manifest.classes)


def _changes(before: Reviews, after: Reviews, nodes: np.ndarray, old: np.ndarray, new: np.ndarray) -> dict[str, Any]:
    had = before.labels(TEACH) | before.labels(AUDIT)
    has = after.labels(TEACH) | after.labels(AUDIT)
    is_person = np.isin(nodes, list(has))
    moved = (old != new) & ~is_person
    names = dict(enumerate(after.classes)) | {NO_ANSWER: "failed"}
    moves = Counter(zip(old[moved].tolist(), new[moved].tolist(), strict=True)).most_common(_MOVES_SHOWN)
    return {
        "new_labels": len(has.keys() - had.keys()),
        "replaced_labels": sum(has[node] != label for node, label in had.items()),
        "teaching_labels": len(after.labels(TEACH)),
        "corrected": int(((old != new) & is_person).sum()),
        "others_changed": int(moved.sum()),
        "largest_moves": {f"{names[was]} -> {names[now]}": count for (was, now), count in moves},
    }
