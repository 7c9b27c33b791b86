"""How well each action works, judged from the traces."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from graphreact_ray.graph.format import UNLABELLED, Graph, VectorStore
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.graph.versions import find_derived_store
from graphreact_ray.labels.annotations import SECOND_LOOK
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run.store import ANNOTATIONS, COSTS, TRACES, Parts

Trace = list[dict[str, Any]]
_TRAJECTORIES = 4000
_RECALL_QUERIES = 64
_BLOCK = 32_768
_SUMMARIES = ("topological", "semantic", "search")


@dataclass(frozen=True)
class Diagnostics:
    trajectories: int
    # By action: the share of retrieved nodes that have the target's class, and how many nodes were judged.
    retrieval: dict[str, tuple[float, int]]
    chance: float | None  # The probability that two random nodes have the same class.
    recall: float | None
    # For each refinement in turn: the mean length of the context before and after it, in characters.
    refinement: list[tuple[float, float]]
    # By step: how many answers were compared, how many became right, and how many became wrong.
    turns: dict[str, tuple[int, int, int]]


def costs_by_action(parts: Parts) -> dict[str, dict[str, float]]:
    names = [*COSTS, "seconds"]

    totals: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(["steps", *names], 0))
    for _, steps in parts.each(TRACES, ["action", *names]):
        sums = [*((name, "sum") for name in names), ([], "count_all")]
        for row in steps.group_by("action", use_threads=False).aggregate(sums).to_pylist():
            totals[row["action"]]["steps"] += row["count_all"]
            for name in names:
                totals[row["action"]][name] += row[f"{name}_sum"]
    return dict(totals)


def diagnose(scored_run: ScoredRun) -> Diagnostics:
    """Measure the actions on the trajectories of randomly chosen parts of the run.

    If the graph has no true labels, retrieval is judged by the predicted ones.
    """
    traces = _sample(scored_run)
    graph = scored_run.graph
    if graph is None or scored_run.truth is None:
        return Diagnostics(len(traces), {}, None, None, _refinement(traces), {})
    steps = [step for trace in traces for step in trace if step["retrieved"]]
    numbers = iter(graph.find([other for step in steps for other in step["retrieved"]]).tolist())
    for step in steps:
        step["retrieved"] = [next(numbers) for _ in step["retrieved"]]
    classes = scored_run.likely_classes
    shares = np.bincount(classes[classes != UNLABELLED]) / max(1, (classes != UNLABELLED).sum())
    retrieval = (_retrieval(steps, classes), float(shares @ shares), _recall(scored_run, graph, steps))
    return Diagnostics(
        len(traces),
        *retrieval,
        _refinement(traces),
        _answer_changes(traces, scored_run.truth.labels, scored_run.run.space.classes),
    )


def _sample(scored_run: ScoredRun) -> list[Trace]:
    parts = scored_run.run.store.parts()
    traces: list[Trace] = []
    for number in np.random.default_rng(0).permutation(np.unique(scored_run.rows["part"][scored_run.rows["by_llm"]])):
        steps = parts.table(TRACES, int(number), ["node_index", "round", "action", "retrieved", "output"]).to_pylist()
        rows = parts.table(ANNOTATIONS, int(number), ["node_index", "round", "stop_reason"]).to_pylist()
        second_looks = {(row["node_index"], row["round"]) for row in rows if row["stop_reason"] == SECOND_LOOK}
        for node_and_round, trace in itertools.groupby(steps, itemgetter("node_index", "round")):
            # A second look at a node continues the trajectory of its first answer.
            if node_and_round not in second_looks or not traces:
                traces.append([])
            traces[-1] += trace
        if len(traces) >= _TRAJECTORIES:
            break
    return traces


def _retrieval(steps: Trace, labels: np.ndarray) -> dict[str, tuple[float, int]]:
    alike: dict[str, list[bool]] = defaultdict(list)
    for step in steps:
        target_label = labels[step["node_index"]]
        if target_label != UNLABELLED:
            alike[step["action"]] += [
                label == target_label for label in labels[step["retrieved"]] if label != UNLABELLED
            ]
    return {action: (float(np.mean(found)), len(found)) for action, found in alike.items() if found}


def _refinement(traces: list[Trace]) -> list[tuple[float, float]]:
    lengths = defaultdict(list)
    for trace in traces:
        context = 0
        refinements = 0
        for step in trace:
            if step["action"] in _SUMMARIES:
                context += len(step["output"])
            elif step["action"] == "refine":
                lengths[refinements].append((context, len(step["output"])))
                context = len(step["output"])
                refinements += 1
    return [(float(before), float(after)) for before, after in (np.mean(pairs, axis=0) for pairs in lengths.values())]


def _answer_changes(traces: list[Trace], labels: np.ndarray, classes: list[str]) -> dict[str, tuple[int, int, int]]:
    """Count the answers that each step made right or wrong.

    A change between two predictions of a trajectory is attributed to the step just before the second one.
    """
    changes = defaultdict(list)
    for trace in traces:
        truth = labels[trace[0]["node_index"]]
        if truth == UNLABELLED:
            continue
        was_right = None
        taken: list[str] = []
        for before, step in zip([trace[0], *trace], trace, strict=False):
            if step["action"] == "predict":
                is_right = step["output"] == classes[truth]
                action = before["action"]
                if was_right is not None and action != "predict":
                    taken.append(action)
                    changes[f"{action} {taken.count(action)}"].append(is_right - was_right)
                was_right = is_right
    return {step: (len(found), found.count(1), found.count(-1)) for step, found in changes.items()}


def _recall(scored_run: ScoredRun, graph: Graph, steps: Trace) -> float | None:
    """Return the index's recall: the share of retrieved nodes that an exhaustive search would also have found."""
    spec = scored_run.run.spec
    steps = [step for step in steps if step["action"] == "semantic"]
    if not steps or graph.manifest.index_kind == "exact":
        return 1.0 if steps else None
    store: VectorStore | None = graph.text_space
    if spec.config.index.space == "encoder":
        store = find_derived_store(graph, f"encoder-{spec.digests.checkpoint}", scored_run.run.folder)
    # Recall is measured only for `paper`, since other policies filter what they retrieve, or search by text.
    if store is None or spec.config.policy.followed != "paper":
        return None
    steps = steps[:: max(1, len(steps) // _RECALL_QUERIES)]
    k = min(spec.config.policy.similar, graph.manifest.nodes - 1)
    reader = GraphReader(graph)
    queries = reader.vectors(np.array([step["node_index"] for step in steps]), store)
    best = np.full((len(steps), k + 1), -np.inf, np.float32)  # One more is kept, as the best match is the node itself.
    for shard, size in enumerate(np.diff(graph.bounds)):
        for start in range(0, size, _BLOCK):
            scores = np.hstack([best, queries @ store.vectors(shard)[start : start + _BLOCK].T])
            best = np.partition(scores, -k - 1, axis=1)[:, -k - 1 :]
    hits = [
        (reader.vectors(np.array(step["retrieved"]), store) @ query >= least - 1e-5).sum()
        for step, query, least in zip(steps, queries, best.min(1), strict=True)
    ]
    return float(np.mean(hits) / k)
