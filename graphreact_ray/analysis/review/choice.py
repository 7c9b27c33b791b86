"""Which nodes a person is asked to review."""

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.analysis.opening import open_student
from graphreact_ray.graph.format import Graph
from graphreact_ray.reasoning.trace import KNOWN
from graphreact_ray.runs.parts import NO_CLASS, probabilities_of
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies.student.informative import most_informative

_POOL = 10_000  # A random sample of this many stands for a large graph.
_STREAM = 3  # of random numbers; `select.limit`, a cascade's questions and audits have their own


def for_teaching(run: Run, graph: Graph, count: int, seed: int) -> np.ndarray:
    """Nodes that were skipped before come back only when there are too few others."""
    rows = run.predictions(["node_index", "stop_reason"])
    nodes = np.asarray(rows["node_index"])
    unlabelled = nodes[np.asarray(pc.not_equal(rows["stop_reason"], KNOWN))]
    with open_student(run, graph, nodes) as stage:
        people = stage.people
        free = unlabelled[~np.isin(unlabelled, [node for draw in people.draws.values() for node in draw.nodes])]
        was_skipped = np.isin(free, people.reviews.skipped)
        rng = np.random.default_rng([seed, _STREAM, len(people.reviews)])
        pool = np.sort(rng.permutation(free[~was_skipped])[:_POOL])
        probabilities = probabilities_of(pool, run.parts().rows_of(pool, nodes), stage.classes)
        no_fit = [node for node, label in people.labels.items() if label == NO_CLASS]
        seen = np.union1d(np.array([*stage.known, *no_fit], int), free[was_skipped])
        features = stage.features
        chosen = most_informative(
            features.read(pool), probabilities, features.read(seen), count, stage.constants.student
        )
    return np.concatenate([pool[chosen], free[was_skipped]])[:count]
