"""How a graph differs from the one that a run labelled."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.encoder.checkpoint import describe_vectors
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph, embedding_differences
from graphreact_ray.graph.ids import find_nodes, read_ids
from graphreact_ray.graph.scanning import scattered_vectors
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.graph.texts import digests_of_nodes
from graphreact_ray.runs.carrying import changed_text_warnings
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies.student.drift import measure_drift
from graphreact_ray.strategies.student.lessons import Lessons
from graphreact_ray.strategies.student.trained import TrainedStudent
from graphreact_ray.tables.rows import TEXT, listed

_SAMPLE = 3000  # old nodes, and as many new ones


def check_same_classes(earlier: Run, graph: Graph, classes: list[str]) -> None:
    differences = {
        "lacks": [name for name in earlier.manifest.classes if name not in classes],
        "adds": [name for name in classes if name not in earlier.manifest.classes],
    }
    said = [f"it {verb} {listed(names)}" for verb, names in differences.items() if names]
    if said:
        raise InputError(
            f"{graph.folder} has other classes than {earlier.folder}: {', and '.join(said)}. "
            f"Prepare it with the run's classes, or start a `run` on it with evidence.answers={earlier.folder}."
        )


def check_same_vectors(earlier: Run, graph: Graph, trained: TrainedStudent) -> None:
    learned = trained.manifest
    ours = graph.manifest
    remedy = "Prepare the graph with the run's embedder, or start a `run` on it."
    if (ours.embedder, ours.width) != (learned.embedding["model"], learned.width):
        raise InputError(
            f"{graph.folder} has another embedder: it has {describe_vectors(ours.embedder, ours.width)}, and "
            f"the run's graph has {describe_vectors(learned.embedding['model'], learned.width)}. {remedy}"
        )
    for name in embedding_differences(ours.embedding, learned.embedding) if ours.embedder else ():
        raise InputError(
            f"{graph.folder} was prepared with embedding.{name}={ours.embedding.get(name)!r}, and the graph of "
            f"{earlier.folder} with {learned.embedding.get(name)!r}. {remedy}"
        )


def peoples_labels(lessons: Lessons, classes: list[str], graph: Graph) -> tuple[dict[int, int], list[str]]:
    """A class number by node number, and warnings."""
    nodes = lessons.nodes_in(graph)
    holds = nodes != NO_NODE
    labels = dict(zip(nodes[holds].tolist(), lessons.classes(len(classes))[holds].tolist(), strict=True))
    changed = lessons.only(~np.isin(find_nodes(graph, lessons.ids), [NO_NODE, *labels])).ids
    return labels, changed_text_warnings(list(dict.fromkeys(changed)))


def describe_growth(run: Run, graph: Graph, nodes: np.ndarray, old: Graph | None) -> dict[str, Any]:
    """`new_nodes` counts those of `nodes` whose id or text the `old` graph lacks. `drift` compares them with it."""
    if old is None:
        warning = (
            f"The graph that {run.folder} labelled is no longer at {run.manifest.graph}, so it is unknown whether "
            "these nodes look like its own. An audit of this run would show its accuracy."
        )
        return {"new_nodes": None, "drift": None, "warnings": [warning]}
    new = nodes[_is_new(graph, nodes, old)]
    drift = measure_drift(_sample(old, np.arange(old.manifest.nodes)), _sample(graph, new))
    warnings = []
    if drift and drift.is_unlike:
        warnings.append(
            f"The {len(new):,} new nodes look unlike the old ones: {drift.far_share:.0%} are far from every old node, "
            f"against 5% by chance, and a classifier tells new from old {drift.separation:.0%} of the time. An earlier "
            "audit says nothing about them, and their confidence may be too high. Review and audit this run."
        )
    return {"new_nodes": len(new), "drift": drift and vars(drift), "warnings": warnings}


def _is_new(graph: Graph, nodes: np.ndarray, old: Graph) -> np.ndarray:
    if graph.manifest.fingerprint == old.manifest.fingerprint:
        return np.zeros(len(nodes), bool)
    ids = read_ids(graph).take(nodes).cast(TEXT)
    before = np.asarray(pc.index_in(ids, read_ids(old).cast(TEXT)).fill_null(NO_NODE))
    is_new = before == NO_NODE
    is_new[~is_new] = pc.not_equal(digests_of_nodes(graph, nodes[~is_new]), digests_of_nodes(old, before[~is_new]))
    return np.asarray(is_new)


def _sample(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    return scattered_vectors(graph, np.random.default_rng(0).permutation(nodes)[:_SAMPLE], graph.text_space)
