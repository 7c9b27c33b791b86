"""The benchmarks' calls into sessions, students and audits, which the public API does not offer.

They are gathered here so that a change to those parts of the product needs only this file to follow it.
"""

import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa

import graphreact_ray as gr
from graphreact_ray.audit.recall import ClassAudit
from graphreact_ray.audit.sample import Audit
from graphreact_ray.audit.statistics.precision import Design, deepest_level, promise
from graphreact_ray.audit.statistics.recall import drawn, recall_promise
from graphreact_ray.audit.statistics.tags import tag_promise
from graphreact_ray.cascade.guide.writing import write_guide
from graphreact_ray.commands.run import run_in_session
from graphreact_ray.commands.sweep.command import baseline_classes
from graphreact_ray.execution.compute import Compute
from graphreact_ray.execution.served_graph import ShardPorts
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.labels.recalibration import Recalibration
from graphreact_ray.pipeline.planning import plan_run
from graphreact_ray.pipeline.request import open_inputs, read_request
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run import starting
from graphreact_ray.run.plan import Plan, select_nodes
from graphreact_ray.run.store import ANNOTATIONS
from graphreact_ray.storage import Folder
from graphreact_ray.student.constants import CascadeConstants
from graphreact_ray.student.labeller import Labeller
from graphreact_ray.student.learning import Learner, open_learner

# Runs and sessions


def run_on(session: Session, graph: gr.Graph, config: gr.Config, out: Path) -> gr.Run:
    """Do what `gr.run` does, in a session whose engine stays loaded between runs."""
    return run_in_session(session, open_inputs(graph, config), Folder(out))


def guide_alone(graph: gr.Graph, out: Path, *settings: Any) -> None:
    """Do what `gr.run` does up to its first question: have the teacher write the guide, or revise it."""
    folder = Folder(out)
    request = read_request(graph, *settings, "policy.guide=true", out=folder)
    with open_session(request.config, None, folder) as session:
        plan = plan_run(request, session, folder)
        session.open_pool(plan)
        store = starting.start_or_resume(folder, plan, request.settings)
        write_guide(session, plan, Learner(session.compute(graph), store, plan.nodes, store.people()))


def ready_replica(session: Session, graph: gr.Graph, config: gr.Config, folder: Path) -> Any:
    """Start what a run with these settings needs, and return the engine's first replica."""
    session.serve(_opened_plan(session, graph, config), Folder(folder))
    return session.pool.ready[0]


async def ports_and_targets(session: Session, graph: gr.Graph, config: gr.Config) -> tuple[ShardPorts, list[gr.Node]]:
    """Return what a policy retrieves through, and the nodes that a run with these settings asks about."""
    plan = _opened_plan(session, graph, config)
    ports = ShardPorts(session.serve(plan, graph.folder), config)
    return ports, await ports.targets(plan.nodes)


def _opened_plan(session: Session, graph: gr.Graph, config: gr.Config) -> Plan:
    plan = plan_run(open_inputs(graph, config), session)
    session.open_pool(plan)
    return plan


def selected_nodes(graph: gr.Graph, config: gr.Config) -> np.ndarray:
    return select_nodes(graph, config.select)


def runs_in_one_part() -> AbstractContextManager[Any]:
    """Make each new run keep its predictions in one file, which is far quicker to copy and to rewrite."""
    return mock.patch.object(starting, "_part_size", lambda plan, strategy: len(plan.nodes))


def scored_nodes(run: gr.Run, graph: gr.Graph) -> np.ndarray:
    """Return records with `node`, `truth`, `predicted` and `confidence` for the nodes that the run is scored on."""
    rows = ScoredRun(run, graph).rows
    return rows[rows["truth"] != UNLABELLED]


# The student and the prior


def most_similar_classes(graph: gr.Graph) -> np.ndarray:
    """Return the baseline's label for each node: the class whose name is most similar to the text."""
    return baseline_classes(graph, Compute(graph), graph.manifest.classes)


def student_vectors(run: gr.Run, graph: gr.Graph) -> np.ndarray:
    with open_learner(run.store, graph, run.store.people()) as learner:
        return learner.features.read(np.arange(graph.manifest.nodes)).vectors


