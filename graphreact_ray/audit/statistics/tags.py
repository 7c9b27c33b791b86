"""The test of which tags can be promised at a precision, from an audit of nodes that may each have several tags.

The candidates share the risk as in `precision.py`. But a node's tags tend to be right or wrong together, so they are
not a binomial sample. Each audited node is instead one bet, without replacement, that few of its tags are wrong.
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
_STAKES = np.array([[0.25], [0.45], [0.7]])  # Each stake is the share of the wealth that is bet on one tag.
_MOST_LOST = 0.9  # One node can lose at most this share of the wealth. A larger loss is insured, at the fair price.
_HOPELESS = 10  # From this many errors on, an error rate above the allowed one is taken to be real.


def tag_promise(
    owners: np.ndarray,
    population: np.ndarray,
    confidence: np.ndarray,
    is_right: np.ndarray,
    design: Design,
    is_waiting: np.ndarray,
    wanted: float = 0.0,
) -> Outcome:
    """Return the lowest confidence threshold that the audit certifies, and the outlook for the `wanted` share.

    `owners` and `population` have the node and the confidence of every tag, and `wanted` is a share of those tags. The
    other arrays have a row for each node of a uniform sample, in the order drawn. `confidence` is 0 for a tag that the
    node was not given.
    """
    if not len(population):
        return Outcome(None)
    design = replace(design, goal=None)
    thresholds = np.quantile(population, 1 - np.array(_SHARES), method="lower").tolist()

    def bets(at: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return one candidate's log-payoffs, by stake and node, and each node's count of tags and of errors."""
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
    """Return the log-payoffs by stake and audited node. `sizes` has the number of tags of each node in the candidate.

    If too many tags are wrong, the payoffs of all nodes have a mean of at most 1, as the betting test requires.
    """
    nodes = len(sizes) + design.removed
    allowed = (1 - design.precision) * len(sizes) / nodes

    def insured(counts: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum(0, _STAKES * counts * (1 - allowed) - _MOST_LOST))

    counts, frequencies = np.unique(sizes, return_counts=True)
    price = (insured(counts) @ frequencies / len(sizes))[:, None]
    payoffs = (1 + _STAKES * (allowed * tags - wrong) + insured(tags)) / (1 + price)
    # These are the largest possible mean payoffs of the nodes that have not been drawn yet.
    means = (nodes - payoffs.cumsum(1) + payoffs) / np.maximum(nodes - np.arange(len(tags)), 1)
    return np.asarray(np.log(payoffs / np.maximum(means, 1e-12)))
