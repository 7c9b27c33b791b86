"""A job is one policy over some nodes: all that a worker needs to know to ask about them."""

import uuid
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from graphreact_ray.execution.groups import Groups
from graphreact_ray.reasoning.examples import Examples
from graphreact_ray.reasoning.policies import Policy
from graphreact_ray.reasoning.prompts import Prompts, prompts_of
from graphreact_ray.run.evidence import Evidence
from graphreact_ray.run.guide import Guide
from graphreact_ray.run.instructions import descriptions_for_prompts
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.store import Parts, Store
from graphreact_ray.runtime.tasks import send_with_its_module
from graphreact_ray.storage import Folder

HALT_SECONDS = 20  # A pool that is stopping waits this long for its tasks to commit their finished nodes.
# On a local engine, a group is as much load as this many trajectories. Most of it is writing one summary.
_LOAD_OF_A_GROUP = 4


@dataclass(frozen=True, eq=False)
class Job:
    title: str
    plan: Plan
    policy: Policy  # the plan's policy, or a simpler one that can use the same shards
    run: Folder
    parts: Parts
    templates: dict[str, str]
    examples: Examples
    bias: np.ndarray
    round: int = 0
    unit: str = "nodes"  # what its progress counts
    answered: int = 0  # how many nodes the teacher had answered for when the command began
    upcoming: int = 0  # how many nodes later rounds will have, so that their engines start now and stay warm
    weight: float = 1.0  # the work for one of its nodes, in first answers. It is more for a second look.
    other_work: float = 0.0  # what follows besides `upcoming`: second looks or, after a side job, the run's questions
    shortlists: dict[int, list[int]] = field(default_factory=dict)  # by node: the only classes that it is offered
    measures_bias: bool = False
    predicts: bool = False  # whether the answers are the predictions, until the run is finished
    in_batches: bool = False  # whether it goes through the Batch API
    order: list[int] = field(default_factory=list)  # For batches: the nodes by priority. A cap cuts off the last ones.
    groups: Groups | None = None  # With none, each node follows the policy by itself.
    key: str = field(default_factory=lambda: uuid.uuid4().hex, init=False)  # Each copy made by `replace` has its own.

    @classmethod
    def of(cls, title: str, plan: Plan, store: Store) -> "Job":
        """Return a job for the plan's policy, with a class bias of zero."""
        nothing = plan.evidence.labels.schema.empty_table()  # Workers do not read the tables.
        descriptions = descriptions_for_prompts(Guide.of(store), plan.config)
        plan = replace(plan, evidence=Evidence(descriptions, nothing, nothing, []))
        assert plan.policy
        send_with_its_module(plan.policy)
        examples = Examples.of(store.people(), plan.config.policy.examples, plan.spec.chats, plan.config.llm.context)
        no_bias = np.zeros(len(plan.space))
        return cls(title, plan, plan.policy, store.folder, store.parts(), store.manifest.templates, examples, no_bias)

    def prompts(self) -> Prompts:
        plan = self.plan
        described, has_checkpoint = plan.evidence.descriptions, bool(plan.checkpoint)
        return prompts_of(
            self.templates, plan.config, plan.space.classes, described, has_checkpoint, plan.spec.lists_nodes
        )

    @property
    def later_work(self) -> float:
        return self.upcoming + self.other_work

    @property
    def looks_again(self) -> bool:
        return self.groups is not None and self.groups.first_answers is not None

    @property
    def is_one_call_each(self) -> bool:
        """Whether one request completes its nodes' answers, so that no budget need be kept for a later request."""
        return self.groups is not None and (self.plan.spec.lists_nodes or not self.looks_again)

    def split(self, nodes: np.ndarray) -> list[list[int]]:
        """Split the nodes into those that are labelled together: groups, or else single nodes."""
        return [group.tolist() for group in self.groups.split(nodes)] if self.groups else nodes[:, None].tolist()

    @property
    def load(self) -> int:
        """How much of `llm.concurrency` a group or a single node takes. At an endpoint, a group is one request."""
        return 1 if self.plan.spec.lists_nodes or self._group_size == 1 else _LOAD_OF_A_GROUP

    def nodes_at_once(self, concurrency: int) -> int:
        return max(1, concurrency // self.load) * self._group_size

    @cached_property
    def _group_size(self) -> int:
        return int(np.unique_counts(self.groups.numbers).counts.max(initial=1)) if self.groups else 1
