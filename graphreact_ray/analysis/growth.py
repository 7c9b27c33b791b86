"""How a graph differs from the one that a run labelled."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import read_ids
from graphreact_ray.graph.scanning import scattered_vectors
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.graph.texts import digests_of_nodes
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies.student.drift import measure_drift
from graphreact_ray.tables.rows import TEXT

_SAMPLE = 3000  # old nodes, and as many new ones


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
