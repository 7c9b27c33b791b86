"""A job is one policy over a list of nodes. A task is the piece of it that a worker takes."""

from dataclasses import dataclass, field

import numpy as np

from graphreact_ray.config.schema import Config
from graphreact_ray.graph.format import Graph
from graphreact_ray.reasoning.policies import Policy
from graphreact_ray.runs.evidence import Evidence
from graphreact_ray.runs.parts import Parts


@dataclass(frozen=True)
class Job:
    title: str
    graph: Graph
    parts: Parts
    config: Config
    policy: Policy
    templates: dict[str, str]
    bias: np.ndarray
    evidence: Evidence


@dataclass(frozen=True, eq=False)
class Task:
    part: int
    nodes: np.ndarray
    losses: int = 0  # how often an engine or a worker died while it held these nodes
    give_up: str | None = None  # when set, the nodes are recorded as failed for this reason

    @property
    def alone(self) -> bool:
        """Nodes that were present at two deaths are suspects, and get an engine to themselves."""
        return self.losses >= 2


@dataclass(frozen=True)
class TaskResult:
    unfinished: np.ndarray
    finished: int = 0
    errors: list[str] = field(default_factory=list)
    lost: str | None = None  # why the engine died, if it did
