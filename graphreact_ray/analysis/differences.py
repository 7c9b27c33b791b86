"""How a graph differs from the one that a run labelled."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.analysis.drift import measure_drift
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph, describe_vectors, embedding_differences
from graphreact_ray.graph.reader import GraphReader, read_ids
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.students.saved import StudentManifest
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


def check_same_vectors(earlier: Run, graph: Graph, learned: StudentManifest) -> None:
    ours = graph.manifest
    remedy = "Prepare the graph with the run's embedder, or start a `run` on it."
    if (ours.embedder, ours.width) != (learned.embedding["model"], learned.width):
        raise InputError(
            f"{graph.folder} has another embedder: it has {ours.vector_kind}, and "
            f"the run's graph has {describe_vectors(learned.embedding['model'], learned.width)}. {remedy}"
        )
    for name in embedding_differences(ours.embedding, learned.embedding) if ours.embedder else ():
        raise InputError(
            f"{graph.folder} was prepared with embedding.{name}={ours.embedding.get(name)!r}, and the graph of "
            f"{earlier.folder} with {learned.embedding.get(name)!r}. {remedy}"
        )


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
    is_new[~is_new] = GraphReader(graph).digests(nodes[~is_new]) != GraphReader(old).digests(before[~is_new])
    return np.asarray(is_new)


def _sample(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    return GraphReader(graph).vectors(np.random.default_rng(0).permutation(nodes)[:_SAMPLE])
