"""The answers that new instructions could change: those given before the descriptions or the advice were changed."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.labels.annotations import ASKED, HAS_LABEL, SAME_TEXT, among, annotated_by, latest
from graphreact_ray.run.instructions import Instructions, instructions_of
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.store import ANNOTATIONS, Store

_COLUMNS = ["node_index", "label", "probabilities", "round", "by", "purpose", "stop_reason"]


@dataclass(frozen=True)
class Outdated:
    nodes: np.ndarray  # the nodes to ask about again, the most doubtful first
    renewed: int = 0  # how many nodes have been asked about again under the present instructions
    since: int = 0  # the first round under the present instructions

    @classmethod
    def of(cls, plan: Plan, store: Store, prior_of: Callable[[np.ndarray], np.ndarray]) -> "Outdated":
        """Find the plan's teacher's outdated answers. `prior_of` gives nodes' probabilities under the present guide."""
        history = instructions_of(store, str(plan.teacher)) if plan.policy else []
        if len(history) < 2:
            return cls(np.arange(0))
        nodes, support, renewed = [np.arange(0)], [np.zeros(0)], 0
        is_new = pc.field("round") >= history[-1].round
        for _, rows in store.parts().each(ANNOTATIONS, _COLUMNS):
            rows = rows.filter(annotated_by(history[-1].by) & (pc.field("purpose") == ASKED))
            if plan.reads_groups:  # A copied answer follows its original.
                rows = rows.filter(pc.field("stop_reason") != SAME_TEXT)
            asked_since = among(rows.filter(is_new)["node_index"])
            old = latest(rows.filter(HAS_LABEL & ~is_new))
            renewed += len(old.filter(asked_since))
            if old := old.filter(~asked_since):
                found = _movable(plan, old, history, prior_of)
                nodes.append(found[0])
                support.append(found[1])
        return cls(
            np.concatenate(nodes)[np.argsort(np.concatenate(support), kind="stable")], renewed, history[-1].round
        )


def _movable(
    plan: Plan, rows: pa.Table, history: list[Instructions], prior_of: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes whose answers the change could move, and how sure each answer is.

    A node could move if its answer or the prior gives a changed class better than even odds.
    """
    space, rounds, nodes = plan.space, np.asarray(rows["round"]), np.asarray(rows["node_index"])
    is_changed = np.zeros((len(rows), len(space)), bool)
    for then, following in itertools.pairwise(history):
        changed = np.isin(space.classes, history[-1].changed_since(then, space.classes))
        is_changed[(then.round <= rounds) & (rounds < following.round)] = changed
    if not is_changed.any():
        return nodes[:0], np.zeros(0)
    answers, prior = space.matrix(rows), prior_of(nodes)
    could_move = (is_changed & (np.maximum(answers, prior) * len(space) > 1)).any(1)
    # Stated confidences are round numbers, so the prior's support for the answer breaks the ties.
    support = space.margins(answers).round(2) + (space.shares(answers) * prior).sum(1) / 100
    return nodes[could_move], support[could_move]
