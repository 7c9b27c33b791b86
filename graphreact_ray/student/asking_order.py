"""The order in which a teacher is asked about nodes, so that the student gains most from each answer."""

import numpy as np
import pyarrow as pa

from graphreact_ray.labels.annotations import among
from graphreact_ray.runtime.tasks import send_with_its_module
from graphreact_ray.student.informative import most_informative, most_typical
from graphreact_ray.student.interface import some_of
from graphreact_ray.student.labeller import Labeller
from graphreact_ray.student.learning import Learner
from graphreact_ray.student.saved import Fitted

_NODES_IN_MEMORY = 16_384
_MOST_SPREAD = 400  # Only this many of a round's questions are chosen with regard to each other, which takes time.
_CANDIDATES_EACH = 8


def by_doubt(learner: Learner, fitted: Fitted, nodes: np.ndarray, answers: pa.Table) -> np.ndarray:
    """Sort the nodes by the margin between their two likeliest classes, smallest first. Ties keep their order."""
    features = learner.features.here()
    labeller = Labeller(features.reader, learner.space, learner.store.parts(), fitted, features)
    send_with_its_module(type(fitted.student))
    blocks = np.array_split(np.sort(nodes), max(learner.compute.workers.machines, 1 + len(nodes) // _NODES_IN_MEMORY))
    calls = ((labeller, block, answers.filter(among(block))) for block in blocks if len(block))
    scored, found = map(np.concatenate, zip(*learner.compute.workers.map(Labeller.margins, calls), strict=True))
    order = np.argsort(scored)
    return nodes[np.argsort(found[order][np.searchsorted(scored[order], nodes)], kind="stable")]


def spread_out(learner: Learner, pool: np.ndarray, answers: pa.Table, count: int, fitted: Fitted | None) -> np.ndarray:
    """Reorder the start of the pool, so that its first `count` nodes repeat neither each other nor the `answers`.

    With a student, the pool is in order of doubt, and the most informative nodes go first. Without one it is in random
    order, and the most typical go first.
    """
    if not (count := min(count, _MOST_SPREAD)):
        return pool
    answered = np.unique(answers["node_index"])
    candidates = pool[: _CANDIDATES_EACH * (count if fitted else min(count + len(answered), _MOST_SPREAD))]
    features, seen = learner.features.read(candidates), learner.features.read(answered[some_of(len(answered))])
    if fitted:
        labeller = Labeller(learner.features.reader, learner.space, learner.store.parts(), fitted, learner.features)
        first = most_informative(features, labeller.margins(candidates, answers)[1], seen, count)
    else:
        first = most_typical(features, seen, count) if len(answered) < _MOST_SPREAD else np.arange(0)
    return np.concatenate([pool[first], np.delete(pool, first)])