def refitted_accuracy(run: gr.Run, graph: gr.Graph, constants: dict[str, Any], most_nodes: int = 12_000) -> float:
    """Fit a cascade's student again, with some constants changed, and score it on evenly spaced nodes."""
    store, truth = run.store, graph.true_labels()
    nodes = np.flatnonzero(truth != UNLABELLED)[:: 1 + len(truth) // (most_nodes + 1000)]
    answers = store.parts().whole(ANNOTATIONS).sort_by("round")
    with mock.patch.object(
        sys.modules[Learner.__module__], "stored_constants", lambda store: CascadeConstants(**constants)
    ):
        learner = Learner(Compute(graph), store, store.selected(), store.people())
    fitted = learner.student(learner.answered_nodes(answers).weighed)
    labeller = Labeller(learner.features.reader, run.space, store.parts(), fitted, learner.features)
    labels = pa.chunked_array([labeller.predict(nodes, answers)["label"]])
    return float((run.space.numbers(labels) == truth[nodes]).mean())


def prior_class_shares(run: gr.Run, graph: gr.Graph) -> np.ndarray:
    with open_learner(run.store, graph, run.store.people()) as learner:
        return learner.class_shares()


# The statistics of audits. Calling them directly lets a benchmark draw hundreds of audits of one run.
# In each function, `audited` holds the positions of the audit's nodes. A threshold of infinity accepts nothing.


def precision_threshold(
    confidence: np.ndarray, right: np.ndarray, audited: np.ndarray, precision: float, first_look: int | None = None
) -> float:
    """Return the confidence from which labels are promised. `first_look` is the first size of an audit that grows."""
    design = Design(precision) if first_look is None else Design(precision, first_look)
    return _or_infinity(promise(confidence, confidence[audited], right[audited], design).threshold)


def promised_levels(confidence: np.ndarray, right: np.ndarray, audited: np.ndarray, precision: float) -> np.ndarray:
    """Return the deepest level at which each node's label is promised, or -1. The arrays have a row for each level."""
    found = promise(confidence[0], confidence[:, audited], right[:, audited], Design(precision))
    return deepest_level(confidence, _or_infinity(found.threshold))


def tag_threshold(confidence: np.ndarray, true: np.ndarray, audited: np.ndarray, precision: float) -> float:
    """Return the confidence from which tags are promised. A tag that the run did not give has a confidence of 0."""
    sample = (confidence[audited], true[audited], Design(precision), np.zeros(len(audited), bool))
    return _or_infinity(tag_promise(np.nonzero(confidence)[0], confidence[confidence > 0], *sample).threshold)


def _or_infinity(threshold: float | None) -> float:
    return np.inf if threshold is None else threshold


def accuracy_interval(rows: np.ndarray, audited: np.ndarray) -> tuple[float, float]:
    """Return the interval that an audit gives for the accuracy of some `scored_nodes`."""
    columns = (rows[name][audited] for name in ("node", "truth", "predicted", "confidence"))
    return Audit(*columns, *np.zeros((2, len(audited), 0))).summary()["accuracy_ci"]


def recalibrated(probabilities: np.ndarray, truth: np.ndarray, audited: np.ndarray) -> np.ndarray:
    sample = probabilities[audited]
    return Recalibration.fit(sample.max(1), sample.argmax(1) == truth[audited])(probabilities)


def recall_ranking(run: gr.Run, graph: gr.Graph, class_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes that no person has labelled, the likeliest members of the class first, and their scores."""
    scored = ClassAudit.of(run, run.store.people(), class_name, graph=graph).scored
    return np.asarray(scored["node_index"]), np.asarray(scored["score"])


def recall_set(scores: np.ndarray, members: np.ndarray, known: int, recall: float, count: int, seed: int) -> np.ndarray:
    """Audit `count` nodes of a `recall_ranking`, and say which nodes the promised set holds.

    `members` says which of the ranked nodes are in the class, and `known` counts the members that people have labelled.
    """
    audited = drawn(scores, seed)[:count]
    size = recall_promise(scores, audited, members[audited] * 1.0, known, recall, Design(recall).risk).size
    inside = np.arange(len(scores)) < size
    inside[audited] = members[audited]
    return inside
