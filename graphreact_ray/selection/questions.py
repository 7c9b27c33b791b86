"""Which nodes a teacher is asked about, and how many at a time."""

import math
from collections.abc import Collection

import numpy as np

from graphreact_ray.config.schema import PolicyConfig

_GROWTH = 8  # Under a token budget, a round is at most this many times the nodes whose cost is known.
_TOKEN_MARGIN = 0.9  # of the tokens left that a round may plan to use, as costs vary


def question_order(nodes: np.ndarray, seed: int, known: Collection[int]) -> np.ndarray:
    """One random order. So a run that was interrupted, or whose budget was raised, asks what a new run would, and
    its answers are a fair sample on which to judge the teacher.
    """
    shuffled = np.random.default_rng([seed, 1]).permutation(nodes)  # `select.limit` draws from another stream.
    return np.asarray(shuffled[~np.isin(shuffled, list(known))])


def round_size(policy: PolicyConfig, candidates: int, costs: np.ndarray) -> int:
    """`costs` has the tokens spent on each node so far, and `candidates` counts those nodes too.

    A budget of nodes is one round. Under a token budget the first round is one node, to learn the cost, and the last
    rounds are small.
    """
    planned = min(policy.node_budget, candidates)
    asked = len(costs)
    left = planned - asked
    if policy.token_budget is None:
        return left
    if not asked:
        return min(left, policy.token_budget, 1)
    tokens_left = policy.token_budget - costs.sum()
    mean = max(costs.mean(), 1)
    dearest = costs.max()
    with_margin = int(_TOKEN_MARGIN * (tokens_left - 2 * dearest) / mean)
    affordable = max(int(tokens_left >= dearest), with_margin)
    planned = min(planned, math.ceil(policy.token_budget / mean))
    return min(left, affordable, _GROWTH * asked, math.ceil(planned / policy.rounds))
