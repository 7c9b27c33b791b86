"""A job is one policy over a list of nodes. A task is the piece of it that a worker takes."""

import uuid
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphreact_ray.reasoning.policies import Policy
from graphreact_ray.runs.parts import Parts
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Folder


@dataclass(frozen=True)
class Job:
    title: str
    plan: Plan
    policy: Policy  # the plan's, or a simpler one that can use the same shards
    run: Folder
    parts: Parts
    templates: dict[str, str]
    bias: np.ndarray
    shortlists: dict[int, list[int]] = field(default_factory=dict)  # by node: the only classes that it is offered
    measures_bias: bool = False
    purse: Any = None  # under a cap, the actor that holds the tokens

    @classmethod
    def of(cls, title: str, plan: Plan, run: Run, subfolder: str | None = None) -> "Job":
        """A job that fills the run's own parts, or those in a subfolder, with no class bias removed."""
        no_bias = np.zeros(len(run.manifest.classes))
        plan = replace(plan, evidence=replace(plan.evidence, answers=None))  # Workers do not read them.
        parts = run.parts(subfolder) if subfolder else run.answer_parts()
        return cls(title, plan, plan.policy, run.folder, parts, run.manifest.templates, no_bias)


@dataclass(frozen=True, eq=False)
class Task:
    part: int
    nodes: np.ndarray
    losses: int = 0  # how often an engine or a worker died while it held these nodes
    give_up: str | None = None  # when set, the nodes are recorded as failed for this reason
    ticket: str = field(default_factory=lambda: uuid.uuid4().hex)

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
    is_out_of_tokens: bool = False
