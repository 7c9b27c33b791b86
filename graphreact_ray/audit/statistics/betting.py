"""Testing by betting (Waudby-Smith and Ramdas, arXiv:2010.09686). Three of the four promises rest on this one test.

Each audited node multiplies a gambler's wealth by a payoff, whose mean is at most 1 if the promise is false. By Ville's
inequality, that wealth then reaches 1 / risk with a probability of at most the risk, however long the audit goes on.
The promises differ only in their payoffs.
"""

import math
from typing import Any

import numpy as np
from scipy.special import logsumexp


def wins(log_payoffs: np.ndarray, risk: float, weights: Any = 1.0) -> bool:
    """Return whether the wealth ever reaches 1 / `risk`, which certifies the promise.

    `log_payoffs` has a row for each stake and a column for each node. `weights` divides the starting wealth among the
    stakes.
    """
    wealth = logsumexp(np.atleast_2d(log_payoffs).cumsum(1), 0, weights)
    return bool(wealth.max(initial=0) >= -math.log(risk))
