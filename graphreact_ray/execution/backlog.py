"""Which task goes next, and what follows a loss. A state machine with no I/O."""

from collections import deque
from collections.abc import Collection, Mapping

import numpy as np

from graphreact_ray.config.schema import RunConfig
from graphreact_ray.errors import RunError
from graphreact_ray.execution.job import Task, TaskResult

_GROUPS = 8
_WINDOW_TASKS = 4
_WINDOW_NODES = 50


class Backlog:
    def __init__(self, unfinished: Mapping[int, np.ndarray], limits: RunConfig) -> None:
        self._limits = limits
        self._waiting = deque(Task(part, nodes) for part, nodes in unfinished.items())
        self._open_parts: set[int] = set()
        self._recent: deque[tuple[int, int]] = deque()
        self.nodes = sum(len(task.nodes) for task in self._waiting)  # waiting or held
        self.failed = 0
        self.is_out_of_tokens = False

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
        if self.is_out_of_tokens:
            self.nodes -= len(result.unfinished) + sum(len(task.nodes) for task in self._waiting)
            self._waiting.clear()
        elif len(result.unfinished):
            self._waiting.extendleft(reversed(self._retries(task, result)))
        self._check_failure_rate(result)

    def _retries(self, task: Task, result: TaskResult) -> list[Task]:
        """After a second loss the nodes are split into ever smaller groups, until a culprit stands alone."""
        nodes = result.unfinished
        losses = task.losses + 1
        if task.give_up and losses > self._limits.max_attempts + _GROUPS:
            raise RunError(f"Workers keep dying before they can record a failed node. The last cause: {result.lost}")
        if task.alone and len(task.nodes) == 1 and losses >= self._limits.max_attempts:
            return [Task(task.part, nodes, losses, f"Gave up after {losses} attempts, the last alone: {result.lost}")]
        groups = np.array_split(nodes, min(len(nodes), _GROUPS if losses >= 2 else 1))
        return [Task(task.part, group, losses) for group in groups]

    def _check_failure_rate(self, result: TaskResult) -> None:
        self._recent.append((result.finished, len(result.errors)))
        while (
            len(self._recent) > _WINDOW_TASKS and sum(n for n, _ in self._recent) - self._recent[0][0] >= _WINDOW_NODES
        ):
            self._recent.popleft()
        nodes, failed = map(sum, zip(*self._recent, strict=True))
        too_many = nodes >= _WINDOW_NODES and failed > self._limits.max_failure_rate * nodes
        if too_many and result.errors and not self._limits.retry_failed:
            raise RunError(
                f"{failed} of the last {nodes} nodes failed, "
                f"above run.max_failure_rate={self._limits.max_failure_rate:g}. "
                f"The last error: {result.errors[-1]}. Remove the cause, then run again with run.retry_failed=true."
            )
