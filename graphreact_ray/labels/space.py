"""The labels that a run can give: classes, "no class" and levels. Probabilities become labels only here."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.memory_tables import NO_CLASS_NAME

NO_ANSWER = -1  # in place of a class number, for a node that has no label
NO_CLASS = -2  # and for one that fits no class, in a run without `policy.other`
LEAST_PROBABILITY = 1e-6  # It keeps a row from becoming zeros, which would be no answer.
LOG_FLOOR = 1e-4  # The run may rule a class out, and a logarithm cannot.


@dataclass(frozen=True, eq=False)
class LabelSpace:
    classes: list[str]
    other: int | None = None  # the class of the nodes that fit no other
    separator: str | None = None  # between the levels of a name, as in `Media > Sound`
    of_class: np.ndarray | None = None  # at a level above the classes: the place here of each class

    multi_label: ClassVar[bool] = False
    tag_separator: ClassVar[str | None] = None  # What joins a node's labels in one cell, if it may have several.
    label_column: ClassVar[str] = "label"  # The column of the predictions that holds all that a node was given.
    extra_columns: ClassVar[dict[str, pa.DataType]] = {}  # Those that its predictions have besides the usual ones.
    suggestions: ClassVar[int] = 5  # How many of the likeliest classes a reviewer is offered.
    can_be_read_in_groups: ClassVar[bool] = True
    can_be_recalibrated: ClassVar[bool] = True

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

    def names_typed(self, cell: str) -> list[str]:
        """The names in a cell that a person has filled in. They are not yet checked."""
        return [cell]

    def label_from(self, names: list[str]) -> str:
        """The one label for the names of a cell, once they are spelled as in the list."""
        return names[0]

    @property
    def answer_names(self) -> list[str]:
        """The names that a teacher's answer may have."""
        return self.classes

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

    def labels_of(self, probabilities: np.ndarray) -> pa.Array:
        """Each row's label, as a person would write it. Zeros give a null."""
        return self.names(likeliest(probabilities))

    def margins(self, probabilities: np.ndarray) -> np.ndarray:
        """How settled each row is, up to 1: the likeliest class's lead over the next."""
        second, best = np.partition(np.pad(probabilities, [(0, 0), (1, 0)]), -2, axis=1)[:, -2:].T
        return np.asarray(best - second)

    def normalised(self, weights: np.ndarray) -> np.ndarray:
        """Probabilities from a weight for each class. A row of zeros stays, and is no answer."""
        return np.asarray(weights / np.maximum(weights.sum(1, keepdims=True), 1e-300))

    def as_stated(self, named: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """For answers with a confidence. All classes share what that leaves over, so the named stay the likeliest."""
        return np.asarray((1 - confidence) / len(self) + confidence * named)

    def share_of_each(self, parts: Any) -> Any:
        """How much of a label's probability each gets, when the label may mean any of so many `parts`."""
        return 1 / np.maximum(parts, 1)

    def with_rivals(self, labels: np.ndarray, confidence: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """Probabilities in which each row's label has that confidence, and its rival comes second."""
        probabilities = confidence * labels + np.minimum(1 - confidence, confidence / 1.01) * rivals
        others = 1 - labels - rivals
        probabilities += (
            others * (1 - probabilities.sum(1, keepdims=True)) / np.maximum(others.sum(1, keepdims=True), 1)
        )
        return np.asarray(np.maximum(probabilities, 0) * labels.any(1, keepdims=True), np.float32)

    def log_probability(self, label: str, probabilities: np.ndarray) -> float:
        """Of one node having just this label."""
        return math.log(probabilities[self.named([self.code(label)])[0] > 0].sum() + LOG_FLOOR)

    def filled_in(
        self, said: np.ndarray, guess: np.ndarray, one_of: np.ndarray, unoffered: np.ndarray, is_dropped: np.ndarray
    ) -> np.ndarray:
        """What annotations would have `said` with today's classes, by a `guess`. `labels/change.py` has the terms."""
        inside = guess * one_of
        share = (said * one_of).sum(1, keepdims=True) / np.maximum(inside.sum(1, keepdims=True), LEAST_PROBABILITY)
        own = np.where(one_of, inside * share, said)
        elsewhere = guess * unoffered
        rest = 1 - elsewhere.sum(1, keepdims=True)
        own = np.where(is_dropped[:, None], guess, elsewhere + np.maximum(rest, 0) * own)
        fits_none = ~said.any(1, keepdims=True) & (rest > 0.5)
        return np.asarray(np.minimum(own, 1) * ~fits_none)

    def prediction_columns(self, probabilities: np.ndarray) -> dict[str, pa.Array]:
        """Where a prediction's columns differ from those of an annotation with these probabilities."""
        return {}

    def tag_scores(self, chosen: np.ndarray, named: np.ndarray) -> dict[str, Any]:
        """The figures, beyond accuracy, of how well the `chosen` labels match those that people `named`."""
        return {}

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
