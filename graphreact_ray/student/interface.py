"""The `Student` base class, and the data that a student is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphreact_ray.labels.space import likeliest
from graphreact_ray.student.constants import CascadeConstants
from graphreact_ray.student.prior import Prior

_MOST_ANSWERS = 2000  # Once the teacher has been imitated, only this many answers are used. More would slow `learn`.


@dataclass(frozen=True)
class Features:
    """The student's inputs, with a row for each node."""

    vectors: np.ndarray  # the directions of the smoothed vector and of the node's own, side by side
    prior: np.ndarray  # the prior's probabilities
    own_guess: np.ndarray  # the class that the names suggest for the node's own text
    answers: np.ndarray | None = None  # If every node was asked about: the teacher's answer for each, or zeros.
    is_blank: np.ndarray | None = None  # Whether the node has no text, and no neighbour that has one.

    @classmethod
    def of(cls, prior: Prior, own: np.ndarray, smoothed: np.ndarray) -> "Features":
        vectors = np.hstack([prior.directions(smoothed), prior.directions(own)]) / np.float32(np.sqrt(2))
        return cls(vectors, prior.probabilities(smoothed), prior.own_guess(own), is_blank=prior.is_blank(smoothed))

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, rows: np.ndarray) -> "Features":
        return Features(**{name: column[rows] for name, column in vars(self).items() if column is not None})

    @property
    def smoothed_directions(self) -> np.ndarray:
        return np.asarray(self.vectors[:, : self.vectors.shape[1] // 2] * np.float32(np.sqrt(2)))

    @property
    def own_directions(self) -> np.ndarray:
        return np.asarray(self.vectors[:, self.vectors.shape[1] // 2 :] * np.float32(np.sqrt(2)))


@dataclass
class Examples:
    """Nodes with a teacher's answers, or with people's labels."""

    nodes: Features
    probabilities: np.ndarray
    asked: int = 0  # how many of the labels are for nodes that the run chose, and not a person
    # Each node's weight is at most 1. It is less for a doubted label, or for the answer of a less trusted teacher.
    weights: Any = 1.0

    def __post_init__(self) -> None:
        self.weights = np.broadcast_to(np.asarray(self.weights, np.float32), len(self.probabilities))

    @property
    def classes(self) -> np.ndarray:
        return likeliest(self.probabilities)

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(self.nodes.take(rows), self.probabilities[rows], self.asked, self.weights[rows])

    def __add__(self, more: "Examples") -> "Examples":
        """Concatenate two sets of examples. The nodes of `more` get zeros in `Features.answers`."""
        one, other = self.nodes, more.nodes
        vectors, prior = np.vstack([one.vectors, other.vectors]), np.vstack([one.prior, other.prior])
        answers = None if one.answers is None else np.vstack([one.answers, np.zeros_like(more.probabilities)])
        nodes = Features(vectors, prior, np.append(one.own_guess, other.own_guess), answers)
        probabilities = np.vstack([self.probabilities, more.probabilities])
        return Examples(nodes, probabilities, self.asked + more.asked, np.append(self.weights, more.weights))


@dataclass(frozen=True)
class TrainingSet:
    answers: Examples
    labels: Examples  # People's labels, which never include an audit's.
    read_sample: Callable[[], Features]  # returns a random sample of the whole graph, in random order
    other: int | None = None  # the column of `policy.other`, for nodes that fit no class
    trust: float = 0.0  # the probability that the best teacher knows better than a linear student
    multi_label: bool = False  # whether each class is a tag, with a probability of its own


class Student:
    """The base class of students, which predicts with the prior alone. Subclasses define `fit` and `probabilities`."""

    trust: float | None = None  # the teacher's weight in the student, for a student that has such a weight

    def __init__(self, prior: Prior, constants: CascadeConstants) -> None:
        self._prior = prior
        self._constants = constants

    def fit(self, data: TrainingSet) -> None:
        """Learn from scratch."""

    def refit(self, data: TrainingSet) -> None:
        """Learn people's labels on a graph that the student was not fitted on.

        `data` has a sample of its old answers.
        """
        self.fit(data)

    def probabilities(self, nodes: Features) -> np.ndarray:
        """Return class probabilities, with a row for each node and a column for each class."""
        return nodes.prior

    def explain(self, nodes: Features) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities before any annotation, and a unit vector for each node.

        Two nodes' vectors are close if an annotation of one would influence the other.
        """
        return nodes.prior, nodes.smoothed_directions

    def save(self) -> dict[str, Any]:
        """Return the arrays and numbers to store, by name. By default they are the public attributes."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def load(self, values: dict[str, Any]) -> None:
        vars(self).update(values)


def some_of(answers: int) -> np.ndarray:
    """Return the ascending row numbers of a fixed sample of at most `_MOST_ANSWERS` out of `answers` rows."""
    return np.sort(np.random.default_rng(0).permutation(answers)[:_MOST_ANSWERS])
