"""The test of which labels can be promised at a precision, from an audit that may be extended at any time.

This is Learn then Test (Angelopoulos et al., arXiv:2110.01052). Each candidate is a set of labels: the most confident
20%, 22% and so on. Each gets the test in `binomial.py`. The risk is the chance of a false promise, and the candidates
share it by the fallback procedure (Wiens, 2003): one that passes hands its share on to the next.

If an audit was begun with a goal, which is a share of the labels to certify, that set is the last candidate and gets
most of the risk. It is tested by `betting.py`, without replacement, and the labels that people have checked count
towards its precision.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, bdtrc

from graphreact_ray.audit.statistics.betting import wins
from graphreact_ray.audit.statistics.binomial import passing_bounds

RISK = 0.1
USUAL_AUDIT = 300
LARGEST_AUDIT = 10_000
# The first audit gets this share of the risk. Later audits share the rest, so that drawing again and again cannot
# produce a promise by luck.
_FIRST_AUDIT_SHARE = 0.8
_SHARES = (np.arange(20, 101, 2) / 100).tolist()
# These candidates get a share of the risk even if the one before them failed. A candidate below 20% holds too few
# audited nodes to survive an error. The last entry rescues a good run whose confidence says little.
_STARTS = {0.2: 0.15, 0.4: 0.6, 0.6: 0.15, 1.0: 0.1}
# If the precision allows fewer errors than this at an audit's planned size, the tests assume that the audit will be
# extended until it allows twice as many.
_FEWEST_ERRORS = 10
_BELOW_GOAL = 0.2  # The candidates below a goal keep this share of their usual risk, in case the goal fails.
# Each stake has a weight. A stake of 0.2 is best when errors are 20% rarer than allowed, and so on.
_BETS = {0.2: 0.1, 0.45: 0.85, 0.8: 0.05}
_REFUTED = 0.01  # An audit gives up on a candidate whose errors are too many at this p-value.
# An audit also gives up if more labels are unlikely to help, once it is large enough to allow this many errors.
_MOST_ERRORS = 60


@dataclass(frozen=True)
class Goal:
    """The share of the labels that an audit was begun to certify."""

    share: float  # This is a share of the labels that the audit samples from.
    certain: int = 0  # The number of labels that people have checked, including the audit's. All are accepted.
    reviewed: int = 0  # The number of nodes that a review has taken out of the sampled set since the draw.


@dataclass(frozen=True)
class Design:
    """The parameters of the tests. For the tests to be valid, their order must not depend on the audit's answers."""

    precision: float
    planned: int = USUAL_AUDIT
    number: int = 1  # This audit's number among the run's audits. Later ones get less of the risk.
    # The number of nodes that have left the sampled set since the draw. The tests allow for all of them being right.
    removed: int = 0
    goal: Goal | None = None

    @property
    def risk(self) -> float:
        later = self.number * (self.number - 1)
        return RISK * ((1 - _FIRST_AUDIT_SHARE) / later if later else _FIRST_AUDIT_SHARE)

    @property
    def shares(self) -> list[float]:
        goal = self.goal
        return [*(share for share in _SHARES if share < goal.share), goal.share] if goal else _SHARES


@dataclass(frozen=True)
class Outcome:
    threshold: float | None  # The least confidence that is accepted, or None if nothing can be promised.
    # About how many more labels would certify the wanted share, or None if more would probably not help.
    more_labels: int | None = 0
    is_refuted: bool = False  # Whether the audit shows that the wanted share cannot be certified.
    floor: float = 0.0  # The least confidence among the labels of the wanted share.


@dataclass(frozen=True)
class _Candidate:
    share: float
    threshold: float
    size: int
    errors: np.ndarray  # The running count of errors along its audited nodes, up to the first waiting one.
    audited: int  # How many of its nodes are audited, including those after the first waiting one.


def usual_size(precision: float) -> int:
    """Return the size that is planned for an audit which is labelled in batches."""
    return round(2 * _FEWEST_ERRORS / (1 - precision))


def promise(
    population: np.ndarray,
    confidence: np.ndarray,
    is_right: np.ndarray,
    design: Design,
    is_waiting: np.ndarray | None = None,
    wanted: float = 0.0,
) -> Outcome:
    """Return the lowest confidence threshold that the audit certifies, and the outlook for the `wanted` share.

    `population` has the confidence of every label, and `wanted` is a share of it. The other arrays describe a uniform
    sample, in the order drawn. A node that `is_waiting` for its label ends the sample of every candidate that holds it.

    Where classes have levels, `confidence` and `is_right` have a row for each level from the top down, and `population`
    is for the top. A node is then judged at the deepest level whose confidence reaches the threshold.
    """
    if not len(population):
        return Outcome(None)
    confidence, is_right = np.atleast_2d(confidence, is_right)
    positions = np.arange(confidence.shape[1])
    waits = np.zeros(len(positions), bool) if is_waiting is None else is_waiting

    def candidate(share: float, threshold: float) -> _Candidate:
        level = deepest_level(confidence, threshold)
        counts = (level >= 0) & ~np.logical_or.accumulate(waits & (level >= 0))
        size, audited = int((population >= threshold).sum()), int((~waits & (level >= 0)).sum())
        return _Candidate(share, threshold, size, np.cumsum(~is_right[level, positions][counts]), audited)

    thresholds = np.quantile(population, 1 - np.array(design.shares), method="lower").tolist()
    candidates = list(map(candidate, design.shares, thresholds))
    tests = _Tests(design, len(population), candidates[-1].audited)
    passed = tests.largest_passed(candidates)
    threshold = None if passed is None else passed.threshold
    target = next((each for each in candidates if each.share >= wanted), None)
    if target is None:
        return Outcome(threshold, None, True)
    if passed and passed.threshold <= target.threshold:
        return Outcome(threshold, floor=target.threshold)
    more = tests.more_labels(candidates, target, int((~waits).sum()))
    return Outcome(threshold, more, tests.refutes(target, more is None), target.threshold)


