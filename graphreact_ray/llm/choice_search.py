"""Which forks of a tree of names are worth a request. A state machine with no I/O."""

from dataclasses import dataclass

import numpy as np

from graphreact_ray.llm.choices import ChoiceTree, Fork

_CHEAP_FORKS = 32


@dataclass(frozen=True, eq=False)
class _Unopened:
    fork: Fork
    choices: list[int]
    reach: float  # the log-probability of coming to it


class ChoiceSearch:
    """A cheap tree is scored whole, and another best first. The names behind an unopened fork share its probability."""

    def __init__(self, tree: ChoiceTree, bias: np.ndarray | None = None, whole: bool = False) -> None:
        """With `bias`, the search is for the name that leads once it is subtracted."""
        self._tree = tree
        self._bias = bias
        self._whole = whole or len(tree.forks) <= _CHEAP_FORKS
        self._scores = np.zeros(tree.size)
        self._unopened: dict[tuple[int, ...], _Unopened] = {}
        self._opened = 0
        self._best_exact = -np.inf
        self._reach(list(range(tree.size)), 0.0)

    @property
    def scores(self) -> np.ndarray:
        return np.asarray(self._scores - np.logaddexp.reduce(self._scores))

    def next_forks(self) -> list[Fork]:
        """Those to `record` next. With none, the scores are final."""
        unopened = list(self._unopened.values())
        if self._whole or not unopened:
            return [each.fork for each in unopened]
        if self._bias is not None:
            return self._most_promising(unopened, self._scores - self._bias)
        likeliest = max(unopened, key=lambda each: each.reach)
        return [likeliest.fork] if likeliest.reach > self._best_exact else []

    def record(self, fork: Fork, logprobs: np.ndarray) -> None:
        self._opened += 1
        reach = self._unopened.pop(fork.path).reach
        for group, share in zip(fork.groups, fork.shares(logprobs), strict=True):
            self._reach(group, reach + share)

    def _most_promising(self, unopened: list[_Unopened], unbiased: np.ndarray) -> list[Fork]:
        """Any name may lead, so no fork can be ruled out. More names give more room for a surprise."""
        if self._opened < _CHEAP_FORKS:
            return [max(unopened, key=lambda each: unbiased[each.choices[0]] + np.log(len(each.choices)) / 2).fork]
        leader = int(unbiased.argmax())
        return [each.fork for each in unopened if leader in each.choices]

    def _reach(self, choices: list[int], reach: float) -> None:
        fork = self._tree.fork_among.get(frozenset(choices))
        if fork:
            usual = np.zeros(len(choices)) if self._bias is None else self._bias[choices]
            self._scores[choices] = reach + usual - np.logaddexp.reduce(usual)
            self._unopened[fork.path] = _Unopened(fork, choices, reach)
        else:
            self._scores[choices] = reach
            self._best_exact = max(self._best_exact, reach)
