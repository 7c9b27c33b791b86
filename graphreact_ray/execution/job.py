"""A job is one policy over a list of nodes. A task is the piece of it that a worker takes."""

import uuid
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphreact_ray.labels.annotations import teacher_name
from graphreact_ray.labels.space import NO_CLASS_NAME
from graphreact_ray.reasoning.policies import Policy
from graphreact_ray.runs.parts import Parts
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.store import Store
from graphreact_ray.storage import Folder


@dataclass(frozen=True)
class Job:
    title: str
    plan: Plan
    policy: Policy  # the plan's, or a simpler one that can use the same shards
    by: str  # the teacher's name
    run: Folder
    parts: Parts
    templates: dict[str, str]
    known: dict[int, str]  # labels that a prompt shows beside a retrieved node
    bias: np.ndarray
    round: int = 0
    shortlists: dict[int, list[int]] = field(default_factory=dict)  # by node: the only classes that it is offered
    measures_bias: bool = False
    predicts: bool = False  # whether the answers are the predictions, until the run is finished
    purse: Any = None  # under a cap, the actor that holds the tokens

    @classmethod
    def of(cls, title: str, plan: Plan, store: Store) -> "Job":
        """With no class bias removed."""
        evidence = plan.evidence
        labels = plan.space.names(plan.space.numbers(evidence.labels["label"])).fill_null(NO_CLASS_NAME)
        known = dict(zip(evidence.labels["node_index"].to_pylist(), labels.to_pylist(), strict=True))
        nothing = evidence.labels.schema.empty_table()  # Workers do not read the tables.
        plan = replace(plan, evidence=replace(evidence, labels=nothing, answers=nothing))
        assert plan.policy
        by = teacher_name(plan.config.llm.model, plan.config.policy.followed)
        no_bias = np.zeros(len(plan.space))
        return cls(title, plan, plan.policy, by, store.folder, store.parts(), store.manifest.templates, known, no_bias)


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
