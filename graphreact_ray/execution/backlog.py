"""The tasks that wait for an engine. A task is one worker's piece of a job.

Nodes that were present at two deaths of an engine or a worker are split into groups, each of which gets an engine to
itself, and so on until one node stands alone. Only a node that dies alone is failed.
"""

import uuid
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from graphreact_ray.config.schema import RunConfig
from graphreact_ray.errors import GraphReActError, RunError
from graphreact_ray.execution.job import Job
from graphreact_ray.llm.protocol import Reply

_SPLITS = 8
_WINDOW_TASKS = 4
_WINDOW_NODES = 50


@dataclass(frozen=True, eq=False)
class Task:
    job: str  # the key of its job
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
    used: Reply = field(default_factory=Reply)  # the tokens of all the worker's replies since it last reported


@dataclass(frozen=True)
class Status:
    """What a worker reports while its tasks run."""

    finished: Mapping[str, int] = field(default_factory=dict)  # how many nodes are done, by the ticket of their task
    events: int = 0  # This grows with every reply and every finished node, so that the driver can detect a stall.
    has_answered: bool = False  # whether a request has succeeded
    used: Reply = field(default_factory=Reply)  # as in `TaskResult`


@dataclass
class QueuedJob:
    job: Job
    size: int  # its number of nodes
    left: int  # those of them that are in a task which has not ended
    done: int = 0  # those that have an answer, whether or not it is stored yet


class Backlog:
    """It may hold several jobs of one teacher. They are worked on in order, with no pause between them."""

    def __init__(self, limits: RunConfig) -> None:
        self._limits = limits
        self._waiting: deque[Task] = deque()
        self._running: dict[str, Task] = {}  # by ticket
        self._reported: dict[str, int] = {}  # how many of a running task's nodes are done, by ticket
        self._recent: deque[tuple[int, int]] = deque()
        self.jobs: dict[str, QueuedJob] = {}  # by key, in order
        self.used = Reply()  # the tokens that the workers have reported
        self.failed = 0
        self.is_out_of_tokens = False
        self.stop: GraphReActError | None = None

    def add(self, job: Job, unfinished: Mapping[int, np.ndarray]) -> None:
        size = sum(map(len, unfinished.values()))
        self.jobs[job.key] = QueuedJob(job, size, 0 if self.is_ending else size)
        if not self.is_ending:
            self._waiting.extend(Task(job.key, part, nodes) for part, nodes in unfinished.items())

    @property
    def is_ending(self) -> bool:
        return self.is_out_of_tokens or self.stop is not None

    @property
    def nodes(self) -> int:
        """How many nodes are waiting or under way."""
        return sum(queued.left for queued in self.jobs.values())

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def last_job(self) -> Job:
        return next(reversed(self.jobs.values())).job

    @property
    def work_done(self) -> float:
        """Work is counted in first answers: see `Job.weight`."""
        return sum(queued.done * queued.job.weight for queued in self.jobs.values())

    @property
    def work_left(self) -> float:
        """It includes the work that is expected after the last job."""
        queued = sum((queued.size - queued.done) * queued.job.weight for queued in self.jobs.values())
        return queued + self.last_job.later_work

    def take(self, held: Collection[Task], concurrency: int) -> Task | None:
        """Return the next task for an engine that already has the tasks `held`, or None if it should take no more.

        The engine gets about two batches: one to run, and one in its queue.
        """
        batches = sum(len(task.nodes) / self.jobs[task.job].job.nodes_at_once(concurrency) for task in held)
        if (len(held) > 1 and batches >= 2) or any(task.alone for task in held):
            return None
        open_parts = {task.part for task in self._running.values()}  # A part has one writer at a time.
        task = next((task for task in self._waiting if task.part not in open_parts), None)
        if task is None or (task.alone and held):
            return None
        self._waiting.remove(task)
        self._running[task.ticket] = task
        return task

    def note(self, status: Status) -> None:
        self.used.add_cost(status.used)
        for ticket in status.finished.keys() & self._running.keys():
            self._count(self._running[ticket], status.finished[ticket])

    def settle(self, task: Task, result: TaskResult) -> None:
        self._count(task, len(task.nodes) - len(result.unfinished))
        del self._running[task.ticket], self._reported[task.ticket]
        self.jobs[task.job].left -= len(task.nodes)
        self.used.add_cost(result.used)
        self.failed += len(result.errors)
        self.is_out_of_tokens |= result.is_out_of_tokens
        self.stop = self.stop or result.stop
        if self.is_ending:
            for dropped in self._waiting:
                self.jobs[dropped.job].left -= len(dropped.nodes)
            self._waiting.clear()
        elif len(result.unfinished):
            self.jobs[task.job].left += len(result.unfinished)
            self._waiting.extendleft(reversed(self._retries(task, result)))
        self._check_failure_rate(result)

    def _count(self, task: Task, done: int) -> None:
        self.jobs[task.job].done += done - self._reported.get(task.ticket, 0)
        self._reported[task.ticket] = done

    def _retries(self, task: Task, result: TaskResult) -> list[Task]:
        """Return the tasks that retry a lost task's unfinished nodes.

        From the second loss on, the nodes are split into ever smaller pieces, until the one that causes it is alone.
        A group stays whole until it is alone itself, since its answers depend on its members.
        """
        nodes = result.unfinished
        losses = task.losses + 1
        again = replace(task, nodes=nodes, losses=losses, give_up=None, ticket=uuid.uuid4().hex)
        if task.give_up and losses > self._limits.max_attempts + _SPLITS:
            raise RunError(f"Workers keep dying before they can record a failed node. The last cause: {result.lost}")
        if task.alone and len(task.nodes) == 1 and losses >= self._limits.max_attempts:
            return [replace(again, give_up=f"Gave up after {losses} attempts, the last alone: {result.lost}")]
        if not again.alone:
            return [again]
        groups = self.jobs[task.job].job.split(nodes)
        if len(groups) == 1 and task.alone and len(nodes) == len(task.nodes):
            groups = nodes[:, None].tolist()
        pieces = np.array_split(np.arange(len(groups)), min(len(groups), _SPLITS))
        return [
            Task(task.job, task.part, np.sort(np.concatenate([groups[place] for place in piece])), losses)
            for piece in pieces
        ]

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
