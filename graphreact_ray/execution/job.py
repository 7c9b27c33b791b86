"""A job is one policy over some nodes, a task is one worker's piece of it, and a backlog queues tasks."""

import uuid
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from graphreact_ray.config.schema import RunConfig
from graphreact_ray.errors import GraphReActError, RunError
from graphreact_ray.execution.groups import Groups
from graphreact_ray.reasoning.examples import Examples
from graphreact_ray.reasoning.policies import Policy
from graphreact_ray.reasoning.prompts import Prompts, prompts_of
from graphreact_ray.run.evidence import Evidence
from graphreact_ray.run.guide import Guide
from graphreact_ray.run.instructions import descriptions_for_prompts
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.store import Parts, Store
from graphreact_ray.runtime.console import Progress
from graphreact_ray.runtime.tasks import send_with_its_module
from graphreact_ray.storage import Folder

HALT_SECONDS = 20  # A pool that is stopping waits this long for its tasks to commit their finished nodes.
# On a local engine, a group is as much load as this many trajectories. Most of it is writing one summary.
_LOAD_OF_A_GROUP = 4
_SPLITS = 8
_WINDOW_TASKS = 4
_WINDOW_NODES = 50


@dataclass(frozen=True)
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
    upcoming: int = 0  # how many nodes later rounds will have, so that their engines start now and stay warm
    shortlists: dict[int, list[int]] = field(default_factory=dict)  # by node: the only classes that it is offered
    measures_bias: bool = False
    predicts: bool = False  # whether the answers are the predictions, until the run is finished
    in_batches: bool = False  # whether it goes through the Batch API
    order: list[int] = field(default_factory=list)  # For batches: the nodes by priority. A cap cuts off the last ones.
    budget: Any = None  # the `Budget` that counts the spending, or its actor
    groups: Groups | None = None  # With none, each node follows the policy by itself.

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
    def is_one_call_each(self) -> bool:
        """Whether one request completes its nodes' answers, so that no budget need be kept for a later request."""
        return self.groups is not None and (self.plan.spec.lists_nodes or self.groups.first_answers is None)

    def split(self, nodes: np.ndarray) -> list[list[int]]:
        """Split the nodes into those that are labelled together: groups, or else single nodes."""
        return [group.tolist() for group in self.groups.split(nodes)] if self.groups else nodes[:, None].tolist()

    def slots(self, concurrency: int) -> int:
        """Return how many groups, or single nodes, a worker runs at once. At an endpoint, a group is one request."""
        return (
            concurrency
            if self.plan.spec.lists_nodes or self._group_size == 1
            else max(1, concurrency // _LOAD_OF_A_GROUP)
        )

    def nodes_at_once(self, concurrency: int) -> int:
        return self.slots(concurrency) * self._group_size

    @cached_property
    def _group_size(self) -> int:
        return int(np.bincount(self.groups.numbers).max(initial=1)) if self.groups else 1


@dataclass(frozen=True, eq=False)
class Task:
    part: int
    nodes: np.ndarray
    losses: int = 0  # how often an engine or a worker died while it held these nodes
    give_up: str | None = None  # when set, the nodes are recorded as failed for this reason
    ticket: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def alone(self) -> bool:
        """Whether the task gets an engine to itself. After two crashes, its nodes are suspected of causing them."""
        return self.losses >= 2


@dataclass(frozen=True)
class TaskResult:
    unfinished: np.ndarray
    finished: int = 0
    errors: list[str] = field(default_factory=list)
    lost: str | None = None  # why the engine died, if it did
    is_out_of_tokens: bool = False
    stop: GraphReActError | None = None  # This error ends the job, once the running tasks have stored their answers.


class Backlog:
    def __init__(self, unfinished: Mapping[int, np.ndarray], limits: RunConfig) -> None:
        self._limits = limits
        self._waiting = deque(Task(part, nodes) for part, nodes in unfinished.items())
        self._open_parts: set[int] = set()
        self._recent: deque[tuple[int, int]] = deque()
        self.nodes = sum(len(task.nodes) for task in self._waiting)  # how many nodes are waiting or under way
        self.failed = 0
        self.is_out_of_tokens = False
        self.stop: GraphReActError | None = None

    @property
    def is_ending(self) -> bool:
        return self.is_out_of_tokens or self.stop is not None

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def take(self, held: Collection[Task], capacity: int) -> Task | None:
        """Return the next task for an engine that already has the tasks `held`, or None if it should take no more.

        The engine gets about twice its `capacity` in nodes: one batch to run, and one in its queue.
        """
        is_full = len(held) > 1 and sum(len(task.nodes) for task in held) >= 2 * capacity
        if is_full or any(task.alone for task in held):
            return None
        task = next((task for task in self._waiting if task.part not in self._open_parts), None)
        if task is None or (task.alone and held):
            return None
        self._waiting.remove(task)
        self._open_parts.add(task.part)
        return task

    def settle(self, task: Task, result: TaskResult) -> None:
        self._open_parts.remove(task.part)
        self.nodes -= len(task.nodes) - len(result.unfinished)
        self.failed += len(result.errors)
        self.is_out_of_tokens |= result.is_out_of_tokens
        self.stop = self.stop or result.stop
        if self.is_ending:
            self.nodes -= len(result.unfinished) + sum(len(task.nodes) for task in self._waiting)
            self._waiting.clear()
        elif len(result.unfinished):
            self._waiting.extendleft(reversed(self._retries(task, result)))
        self._check_failure_rate(result)

    def show(self, progress: Progress, uncommitted: int, *notes: str) -> None:
        if not self.is_ending:
            done = min(progress.total, max(progress.done, progress.total - self.nodes + uncommitted))
            progress.update(done, *notes, *[f"{self.failed:,} failed"] * bool(self.failed))

    def _retries(self, task: Task, result: TaskResult) -> list[Task]:
        """Return the tasks that retry a lost task's unfinished nodes.

        From the second loss on, the nodes are split into ever smaller pieces, until the one that causes it is alone.
        """
        nodes = result.unfinished
        losses = task.losses + 1
        if task.give_up and losses > self._limits.max_attempts + _SPLITS:
            raise RunError(f"Workers keep dying before they can record a failed node. The last cause: {result.lost}")
        if task.alone and len(task.nodes) == 1 and losses >= self._limits.max_attempts:
            return [Task(task.part, nodes, losses, f"Gave up after {losses} attempts, the last alone: {result.lost}")]
        pieces = np.array_split(nodes, min(len(nodes), _SPLITS if losses >= 2 else 1))
        return [Task(task.part, piece, losses) for piece in pieces]

    def _check_failure_rate(self, result: TaskResult) -> None:
        self._recent.append((result.finished, len(result.errors)))
        while len(self._recent) > _WINDOW_TASKS and sum(n for n, _ in list(self._recent)[1:]) >= _WINDOW_NODES:
            self._recent.popleft()
        nodes, failed = map(sum, zip(*self._recent, strict=True))
        too_many = nodes >= _WINDOW_NODES and failed > self._limits.max_failure_rate * nodes
        if too_many and result.errors and not self._limits.retry_failed:
            raise RunError(
                f"{failed} of the last {nodes} nodes failed, "
                f"above run.max_failure_rate={self._limits.max_failure_rate:g}. "
                f"The last error: {result.errors[-1]}. Remove the cause, then run again with run.retry_failed=true."
            )
