"""The `Teacher` base class, and the questions that a teacher is given."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from graphreact_ray.config.schema import RECORDED
from graphreact_ray.errors import ConfigError
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import ASKED, MODEL, annotate, answer_columns
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.reasoning.policies import POLICIES
from graphreact_ray.reasoning.ports import Node
from graphreact_ray.registry import Registry
from graphreact_ray.run.store import Members, Parts


@dataclass(frozen=True, eq=False)
class Questions:
    """One round of questions: the nodes that a teacher is asked about."""

    graph: Graph
    space: LabelSpace
    parts: Parts  # where the answers are stored
    members: Members
    round: int
    upcoming: int  # about how many more questions will follow
    order: np.ndarray  # the nodes, the most wanted first
    selected: np.ndarray  # all the run's selected nodes, which are divided into the parts

    @property
    def classes(self) -> list[str]:
        return self.space.classes

    @cached_property
    def nodes(self) -> np.ndarray:
        return np.concatenate(list(self.members.values()))

    def read(self, chars: int = 2000) -> list[Node]:
        """Return the nodes, each with the first `chars` characters of its text."""
        records = GraphReader(self.graph).records(self.nodes, chars)
        return [Node(node, *record) for node, record in zip(self.nodes.tolist(), records, strict=True)]

    def answered(self, weights: ArrayLike, nodes: ArrayLike | None = None) -> pa.Table:
        """Build annotations for `nodes`, or for all, from a weight for each class. A row of zeros means no answer.

        With several labels a node, each weight is a tag's own probability.
        """
        nodes = self.nodes if nodes is None else np.asarray(nodes)
        matrix = np.asarray(weights, float)
        if matrix.shape != (len(nodes), len(self.space)) or not (np.isfinite(matrix) & (matrix >= 0)).all():
            raise ConfigError("A teacher must give a row for each node, with a weight of 0 or more for each class.")
        columns = answer_columns(self.space, self.space.normalised(matrix))
        columns["stop_reason"] = np.where(matrix.any(1), "completed", "failed")
        columns["error"] = [None if row.any() else "The teacher gave no answer" for row in matrix]
        return annotate(self.graph, self.space, nodes, **columns, kind=MODEL, purpose=ASKED)


class Teacher:
    """The base class of teachers. A subclass defines `collect`, and `submit` if answers take time or cost money."""

    @property
    def name(self) -> str:
        """The name that its annotations have in the column `by`."""
        return type(self).__name__

    def can_answer(self, nodes: np.ndarray) -> np.ndarray:
        """Return those of the nodes that this teacher may be asked about, in the same order."""
        return nodes

    def submit(self, questions: Questions) -> Any:
        """Send the questions off, and return a ticket of JSON values. The run keeps it until it is collected."""

    def collect(self, questions: Questions, ticket: Any) -> Iterable[pa.Table]:
        """Wait for the answers. Each table is committed as it comes, and a node that is in none has failed."""
        raise NotImplementedError


TEACHERS: Registry[type[Teacher]] = Registry({}, [*POLICIES, RECORDED])


def register_teacher(teacher: type[Teacher]) -> type[Teacher]:
    """A decorator that makes `policy.teacher=<the class's name>` choose this class."""
    return TEACHERS.add(teacher)
