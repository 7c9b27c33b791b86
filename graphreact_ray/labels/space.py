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

NO_ANSWER = -1  # This stands in for the class number of a node that has no label.
NO_CLASS = -2  # This stands in for that of a node that fits no class, in a run without `policy.other`.
LEAST_PROBABILITY = 1e-6  # This floor keeps a row from becoming all zeros, which would mean no answer.
LOG_FLOOR = 1e-4  # This is added before taking a logarithm, since a class may have probability 0.


@dataclass(frozen=True, eq=False)
class LabelSpace:
    """The classes of a run that gives each node one class. `TagSpace` overrides what differs for several tags."""

    classes: list[str]
    other: int | None = None  # The number of the class for nodes that fit no other class.
    separator: str | None = None  # The text between the levels of a class name, such as `>` in `Media > Sound`.
    # Only in a space of parent classes: the number of the parent of each of the run's classes.
    of_class: np.ndarray | None = None

    multi_label: ClassVar[bool] = False
    # The text that joins a node's labels in one cell, if it may have several.
    tag_separator: ClassVar[str | None] = None
    label_column: ClassVar[str] = "label"  # The column of the predictions that holds a node's complete label.
    extra_columns: ClassVar[dict[str, pa.DataType]] = {}  # The columns that predictions have besides the usual ones.
    suggestions: ClassVar[int] = 5  # How many of the likeliest classes a reviewer is offered.
    can_be_read_in_groups: ClassVar[bool] = True
    can_be_recalibrated: ClassVar[bool] = True

    def __len__(self) -> int:
        return len(self.classes)

    @cached_property
    def number_of(self) -> dict[str, int]:
        """The number of every label that a person may give, including the one for "no class fits"."""
        no_class = NO_CLASS if self.other is None else self.other
        numbers = {name: number for number, name in enumerate(self.classes)}
        return numbers | {NO_CLASS_NAME: numbers.get(NO_CLASS_NAME, no_class)}

    def code(self, label: str) -> int:
        """Return one integer that stands for a whole label. Here it is the class number; for tags it is a bit mask."""
        return self.number_of.get(label, NO_ANSWER)

    def names_in(self, label: str) -> list[str]:
        return [label]

    def names_typed(self, cell: str) -> list[str]:
        """Return the class names in a cell that a person has filled in. They are not checked against the class list."""
        return [cell]

    def label_from(self, names: list[str]) -> str:
        """Combine the names of one cell into a label. They must already be spelled as in the class list."""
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
        """Return the name of each class number, or null for a negative number."""
        return pa.array(self.classes).take(pa.array(numbers, pa.int64(), mask=numbers < 0))

    def one_hot(self, numbers: Iterable[int]) -> np.ndarray:
        """Return a one-hot row for each class number, or a row of zeros for a negative number."""
        return np.asarray(np.fromiter(numbers, int)[:, None] == np.arange(len(self)), np.float32)

    def named(self, codes: Iterable[int]) -> np.ndarray:
        """Return a row for each `code`, with ones for the classes that it names."""
        return self.one_hot(codes)

    def chosen(self, probabilities: np.ndarray) -> np.ndarray:
        """Return a boolean matrix that marks the classes chosen as each row's label."""
        return self.one_hot(likeliest(probabilities)) > 0

    def lists(self, probabilities: np.ndarray, is_listed: np.ndarray) -> pa.Array:
        """Return, for each row, the names of the classes that `is_listed` marks, the likeliest first."""
        rows, tags = np.nonzero(is_listed)
        offsets = np.append(0, is_listed.sum(1).cumsum()).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, self.names(tags[np.lexsort((-probabilities[rows, tags], rows))]))

    def sparse(self, lists: pa.ChunkedArray) -> Any:
        """Convert lists of class names to a sparse SciPy matrix, with a one for each name in a row's list."""
        return sparse_rows(lists, LabelSpace.numbers(self, pc.list_flatten(lists)), len(self))

    def shares(self, probabilities: np.ndarray) -> np.ndarray:
        """Return weights that sum to 1 in each row, divided evenly among the classes that the row's label names."""
        return self.one_hot(likeliest(probabilities))

    def labels_of(self, probabilities: np.ndarray) -> pa.Array:
        """Return each row's label, as a person would write it. A row of zeros gives a null."""
        return self.names(likeliest(probabilities))

    def margins(self, probabilities: np.ndarray) -> np.ndarray:
        """Return how clear each row's choice is, up to 1: the likeliest class's lead over the next."""
        second, best = np.partition(np.pad(probabilities, [(0, 0), (1, 0)]), -2, axis=1)[:, -2:].T
        return np.asarray(best - second)

    def normalised(self, weights: np.ndarray) -> np.ndarray:
        """Turn each row's class weights into probabilities. A row of zeros stays zeros, which means no answer."""
        return np.asarray(weights / np.maximum(weights.sum(1, keepdims=True), 1e-300))

    def as_stated(self, named: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """Return probabilities for answers that state only a label and a confidence.

        The remaining probability is shared among all classes, including the named ones, so those stay the likeliest.
        """
        return np.asarray((1 - confidence) / len(self) + confidence * named)

    def share_of_each(self, parts: Any) -> Any:
        """Return each class's share of a label's probability, if the label may mean any of `parts` classes."""
        return 1 / np.maximum(parts, 1)

    def with_rivals(self, labels: np.ndarray, confidence: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """Return probabilities in which each row's label has the given confidence, and its rival label comes second."""
        probabilities = confidence * labels + np.minimum(1 - confidence, confidence / 1.01) * rivals
        others = 1 - labels - rivals
        probabilities += (
            others * (1 - probabilities.sum(1, keepdims=True)) / np.maximum(others.sum(1, keepdims=True), 1)
        )
        return np.asarray(np.maximum(probabilities, 0) * labels.any(1, keepdims=True), np.float32)

    def log_probability(self, label: str, probabilities: np.ndarray) -> float:
        """Return the log-probability that a node with these probabilities has exactly this label."""
        return math.log(probabilities[self.named([self.code(label)])[0] > 0].sum() + LOG_FLOOR)

    def filled_in(
        self,
        annotated: np.ndarray,
        guess: np.ndarray,
        one_of: np.ndarray,
        unoffered: np.ndarray,
        is_dropped: np.ndarray,
    ) -> np.ndarray:
        """Estimate the probabilities that annotations would have had with the present classes.

        `annotated` has their stored probabilities, and `guess` fills in what a change of the classes has left open.
        `labels/change.py` explains `one_of` and `unoffered`.
        """
        inside = guess * one_of
        share = (annotated * one_of).sum(1, keepdims=True) / np.maximum(inside.sum(1, keepdims=True), LEAST_PROBABILITY)
        filled = np.where(one_of, inside * share, annotated)
        elsewhere = guess * unoffered
        rest = 1 - elsewhere.sum(1, keepdims=True)
        filled = np.where(is_dropped[:, None], guess, elsewhere + np.maximum(rest, 0) * filled)
        fits_none = ~annotated.any(1, keepdims=True) & (rest > 0.5)
        return np.asarray(np.minimum(filled, 1) * ~fits_none)

    def prediction_columns(self, probabilities: np.ndarray) -> dict[str, pa.Array]:
        """Return the columns in which a prediction differs from an annotation with the same probabilities."""
        return {}

    def tag_scores(self, chosen: np.ndarray, named: np.ndarray) -> dict[str, Any]:
        """Return the metrics for tags, such as micro F1, of the `chosen` labels against those that people `named`."""
        return {}

    def matrix(self, rows: pa.Table) -> np.ndarray:
        """The rows' `probabilities`, with zeros for a null."""
        return as_matrix(rows["probabilities"], len(self))

    def decide(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's class number and confidence at this space's level. A row of zeros gives `NO_ANSWER`."""
        if self.of_class is not None:  # A parent's probability is the sum over the classes below it.
            import scipy.sparse

            count = len(self.of_class)
            members = scipy.sparse.csr_array((np.ones(count, np.float32), (np.arange(count), self.of_class)))
            probabilities = np.minimum(probabilities @ members, 1)
        return likeliest(probabilities), probabilities.max(1)

    def ranked(self, probabilities: np.ndarray, count: int) -> np.ndarray:
        """Return each row's `count` likeliest classes in order. One with probability 0 becomes `NO_ANSWER`."""
        order = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
        return np.where(np.take_along_axis(probabilities, order, 1) > 0, order, NO_ANSWER)

    def above(self, classes: np.ndarray) -> np.ndarray:
        """Convert class numbers to those of their parents at this level.

        A negative number (no class) stays as it is.
        """
        return classes if self.of_class is None else np.where(classes < 0, classes, self.of_class[classes])

    @property
    def levels(self) -> "list[LabelSpace]":
        """A label space for each level of the class hierarchy, from the top down. The last is this one."""
        return [*self.parents, self]

    @cached_property
    def parents(self) -> "list[LabelSpace]":
        paths = [name.split(self.separator) if self.separator else [name] for name in self.classes]
        return [self._cut(paths, depth) for depth in range(1, max(map(len, paths)))]

    def _cut(self, paths: list[list[str]], depth: int) -> "LabelSpace":
        """Return the space of the parents at this depth. A name with fewer levels is its own parent.

        `A>B` and `A > B` are the same parent, which keeps the spelling that came first.
        """
        keys = [tuple(piece.strip() for piece in path[:depth]) for path in paths]
        spellings: dict[tuple[str, ...], str] = {}
        for key, path in zip(keys, paths, strict=True):
            spellings.setdefault(key, str(self.separator).join(path[:depth]).strip())
        places = {key: place for place, key in enumerate(spellings)}
        return LabelSpace(list(spellings.values()), of_class=np.array([places[key] for key in keys]))


def sparse_rows(lists: pa.ChunkedArray, numbers: np.ndarray, width: int) -> Any:
    """Return a sparse matrix with a row for each list, and a one in the column of each of its items.

    `numbers` has the column of each item of the flattened lists. An item with a negative number is left out.
    """
    import scipy.sparse

    rows = np.repeat(np.arange(len(lists)), np.asarray(pc.list_value_length(lists).fill_null(0)))[numbers >= 0]
    counts = scipy.sparse.csr_array((np.ones(len(rows), int), (rows, numbers[numbers >= 0])), (len(lists), width))
    return counts.minimum(1)


def likeliest(probabilities: np.ndarray) -> np.ndarray:
    return np.where(probabilities.any(-1), probabilities.argmax(-1), NO_ANSWER)


def reordered(matrix: np.ndarray, classes: list[str], wanted: list[str]) -> np.ndarray:
    """Rearrange the matrix's columns from the order of `classes` to that of `wanted`. New classes get zeros."""
    if classes == wanted:
        return matrix
    moved = np.zeros((len(matrix), len(wanted)), matrix.dtype)
    moved[:, [wanted.index(name) for name in classes]] = matrix
    return moved


def as_lists(matrix: np.ndarray) -> pa.Array:
    """Convert a matrix to an Arrow array of lists. A row of zeros becomes a null."""
    offsets = pa.array(np.arange(len(matrix) + 1) * matrix.shape[1], pa.int32())
    lists = pa.ListArray.from_arrays(offsets, matrix.astype(np.float32).ravel())
    return lists.take(pa.array(np.arange(len(matrix)), mask=~matrix.any(1)))


def as_matrix(lists: pa.ChunkedArray, width: int) -> np.ndarray:
    matrix = np.zeros((len(lists), width), np.float32)
    matrix[np.asarray(lists.is_valid(), bool)] = np.asarray(pc.list_flatten(lists)).reshape(-1, width)
    return matrix
