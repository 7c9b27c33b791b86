"""The labels that a run can give: classes, "no class", levels and tags. Probabilities become labels only here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.memory_tables import NO_CLASS_NAME, TAG_SEPARATOR, joined
from graphreact_ray.config.schema import PolicyConfig
from graphreact_ray.errors import ConfigError

NO_ANSWER = -1  # in place of a class number, for a node that has no label
NO_CLASS = -2  # and for one that fits no class, in a run without `policy.other`
_FEWEST_EXPECTED = 0.25  # tags; a node that is expected to have fewer gets none


@dataclass(frozen=True, eq=False)
class LabelSpace:
    classes: list[str]
    other: int | None = None  # the class of the nodes that fit no other
    separator: str | None = None  # between the levels of a name, as in `Media > Sound`
    of_class: np.ndarray | None = None  # at a level above the classes: the place here of each class

    multi_label: ClassVar[bool] = False

    @classmethod
    def of(cls, listed: Sequence[str], policy: PolicyConfig) -> "LabelSpace":
        """A run's classes are those listed, and then `policy.other`, unless that is among them."""
        if policy.multi_label:
            return TagSpace.checked(list(listed), policy)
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

    def code(self, label: str) -> int:
        """One number for all that a person's label says."""
        return self.number_of.get(label, NO_ANSWER)

    def names_in(self, label: str) -> list[str]:
        return [label]

    def label_of(self, code: int) -> str:
        return NO_CLASS_NAME if code == NO_CLASS else self.classes[code]

    def numbers(self, labels: pa.ChunkedArray) -> np.ndarray:
        places = pc.index_in(labels, pa.array(self.number_of))
        return np.asarray(pa.array(self.number_of.values()).take(places).fill_null(NO_ANSWER))

    def names(self, numbers: np.ndarray) -> pa.Array:
        """Null where there is no class."""
        return pa.array(self.classes).take(pa.array(numbers, pa.int64(), mask=numbers < 0))

    def one_hot(self, numbers: Iterable[int]) -> np.ndarray:
        """Zeros where there is no class."""
        return np.asarray(np.fromiter(numbers, int)[:, None] == np.arange(len(self)), np.float32)

    def named(self, codes: Iterable[int]) -> np.ndarray:
        """For each `code`, ones for the classes that it names."""
        return self.one_hot(codes)

    def chosen(self, probabilities: np.ndarray) -> np.ndarray:
        """Whether each row's label names each class."""
        return self.one_hot(likeliest(probabilities)) > 0

    def lists(self, probabilities: np.ndarray, is_listed: np.ndarray) -> pa.Array:
        """For each row the names of some classes, from the likeliest on."""
        rows, tags = np.nonzero(is_listed)
        offsets = np.append(0, is_listed.sum(1).cumsum()).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, self.names(tags[np.lexsort((-probabilities[rows, tags], rows))]))

    def sparse(self, lists: pa.ChunkedArray) -> Any:
        """From lists of names to a SciPy matrix of ones."""
        return sparse_rows(lists, LabelSpace.numbers(self, pc.list_flatten(lists)), len(self))

    def shares(self, probabilities: np.ndarray) -> np.ndarray:
        """Each row's one vote, shared among the classes that its label names."""
        return self.one_hot(likeliest(probabilities))

    def said(self, probabilities: np.ndarray) -> pa.Array:
        """Each row's label, as a person would write it. Zeros give a null."""
        return self.names(likeliest(probabilities))

    def margins(self, probabilities: np.ndarray) -> np.ndarray:
        """How settled each row is, up to 1: the likeliest class's lead over the next."""
        second, best = np.partition(np.pad(probabilities, [(0, 0), (1, 0)]), -2, axis=1)[:, -2:].T
        return np.asarray(best - second)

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


class TagSpace(LabelSpace):
    """A node has any number of the classes, each with a probability of its own. A code has a bit for each."""

    multi_label = True

    @classmethod
    def checked(cls, classes: list[str], policy: PolicyConfig) -> "TagSpace":
        if policy.other or policy.levels:
            raise ConfigError(
                "With several labels a node, policy.other and policy.levels do not apply: a node may have no tag, and "
                "a parent can be a tag. Leave them out, or set policy.multi_label=false."
            )
        for name in (name for name in classes if TAG_SEPARATOR in name or name == NO_CLASS_NAME):
            raise ConfigError(f"A tag cannot be {NO_CLASS_NAME} or hold {TAG_SEPARATOR}. Rename {name!r}.")
        return cls(classes)

    def names_in(self, label: str) -> list[str]:
        return [] if label == NO_CLASS_NAME else label.split(TAG_SEPARATOR)

    def code(self, label: str) -> int:
        return sum(1 << number for tag in set(self.names_in(label)) if (number := self.number_of.get(tag, -1)) >= 0)

    def label_of(self, code: int) -> str:
        return joined(name for number, name in enumerate(self.classes) if code >> number & 1)

    def numbers(self, labels: pa.ChunkedArray) -> np.ndarray:
        """Of each label's first tag."""
        return super().numbers(pc.list_element(pc.split_pattern(labels, TAG_SEPARATOR), 0))

    def named(self, codes: Iterable[int]) -> np.ndarray:
        size = len(self) // 8 + 1
        bits = np.frombuffer(b"".join(max(code, 0).to_bytes(size, "little") for code in codes), np.uint8)
        return np.unpackbits(bits.reshape(-1, size), 1, len(self), "little").astype(np.float32)

    def chosen(self, probabilities: np.ndarray) -> np.ndarray:
        """Each row's likeliest tags, as many as give it the highest expected F1. So no threshold is tuned."""
        ranked = -np.sort(-probabilities, axis=1)
        expected = ranked.sum(1, keepdims=True)
        last = (ranked.cumsum(1) / (np.arange(1, len(self) + 1) + expected)).argmax(1)[:, None]
        return np.asarray((probabilities >= np.take_along_axis(ranked, last, 1)) & (expected >= _FEWEST_EXPECTED))

    def shares(self, probabilities: np.ndarray) -> np.ndarray:
        """That no tag fits is said of all alike."""
        chosen = self.chosen(probabilities)
        chosen |= ~chosen.any(1, keepdims=True)
        return np.asarray(chosen / chosen.sum(1, keepdims=True), np.float32)

    def said(self, probabilities: np.ndarray) -> pa.Array:
        chosen = self.chosen(probabilities)
        cells = pc.binary_join(self.lists(chosen.astype(int), chosen), TAG_SEPARATOR)
        return pc.if_else(probabilities.any(1), pc.if_else(chosen.any(1), cells, NO_CLASS_NAME), None)

    def decide(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest tag, or `NO_CLASS` where none is chosen."""
        labels, confidence = super().decide(probabilities)
        return np.where((labels >= 0) & (probabilities.sum(1) < _FEWEST_EXPECTED), NO_CLASS, labels), confidence

    def margins(self, probabilities: np.ndarray) -> np.ndarray:
        """One less the variance of the number of tags."""
        return np.asarray(1 - (probabilities * (1 - probabilities)).sum(1))


def sparse_rows(lists: pa.ChunkedArray, numbers: np.ndarray, width: int) -> Any:
    """Ones where a row's list has a column. `numbers` has the column of each item, or a negative number."""
    import scipy.sparse

    rows = np.repeat(np.arange(len(lists)), np.asarray(pc.list_value_length(lists).fill_null(0)))[numbers >= 0]
    counts = scipy.sparse.csr_array((np.ones(len(rows), int), (rows, numbers[numbers >= 0])), (len(lists), width))
    return counts.minimum(1)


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
