"""How far each teacher is believed, and what a node's answers add up to."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from graphreact_ray.labels.annotations import by_teacher
from graphreact_ray.labels.change import filled_in_probabilities
from graphreact_ray.labels.space import LabelSpace

# One teacher's answers: the places of their nodes, their probabilities, and their weights.
Said = tuple[np.ndarray, np.ndarray, np.ndarray]


class Reliability(BaseModel):
    trust: float  # the probability that it knows better than the student
    odds: dict[str, float]  # by the class that it names: an answer's weight, where the student's is 1
    disputed: list[str] = []  # classes that it may be using as an umbrella, until a person settles it
    is_settled: bool = True  # whether the evidence tells who is right where it and the student differ
    accuracy: float | None = None
    differing: int = 0  # answers that are not the student's labels
    gain: float = 0.0  # in the student's accuracy, from doubling its answers

    def odds_of(self, classes: list[str]) -> np.ndarray:
        return np.array([self.odds.get(name, 0.0) for name in classes])


def with_answers(
    space: LabelSpace, nodes: np.ndarray, probabilities: np.ndarray, rows: pa.Table, teachers: Mapping[str, Reliability]
) -> np.ndarray:
    """A student's probabilities for some nodes, mixed with the answers among `rows`."""
    said = []
    for by, answers in by_teacher(rows).items():
        if by in teachers:
            places = np.asarray(pc.index_in(answers["node_index"], pa.array(nodes, pa.int64())).fill_null(-1))
            odds = teachers[by].odds_of(space.classes)
            own = filled_in_probabilities(space, answers.filter(places >= 0), probabilities[places[places >= 0]])
            said.append((places[places >= 0], own, space.shares(own) @ odds))
    return mixed(probabilities, said)


def pooled(shape: tuple[int, ...], said: list[Said]) -> tuple[np.ndarray, np.ndarray]:
    """For each node the mean of its answers, and its weight.

    Models make the same mistakes, so several weigh no more than the best of them.
    """
    sums = np.zeros(shape, np.float32)
    total, best = np.zeros((2, shape[0]), np.float32)
    for places, answers, odds in said:
        sums[places] += odds[:, None] * answers
        total[places] += odds
        best[places] = np.maximum(best[places], odds)
    return sums / np.maximum(total[:, None], 1e-30), best


def mixed(probabilities: np.ndarray, said: list[Said]) -> np.ndarray:
    if not said:
        return probabilities
    answers, odds = pooled(probabilities.shape, said)
    return np.asarray((probabilities + odds[:, None] * answers) / (1 + odds[:, None]))
