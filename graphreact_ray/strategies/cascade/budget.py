"""How many nodes to ask the LLM about next."""

import math

import numpy as np

from graphreact_ray.config.schema import PolicyConfig

_GROWTH, _MARGIN = 8, 0.9


def round_size(policy: PolicyConfig, candidates: int, costs: np.ndarray) -> int:
    """`costs` has the tokens spent on each node so far, and `candidates` counts those nodes too.

    Under a token budget the first round is one node, to learn the cost, and the last rounds are small.
    """
    planned, asked = min(policy.node_budget, candidates), len(costs)
    left = planned - asked
    if policy.token_budget is not None:
        if not asked:
            return min(left, policy.token_budget, 1)
        tokens, mean, dearest = policy.token_budget - costs.sum(), max(costs.mean(), 1), costs.max()
        affordable = max(int(tokens >= dearest), int(_MARGIN * (tokens - 2 * dearest) / mean))
        planned, left = min(planned, math.ceil(policy.token_budget / mean)), min(left, affordable, _GROWTH * asked)
    return min(left, math.ceil(planned / policy.rounds))