def deepest_level(confidence: np.ndarray, threshold: float) -> np.ndarray:
    """Return each node's last row of `confidence` that reaches the threshold, or -1. No row exceeds the one above."""
    return np.asarray((confidence >= threshold).sum(0) - 1)


def last_passed(
    shares: list[float], starts: dict[float, float], design: Design, passes: Callable[[int, float], bool]
) -> int | None:
    """Run the fallback procedure, and return the index of the last candidate that passes, or None.

    `passes(index, risk)` tests one candidate. `starts` says which candidates get a fresh share of the risk.
    """
    last = None
    risk = given = 0.0
    for at, share in enumerate(shares):
        is_last = at == len(shares) - 1
        due = sum(part for start, part in starts.items() if start <= share or is_last)
        due *= _BELOW_GOAL if design.goal and not is_last else 1
        risk, given = risk + design.risk * (due - given), due
        if risk and passes(at, risk):
            last = at
        else:
            risk = 0.0
    return last


@dataclass(frozen=True)
class _Tests:
    design: Design
    labels: int  # The number of labels in the population.
    audited: int  # The number of audited nodes in the last, largest candidate.

    def largest_passed(self, candidates: list[_Candidate]) -> _Candidate | None:
        def passes(at: int, risk: float) -> bool:
            goal = self.design.goal if at == len(candidates) - 1 else None
            return self._wins(candidates[at], goal, risk) if goal else self._passes(candidates[at], risk)

        found = last_passed([each.share for each in candidates], _STARTS, self.design, passes)
        return None if found is None else candidates[found]

    def _passes(self, candidate: _Candidate, risk: float) -> bool:
        design, counts, size = self.design, candidate.errors, candidate.size
        usual = usual_size(design.precision)
        planned = design.planned if 2 * design.planned >= usual else usual
        allowed = (1 - design.precision) * size / (size + design.removed)
        bounds = passing_bounds(risk, allowed, planned * size / self.labels, 2 ** len(counts).bit_length())
        return bool((counts < bounds[: len(counts)]).any())

    def _wins(self, candidate: _Candidate, goal: Goal, risk: float) -> bool:
        """Test the goal by betting against the fewest errors that would make the promise false.

        The same bet would win even more against any larger number of errors, so it rules those out too.
        """
        counts = candidate.errors
        mistakes = np.diff(counts, prepend=0)
        too_many = self._allowed_errors(candidate, goal) + 1 + counts.max(initial=0)
        left = candidate.size + self.design.removed + goal.reviewed - np.arange(len(counts))
        rates = np.minimum((too_many - counts + mistakes) / np.maximum(left, 1), 1)
        stakes, weights = np.array(list(_BETS.items())).T[:, :, None]
        return wins(np.log1p(-stakes * mistakes) - np.log1p(-stakes * rates), risk, weights)

    def _allowed_errors(self, candidate: _Candidate, goal: Goal) -> int:
        return math.floor((1 - self.design.precision) * (candidate.size - self.audited + goal.certain))

    def refutes(self, target: _Candidate, is_hopeless: bool) -> bool:
        goal, seen, found = self.design.goal, len(target.errors), int(target.errors.max(initial=0))
        allowed = 1 - self.design.precision
        if goal and target.share == goal.share:
            allowed = min(1, (self._allowed_errors(target, goal) + found) / target.size)
        is_beyond_chance = found and bdtrc(found - 1, seen, allowed) <= _REFUTED
        return bool(is_beyond_chance or (is_hopeless and seen * (1 - self.design.precision) >= _MOST_ERRORS))

    def more_labels(self, candidates: list[_Candidate], target: _Candidate, audited: int) -> int | None:
        """Estimate how many more labels would certify `target` if errors keep their rate, or None if none would.

        A small audit's error rates are shrunk towards half of the allowed rate.
        """
        allowed = 1 - self.design.precision
        if not audited:
            return min(LARGEST_AUDIT, max(USUAL_AUDIT, usual_size(self.design.precision)))
        rates = [(each.errors.max(initial=0) + 0.5) / (len(each.errors) + 1 / allowed) for each in candidates]

        def grown(each: _Candidate, rate: float, more: int) -> _Candidate:
            count = each.audited - len(each.errors) + more * each.size // self.labels
            expected = each.errors.max(initial=0) + np.round(rate * np.arange(count))
            return _Candidate(each.share, each.threshold, each.size, np.append(each.errors, expected), each.audited)

        more = 0
        while audited + more < LARGEST_AUDIT and (self.design.goal or min(rates) < allowed):
            more += math.ceil((audited + more) / 10)
            passed = self.largest_passed([grown(*pair, more) for pair in zip(candidates, rates, strict=True)])
            if passed and passed.threshold <= target.threshold:
                return more
        return None


def weak_classes(predicted: np.ndarray, is_right: np.ndarray, precision: float) -> list[tuple[int, int, int]]:
    """Return (class, right, audited) for each class that is below the precision with a p-value of at most `RISK`."""
    counts = np.bincount(predicted)
    hits = np.bincount(predicted[is_right], minlength=len(counts))
    p_values = bdtr(hits, counts, precision)
    return [(int(c), int(hits[c]), int(counts[c])) for c in np.argsort(p_values) if p_values[c] <= RISK]
