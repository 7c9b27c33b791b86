"""Which label a node gets when people disagree and the student has no verdict on it, as in an audit or with tags."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.labels.votes import Label

_FLOOR = 1e-4  # The run may rule a class out, and a logarithm cannot.


def conflict_winners(
    space: LabelSpace, votes: Mapping[int, list[Label]], expected: Mapping[int, np.ndarray]
) -> dict[int, Label]:
    """For each node of `expected`, which has the run's own probabilities. `votes` has all that count, by node.

    The commonest label wins. In a tie, the run's probability of each label is weighed with its reviewers' records. A
    record counts the reviewer's labels that lose to another's on the run's probabilities alone. A later file with no
    name is a correction, so its nodes are left out.
    """
    odds = {
        node: {vote.label: _log_probability(space, str(vote.label), own) for vote in votes[node]}
        for node, own in expected.items()
    }
    given = Counter(vote.by for each in votes.values() for vote in each)
    lost = Counter(vote.by for node, own in odds.items() for vote in votes[node] if own[vote.label] < max(own.values()))
    records = {by: math.log((count - lost[by] + 1) / (lost[by] + 1)) for by, count in given.items()}

    def support(vote: Label) -> tuple[int, float]:
        alike = [other for other in votes[vote.node_index] if other.label == vote.label]
        return len(alike), odds[vote.node_index][vote.label] + sum(records[other.by] for other in alike)

    return {node: max(reversed(votes[node]), key=support) for node in expected if votes[node][-1].is_named}


def _log_probability(space: LabelSpace, label: str, probabilities: np.ndarray) -> float:
    is_named = space.named([space.code(label)])[0] > 0
    if space.multi_label:
        return float(np.log(np.where(is_named, probabilities, 1 - probabilities) + _FLOOR).sum())
    return math.log(probabilities[is_named].sum() + _FLOOR)
