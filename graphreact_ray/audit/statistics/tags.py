"""Which tags can be promised at a precision, from an audit of nodes.

The candidates and their shares of the risk are as in `precision`. But a node's tags are right or wrong together, so
they are no binomial sample. Each audited node is one bet, without replacement, that too few of its tags are wrong.
"""

import math
from dataclasses import replace

import numpy as np

from graphreact_ray.audit.statistics.betting import wins
from graphreact_ray.audit.statistics.precision import (
    LARGEST_AUDIT,
    USUAL_AUDIT,
    Design,
    Outcome,
    last_passed,
    usual_size,
)

_SHARES = (np.arange(10, 101, 2) / 100).tolist()
_STARTS = {0.1: 0.2, 0.2: 0.3, 0.4: 0.3, 0.6: 0.1, 1.0: 0.1}
_STAKES = np.array([[0.25], [0.45], [0.7]])  # on each tag
_MOST_LOST = 0.9  # of the wealth, on one node. It is insured for the rest, at the fair price.
_HOPELESS = 10  # errors from which a rate above the allowed one is believed


def tag_promise(
    owners: np.ndarray,
    population: np.ndarray,
    confidence: np.ndarray,
    is_right: np.ndarray,
    design: Design,
    is_waiting: np.ndarray,
    wanted: float = 0.0,
) -> Outcome:
    """`owners` and `population` have the node and the confidence of every tag, and `wanted` is a share of those.

    The others have a row for each node of a uniform sample, in the order drawn, with 0 for a tag that it was not given.
    """
    if not len(population):
        return Outcome(None)
    design = replace(design, goal=None)
    thresholds = np.quantile(population, 1 - np.array(_SHARES), method="lower").tolist()

    def bets(at: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For a candidate: the log-payoff of each stake at each node, and those nodes' tags and errors."""
        inside = confidence >= thresholds[at]
        counts = inside.any(1) & ~np.logical_or.accumulate(is_waiting & inside.any(1))
        tags, wrong = inside.sum(1)[counts], (inside & ~is_right).sum(1)[counts]
        sizes = np.unique(owners[population >= thresholds[at]], return_counts=True)[1]
        return _log_payoffs(tags, wrong, sizes, design), tags, wrong

    passed = last_passed(_SHARES, _STARTS, design, lambda at, risk: wins(bets(at)[0], risk, 1 / len(_STAKES)))
    threshold = None if passed is None else thresholds[passed]
    target = next(at for at, share in enumerate(_SHARES) if share >= wanted)
    if passed is not None and passed >= target:
        return Outcome(threshold)
    if not (audited := int((~is_waiting).sum())):
        return Outcome(threshold, min(LARGEST_AUDIT, max(USUAL_AUDIT, usual_size(design.precision))))
    _, tags, wrong = bets(target)
    allowed, rate = 1 - design.precision, (wrong.sum() + 0.5) / (tags.sum() + 1 / (1 - design.precision))
    if rate >= allowed:
        is_hopeless = bool(wrong.sum() >= _HOPELESS)
        return Outcome(threshold, None if is_hopeless else audited, is_hopeless)
    growth = (rate * np.log1p(_STAKES * (allowed - 1)) + (1 - rate) * np.log1p(_STAKES * allowed)).max()
    needed = math.log(len(_STAKES) / design.risk / _STARTS[_SHARES[0]]) / growth * audited / max(1, tags.sum())
    more = max(math.ceil(needed - audited), math.ceil(audited / 4))
    return Outcome(threshold, more) if audited + more <= LARGEST_AUDIT else Outcome(threshold, None, True)


def _log_payoffs(tags: np.ndarray, wrong: np.ndarray, sizes: np.ndarray, design: Design) -> np.ndarray:
    """If too many tags are wrong, the payoffs of all nodes have a mean of at most 1. `sizes` counts each one's tags."""
    nodes = len(sizes) + design.removed
    allowed = (1 - design.precision) * len(sizes) / nodes

    def insured(counts: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum(0, _STAKES * counts * (1 - allowed) - _MOST_LOST))

    counts, often = np.unique(sizes, return_counts=True)
    price = (insured(counts) @ often / len(sizes))[:, None]
    payoffs = (1 + _STAKES * (allowed * tags - wrong) + insured(tags)) / (1 + price)
    means = (nodes - payoffs.cumsum(1) + payoffs) / np.maximum(nodes - np.arange(len(tags)), 1)  # of those left
    return np.asarray(np.log(payoffs / np.maximum(means, 1e-12)))
