"""A job is one policy over some nodes, a task is what a worker takes of it, and the backlog says which is next."""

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
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.store import Parts, Store
from graphreact_ray.runtime.console import Progress
from graphreact_ray.runtime.tasks import send_with_its_module
from graphreact_ray.storage import Folder

HALT_SECONDS = 20  # that a pool waits for its tasks to commit what is done
_LOAD_OF_A_GROUP = 4  # in trajectories, on a local engine. Most of its time goes to writing one summary.
_SPLITS = 8
_WINDOW_TASKS = 4
_WINDOW_NODES = 50


@dataclass(frozen=True)
class Job:
    title: str
    plan: Plan
    policy: Policy  # the plan's, or a simpler one that can use the same shards
    run: Folder
    parts: Parts
    templates: dict[str, str]
    examples: Examples
    bias: np.ndarray
    round: int = 0
    upcoming: int = 0  # nodes of later rounds, whose engines start now and stay warm
    shortlists: dict[int, list[int]] = field(default_factory=dict)  # by node: the only classes that it is offered
    measures_bias: bool = False
    predicts: bool = False  # whether the answers are the predictions, until the run is finished
    in_batches: bool = False  # whether it goes through the Batch API
    order: list[int] = field(default_factory=list)  # for batches: the nodes, of which a cap cuts off the last
    budget: Any = None  # the actor that counts the spending
    groups: Groups | None = None  # With none, each node follows the policy by itself.

    @classmethod
    def of(cls, title: str, plan: Plan, store: Store) -> "Job":
        """With no class bias removed."""
        evidence = plan.evidence
        nothing = evidence.labels.schema.empty_table()  # Workers do not read the tables.
        plan = replace(plan, evidence=replace(evidence, labels=nothing, answers=nothing))
        assert plan.policy
        send_with_its_module(plan.policy)
        examples = Examples.of(store.people(), plan.config.policy.examples, plan.spec.chats, plan.config.llm.context)
        no_bias = np.zeros(len(plan.space))
        return cls(title, plan, plan.policy, store.folder, store.parts(), store.manifest.templates, examples, no_bias)

    @property
    def is_one_call_each(self) -> bool:
        """Whether each request brings answers by itself, so that no room need be kept for a later one."""
        return self.groups is not None and (self.plan.spec.lists_nodes or self.groups.first_answers is None)

    def split(self, nodes: np.ndarray) -> list[list[int]]:
        """The nodes that are labelled together."""
        return [group.tolist() for group in self.groups.split(nodes)] if self.groups else nodes[:, None].tolist()

    def slots(self, concurrency: int) -> int:
        """How many groups, or single nodes, a worker has under way. At an endpoint, a group is one request."""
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
        """Nodes that were present at two deaths are suspects, and get an engine to themselves."""
        return self.losses >= 2


@dataclass(frozen=True)
class TaskResult:
    unfinished: np.ndarray
    finished: int = 0
    errors: list[str] = field(default_factory=list)
    lost: str | None = None  # why the engine died, if it did
    is_out_of_tokens: bool = False
    stop: GraphReActError | None = None  # It ends the job, once the tasks that are held have kept their answers.


class Backlog:
    def __init__(self, unfinished: Mapping[int, np.ndarray], limits: RunConfig) -> None:
        self._limits = limits
        self._waiting = deque(Task(part, nodes) for part, nodes in unfinished.items())
        self._open_parts: set[int] = set()
        self._recent: deque[tuple[int, int]] = deque()
        self.nodes = sum(len(task.nodes) for task in self._waiting)  # waiting or held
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
        """The next task for an engine that holds `held`. Its queue is about as long as its batch."""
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
        """After a second loss the nodes are split into ever smaller pieces, until a culprit stands alone."""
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
