"""Scoring whole class names with next-token probabilities.

The names form a tree of tokens. At each fork the model's probabilities are normalised over the
branches, and a name's score is the sum along its path: the distribution of constrained decoding.
It costs one short request a fork, works with prefix caches and embedded prompts, and does not
punish long names.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

LEAST_MASS = 1e-6  # Below this, 1 - sum(p) is float32 rounding noise.
_MOST_FORKS = 32
_FEWEST_FORKS = 2


@dataclass(frozen=True)
class Fork:
    path: tuple[int, ...]
    branches: dict[int, list[int]]  # next token -> the choices that take it
    ending: list[int]  # the choices that end here, such as "Baby" beside "Baby Products"

    @property
    def groups(self) -> list[list[int]]:
        return [*self.branches.values(), *([self.ending] if self.ending else [])]

    def shares(self, logprobs: np.ndarray) -> np.ndarray:
        """The log-probability of each of `groups`, given the model's log-probabilities of the branches."""
        masses = np.asarray(logprobs, dtype=np.float64)
        if self.ending:  # A name ends wherever the model does not go on to a longer one.
            masses = np.append(masses, np.log(max(1 - np.exp(masses).sum(), LEAST_MASS)))
        return np.asarray(masses - np.logaddexp.reduce(masses))


class ChoiceTree:
    def __init__(self, spellings: Sequence[Sequence[int]]) -> None:
        self.size = len(spellings)
        self.depth = max(map(len, spellings))
        self.forks: list[Fork] = []
        pending: list[tuple[tuple[int, ...], list[int]]] = [((), list(range(self.size)))]
        while pending:
            path, choices = pending.pop()
            branches = defaultdict(list)
            ending = []
            for choice in choices:
                if len(spellings[choice]) == len(path):
                    ending.append(choice)
                else:
                    branches[spellings[choice][len(path)]].append(choice)
            if len(branches) + bool(ending) > 1:
                self.forks.append(Fork(path, dict(branches), ending))
            pending += [((*path, token), below) for token, below in branches.items() if len(below) > 1]

    @cached_property
    def fork_among(self) -> dict[frozenset[int], Fork]:
        """By the choices that it decides between."""
        return {frozenset(itertools.chain(*fork.groups)): fork for fork in self.forks}

    def forks_to(self, choice: int) -> list[Fork]:
        """The forks on the way to a choice, from the first."""
        return [fork for fork in self.forks if any(choice in group for group in fork.groups)]

    def scores(self, logprobs: Sequence[np.ndarray]) -> np.ndarray:
        """Each choice's log-probability, given the model's log-probabilities of each fork's branches."""
        total = np.zeros(self.size)
        for fork, values in zip(self.forks, logprobs, strict=True):
            for group, share in zip(fork.groups, fork.shares(values), strict=True):
                total[group] += share
        return total - np.logaddexp.reduce(total)


@dataclass(frozen=True, eq=False)
class _Unopened:
    fork: Fork
    choices: list[int]
    reach: float  # the log-probability of coming to it


class ChoiceSearch:
    """A fork is opened only if it may hold the likeliest name. The names behind any other share its probability."""

    def __init__(self, tree: ChoiceTree, bias: np.ndarray | None = None, whole: bool = False) -> None:
        """With `bias`, the search is for the name that leads once it is subtracted."""
        self._tree = tree
        self._bias = np.zeros(tree.size) if bias is None else bias
        self._has_bias = bool(self._bias.any())
        self._whole = whole or len(tree.forks) <= _FEWEST_FORKS
        self._budget = min(_MOST_FORKS, max(_FEWEST_FORKS, len(tree.forks) // 3))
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
        unopened = [each for each in unopened if each.reach - self._bias[each.choices].min() > self._best_exact]
        if not unopened:
            return []
        if self._has_bias:
            return self._most_promising(unopened, self._scores - self._bias)
        return [max(unopened, key=lambda each: each.reach).fork]

    def record(self, fork: Fork, logprobs: np.ndarray) -> None:
        self._opened += 1
        reach = self._unopened.pop(fork.path).reach
        for group, share in zip(fork.groups, fork.shares(logprobs), strict=True):
            self._reach(group, reach + share)

    def _most_promising(self, unopened: list[_Unopened], unbiased: np.ndarray) -> list[Fork]:
        """Even an unlikely name may lead, so few forks are ruled out. More names give more room for a surprise."""
        if self._opened < self._budget:
            return [max(unopened, key=lambda each: unbiased[each.choices[0]] + np.log(len(each.choices)) / 2).fork]
        leader = int(unbiased.argmax())
        return [each.fork for each in unopened if leader in each.choices]

    def _reach(self, choices: list[int], reach: float) -> None:
        fork = self._tree.fork_among.get(frozenset(choices))
        if fork:
            usual = self._bias[choices]
            self._scores[choices] = reach + usual - np.logaddexp.reduce(usual)
            self._unopened[fork.path] = _Unopened(fork, choices, reach)
        else:
            self._scores[choices] = reach
            self._best_exact = max(self._best_exact, reach - self._bias[choices].min())
