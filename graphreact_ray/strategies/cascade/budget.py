"""How many nodes to ask the LLM about next."""

import math

import numpy as np

from graphreact_ray.config.schema import PolicyConfig
from graphreact_ray.strategies.student.constants import RoundConstants


def round_size(policy: PolicyConfig, candidates: int, costs: np.ndarray, constants: RoundConstants) -> int:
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
    with_margin = int(constants.token_margin * (tokens_left - 2 * dearest) / mean)
    affordable = max(int(tokens_left >= dearest), with_margin)
    planned = min(planned, math.ceil(policy.token_budget / mean))
    return min(left, affordable, constants.growth * asked, math.ceil(planned / policy.rounds))
