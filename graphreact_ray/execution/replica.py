"""An engine and the worker that drives it, as the driver sees them."""

import logging
import time
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.execution.engine_actor import EngineActor
from graphreact_ray.execution.job import Task, TaskResult
from graphreact_ray.execution.worker import Status, Worker
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.runtime import cluster

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_STATUSES = 0.5


class Replica:
    def __init__(self, name: str, factory: EngineFactory, config: LLMConfig) -> None:
        self.name, self._config = name, config
        options = {"name": f"engine-{name}", "num_gpus": config.gpus, "num_cpus": config.cpus}
        self._engine: Any = ray.remote(EngineActor).options(**options).remote(factory, config)
        self._starting: Any = self._engine.start.remote()
        self._worker: Any = None
        self._workers_made = 0
        self._asking: Any = None
        self._asked_at = 0.0
        self._worker_up = self._worker_lost = False
        self.token = ""
        self.tasks: dict[Any, Task] = {}
        self.status = Status()
        self.last_progress = time.monotonic()
        self.has_started = False
        self.dead: str | None = None
        self.start_raised = False

    @property
    def ready(self) -> bool:
        """Whether the worker has answered. Its start can be slow, and must not count as a stall or as work."""
        return self._worker_up and not self._worker_lost and self.dead is None

    @property
    def pending(self) -> list[Any]:
        """The calls whose end `update` would act on."""
        return [ref for ref in (self._starting, self._asking, *self.tasks) if ref is not None]

    def give(self, job: Any, served: Any, task: Task) -> None:
        if not self.tasks:
            self.last_progress = time.monotonic()
        self.tasks[self._worker.label.remote(job, served, task)] = task

    def update(self, finished: set[Any]) -> list[tuple[Task, TaskResult]]:
        """Act on the calls that have ended, and return the tasks that have."""
        if self._starting in finished:
            self._attach_worker()
        if self._asking in finished:
            self._read_status()
        results = [self._result(ref) for ref in finished & self.tasks.keys()]
        if self._worker_lost and not self.tasks and self.dead is None:
            logger.warning("The worker of engine %s died, and is being replaced", self.name)
            ray.kill(self._worker)
            self._worker, self._asking = None, None
            self._worker_up = self._worker_lost = False
            self._starting = self._engine.start.remote()  # This also shows whether the engine died with it.
        if self.ready and self._asking is None and time.monotonic() - self._asked_at > _SECONDS_BETWEEN_STATUSES:
            self._asking, self._asked_at = self._worker.status.remote(), time.monotonic()
        return results

    def halt(self) -> None:
        if self._worker is not None:
            self._worker.halt.remote()

    def stop(self) -> None:
        for actor in filter(None, (self._worker, self._engine)):
            ray.kill(actor)

    def _attach_worker(self) -> None:
        starting, self._starting = self._starting, None
        try:
            self.token, node = cluster.get(starting)
        except RayError as error:
            self.start_raised = isinstance(error, RayTaskError)
            self.dead = repr(error.cause) if isinstance(error, RayTaskError) else "Its actor or machine died."
            return
        self._workers_made += 1
        # The worker lives beside its engine, so that releasing an engine frees its machine.
        # Ray ignores a soft affinity for an actor that asks for no resources, and places it at random.
        worker = ray.remote(Worker).options(
            name=f"worker-{self.name}-{self._workers_made}",
            num_cpus=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        )
        self._worker = worker.remote(self._engine, self.token, self._config.concurrency)
        self._asking = self._worker.status.remote()

    def _read_status(self) -> None:
        asking, self._asking = self._asking, None
        try:
            status = ray.get(asking)
        except RayError:
            self._worker_lost = True
            if not self._worker_up:  # The pool limits failed starts.
                self.dead = "Its worker died while starting."
            return
        self._worker_up = self.has_started = True
        if status.events != self.status.events:
            self.last_progress = time.monotonic()
        self.status = status

    def _result(self, ref: Any) -> tuple[Task, TaskResult]:
        task = self.tasks.pop(ref)
        self.status = Status(0, self.status.events)
        try:
            result: TaskResult = cluster.get(ref)
        except RayTaskError:
            raise
        except RayError:
            self._worker_lost = True
            return task, TaskResult(task.nodes, lost="The worker or its machine died.")
        self.dead, self.last_progress = self.dead or result.lost, time.monotonic()
        return task, result
