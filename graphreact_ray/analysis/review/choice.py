"""Which nodes a person is shown."""

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.analysis.opening import open_student
from graphreact_ray.graph.format import Graph
from graphreact_ray.reasoning.trace import KNOWN
from graphreact_ray.runs.parts import probabilities_of
from graphreact_ray.runs.reviews import TEACH, drawn_for_audit
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies.student.informative import most_informative

_POOL = 10_000  # A random sample of this many stands for a large graph.
# Streams of random numbers. `select.limit` and a cascade's questions have their own.
_AUDIT_STREAM = 2
_POOL_STREAM = 3


def for_audit(run: Run, count: int, seed: int) -> np.ndarray:
    """The first unlabelled nodes of one random order, so that any number of them are a uniform sample."""
    nodes, unlabelled = _nodes(run)
    order = np.random.default_rng([seed, _AUDIT_STREAM]).permutation(len(nodes))
    return np.asarray(nodes[order[unlabelled[order]]][:count])


def for_teaching(run: Run, graph: Graph, count: int, seed: int) -> np.ndarray:
    """Nodes that were skipped before come back only when there are too few others."""
    nodes, unlabelled = _nodes(run)
    free = nodes[unlabelled & ~np.isin(nodes, drawn_for_audit(run))]
    with open_student(run, graph, nodes) as stage:
        was_skipped = np.isin(free, stage.reviews.skipped(TEACH))
        rng = np.random.default_rng([seed, _POOL_STREAM, len(stage.reviews)])
        pool = np.sort(rng.permutation(free[~was_skipped])[:_POOL])
        probabilities = probabilities_of(pool, run.parts().rows_of(pool, nodes), stage.classes)
        seen = np.union1d(np.array(list(stage.known), int), free[was_skipped])
        features = stage.features
        chosen = most_informative(
            features.read(pool), probabilities, features.read(seen), count, stage.constants.student
        )
    return np.concatenate([pool[chosen], free[was_skipped]])[:count]


def _nodes(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """The selected nodes, and whether each lacks a person's label."""
    rows = run.predictions(["node_index", "stop_reason"])
    return np.asarray(rows["node_index"]), np.asarray(pc.not_equal(rows["stop_reason"], KNOWN))
