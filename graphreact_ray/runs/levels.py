"""Classes whose names have levels, such as `Media > Sound`. A parent's probability is the sum of its classes'."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphreact_ray.runs.parts import NO_ANSWER
from graphreact_ray.runs.stored_run import CONFIG, Run


@dataclass(frozen=True, eq=False)
class Level:
    names: list[str]
    of_class: np.ndarray  # each class's place in `names`; one with fewer levels stands for itself

    def summed(self, probabilities: np.ndarray) -> np.ndarray:
        import scipy.sparse

        classes = len(self.of_class)
        members = scipy.sparse.csr_array((np.ones(classes, np.float32), (np.arange(classes), self.of_class)))
        return np.asarray(np.minimum(probabilities @ members, 1))

    def likeliest(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place in `names`, and its probability. A row of zeros has `NO_ANSWER`."""
        sums = self.summed(probabilities)
        return np.where(sums.any(1), sums.argmax(1), NO_ANSWER), sums.max(1)

    def above(self, classes: np.ndarray) -> np.ndarray:
        """Class numbers as places in `names`. A negative number, which stands for none, stays."""
        return np.where(classes < 0, classes, self.of_class[classes])


@dataclass(frozen=True)
class Levels:
    classes: Sequence[str]
    separator: str | None = None  # Without one, the classes are the only level.

    @classmethod
    def of(cls, run: Run) -> "Levels":
        return cls(run.manifest.classes, run.config().policy.levels if run.folder.exists(CONFIG) else None)

    @property
    def if_layered(self) -> list[Level]:
        """All levels, or none where the classes are the only one."""
        return self.all if self.parents else []

    @property
    def parents(self) -> list[Level]:
        return self.all[:-1]

    @cached_property
    def all(self) -> list[Level]:
        """From the top down. The last is the classes themselves."""
        paths = [name.split(self.separator) if self.separator else [name] for name in self.classes]
        parents = [self._cut(paths, depth) for depth in range(1, max(map(len, paths)))]
        return [*parents, Level(list(self.classes), np.arange(len(self.classes)))]

    def _cut(self, paths: list[list[str]], depth: int) -> Level:
        """`A>B` and `A > B` are one parent, which is spelled as it was first."""
        keys = [tuple(piece.strip() for piece in path[:depth]) for path in paths]
        spellings: dict[tuple[str, ...], str] = {}
        for key, path in zip(keys, paths, strict=True):
            spellings.setdefault(key, str(self.separator).join(path[:depth]).strip())
        places = {key: place for place, key in enumerate(spellings)}
        return Level(list(spellings.values()), np.array([places[key] for key in keys]))
