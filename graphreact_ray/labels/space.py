"""The labels that a run can give: its classes, "no class" and their levels. Probabilities become labels only here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import PolicyConfig
from graphreact_ray.errors import ConfigError

NO_CLASS_NAME = "(none)"  # what a person writes where no class fits
NO_ANSWER = -1  # in place of a class number, for a node that has no label
NO_CLASS = -2  # and for one that fits no class, in a run without `policy.other`


@dataclass(frozen=True, eq=False)
class LabelSpace:
    classes: list[str]
    other: int | None = None  # the class of the nodes that fit no other
    separator: str | None = None  # between the levels of a name, as in `Media > Sound`
    of_class: np.ndarray | None = None  # at a level above the classes: the place here of each class

    @classmethod
    def of(cls, listed: Sequence[str], policy: PolicyConfig) -> "LabelSpace":
        """A run's classes are the graph's, and then `policy.other`, unless that is among them."""
        other = policy.other
        classes = [*listed, other] if other and other not in listed else list(listed)
        if other and len(classes) < 3:
            raise ConfigError(f"policy.other needs two classes besides {other!r}. Leave it out, or list more.")
        for name in classes:
            if other and name != other and name.casefold() == other.casefold():
                raise ConfigError(f"policy.other={other} is nearly the class {name!r}. Spell it so, or use another.")
        space = cls(classes, classes.index(other) if other else None, policy.levels)
        if policy.levels and not space.parents:
            raise ConfigError(
                f"No class name holds policy.levels={policy.levels!r}. "
                "Give what separates the levels, such as > for `Media > Sound`."
            )
        return space

    def __len__(self) -> int:
        return len(self.classes)

    @cached_property
    def number_of(self) -> dict[str, int]:
        """For every label that a person may give."""
        no_class = NO_CLASS if self.other is None else self.other
        numbers = {name: number for number, name in enumerate(self.classes)}
        return numbers | {NO_CLASS_NAME: numbers.get(NO_CLASS_NAME, no_class)}

    def numbers(self, labels: pa.ChunkedArray) -> np.ndarray:
        places = pc.index_in(labels, pa.array(self.number_of))
        return np.asarray(pa.array(self.number_of.values()).take(places).fill_null(NO_ANSWER))

    def names(self, numbers: np.ndarray) -> pa.Array:
        """Null where there is no class."""
        return pa.array(self.classes).take(pa.array(numbers, pa.int64(), mask=numbers < 0))

    def one_hot(self, numbers: Iterable[int]) -> np.ndarray:
        """Zeros where there is no class."""
        return np.asarray(np.fromiter(numbers, int)[:, None] == np.arange(len(self)), np.float32)

    def matrix(self, rows: pa.Table) -> np.ndarray:
        """The rows' `probabilities`, with zeros for a null."""
        return as_matrix(rows["probabilities"], len(self))

    def decide(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label and confidence at this level, from its classes' probabilities. Zeros give `NO_ANSWER`."""
        if self.of_class is not None:  # A parent's probability is the sum of its classes'.
            import scipy.sparse

            count = len(self.of_class)
            members = scipy.sparse.csr_array((np.ones(count, np.float32), (np.arange(count), self.of_class)))
            probabilities = np.minimum(probabilities @ members, 1)
        return likeliest(probabilities), probabilities.max(1)

    def ranked(self, probabilities: np.ndarray, count: int) -> np.ndarray:
        """For each row, that many classes from the likeliest on. One with no probability is `NO_ANSWER`."""
        order = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
        return np.where(np.take_along_axis(probabilities, order, 1) > 0, order, NO_ANSWER)

    def above(self, classes: np.ndarray) -> np.ndarray:
        """Class numbers as labels at this level. A negative number, which stands for none, stays."""
        return classes if self.of_class is None else np.where(classes < 0, classes, self.of_class[classes])

    @property
    def levels(self) -> "list[LabelSpace]":
        """From the top down. The last is the classes themselves."""
        return [*self.parents, self]

    @cached_property
    def parents(self) -> "list[LabelSpace]":
        paths = [name.split(self.separator) if self.separator else [name] for name in self.classes]
        return [self._cut(paths, depth) for depth in range(1, max(map(len, paths)))]

    def _cut(self, paths: list[list[str]], depth: int) -> "LabelSpace":
        """`A>B` and `A > B` are one parent, which is spelled as it was first. A shorter name stands for itself."""
        keys = [tuple(piece.strip() for piece in path[:depth]) for path in paths]
        spellings: dict[tuple[str, ...], str] = {}
        for key, path in zip(keys, paths, strict=True):
            spellings.setdefault(key, str(self.separator).join(path[:depth]).strip())
        places = {key: place for place, key in enumerate(spellings)}
        return LabelSpace(list(spellings.values()), of_class=np.array([places[key] for key in keys]))


def likeliest(probabilities: np.ndarray) -> np.ndarray:
    return np.where(probabilities.any(-1), probabilities.argmax(-1), NO_ANSWER)


def reordered(matrix: np.ndarray, classes: list[str], wanted: list[str]) -> np.ndarray:
    """From a column for each of `classes` to one for each of `wanted`, with zeros for those that are new."""
    if classes == wanted:
        return matrix
    moved = np.zeros((len(matrix), len(wanted)), matrix.dtype)
    moved[:, [wanted.index(name) for name in classes]] = matrix
    return moved


def as_lists(matrix: np.ndarray) -> pa.Array:
    """A row of zeros becomes a null."""
    offsets = pa.array(np.arange(len(matrix) + 1) * matrix.shape[1], pa.int32())
    lists = pa.ListArray.from_arrays(offsets, matrix.astype(np.float32).ravel())
    return lists.take(pa.array(np.arange(len(matrix)), mask=~matrix.any(1)))


def as_matrix(lists: pa.ChunkedArray, width: int) -> np.ndarray:
    matrix = np.zeros((len(lists), width), np.float32)
    matrix[np.asarray(lists.is_valid(), bool)] = np.asarray(pc.list_flatten(lists)).reshape(-1, width)
    return matrix
