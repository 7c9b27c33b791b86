"""The elastic pool of engines. Ray's autoscaler follows the actors that it asks for."""

import itertools
import logging
import math
import time
import uuid

import ray

from graphreact_ray.config.schema import LLMConfig, RunConfig
from graphreact_ray.errors import ConfigError, RunError
from graphreact_ray.execution.job import Task, TaskResult
from graphreact_ray.execution.replica import Replica, State
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.runtime import cluster

logger = logging.getLogger(__name__)
_HALT_SECONDS = 20


class EnginePool:
    def __init__(self, factory: EngineFactory, config: LLMConfig, limits: RunConfig) -> None:
        assert config.max_replicas and config.concurrency, "the config must be resolved"
        self._factory = factory
        self._limits = limits
        self._config: LLMConfig = config.replace(threads=config.threads or cluster.threads_for(config.max_replicas))
        self._least = config.min_replicas
        self._most = config.max_replicas
        self.capacity = config.concurrency
        self._names = (f"{number}-{uuid.uuid4().hex[:6]}" for number in itertools.count())
        self._replicas: list[Replica] = []
        self._failed_starts = 0
        self._ever_ready = False
        self._last_ready = time.monotonic()
        self._needs = f"{config.gpus:g} GPU (llm.gpus) and {config.cpus:g} CPU (llm.cpus)"
        if cluster.is_private() and ((config.gpus or 0) > cluster.gpus() or config.cpus > cluster.cpus()):
            raise ConfigError(
                f"An engine needs {self._needs}, which this machine lacks. Lower them, or use `-c laptop`."
            )

    @property
    def ready(self) -> list[Replica]:
        return [replica for replica in self._replicas if replica.ready]

    def resize(self, nodes: int, tasks_waiting: bool) -> None:
        """Hold one engine for every two batches of unfinished nodes. A busy engine is never released."""
        wanted = min(self._most, max(self._least, math.ceil(nodes / (2 * self.capacity))))
        if not tasks_waiting:
            wanted = self._least
        while len(self._replicas) < wanted:
            self._replicas.append(Replica(next(self._names), self._factory, self._config))
        spare = [r for r in reversed(self._replicas) if not r.tasks and not (r.ready and tasks_waiting)]
        for replica in sorted(spare, key=lambda replica: replica.ready)[: len(self._replicas) - wanted]:
            self._release(replica)

    def wait(self) -> list[tuple[Task, TaskResult]]:
        """Wait briefly for news, clear away dead engines, and return the tasks that ended."""
        pending = [ref for replica in self._replicas for ref in replica.pending]
        if pending and ray.wait(pending, timeout=0.5)[0]:
            pending = ray.wait(pending, num_returns=len(pending), timeout=0)[0]
        else:
            pending = []
        finished = set(pending)
        results = [result for replica in self._replicas for result in replica.update(finished)]
        for replica in [replica for replica in self._replicas if replica.dead and not replica.tasks]:
            self._bury(replica)
        self._check_for_stall()
        return results

    def begin_job(self) -> None:
        self._last_ready = time.monotonic()

    def stop(self) -> None:
        """Let the workers commit what is done, then end every actor."""
        for replica in self._replicas:
            replica.halt()
        tasks = [ref for replica in self._replicas for ref in replica.tasks]
        if tasks:
            ray.wait(tasks, num_returns=len(tasks), timeout=_HALT_SECONDS)
        for replica in list(self._replicas):
            self._release(replica)

    def _release(self, replica: Replica) -> None:
        replica.stop()
        self._replicas.remove(replica)

    def _bury(self, replica: Replica) -> None:
        self._release(replica)
        self._failed_starts = 0 if replica.was_ever_ready else self._failed_starts + 1
        is_misconfigured = replica.state is State.CANNOT_START and not self._ever_ready
        hopeless = is_misconfigured or self._failed_starts >= self._limits.max_attempts
        if hopeless and not self.ready:
            raise RunError(
                f"No engine could start: {replica.cause_of_death} Check the llm settings and the machine's free memory."
            )
        logger.warning(
            "Engine %s was lost, and its nodes will be tried again. %s", replica.name, replica.cause_of_death
        )

    def _check_for_stall(self) -> None:
        now = time.monotonic()
        limits = self._limits
        if self.ready:
            self._ever_ready = True
            self._last_ready = now
        elif now - self._last_ready > limits.resource_seconds:
            raise RunError(
                f"No engine became ready in run.resource_seconds={limits.resource_seconds:g}. Each needs {self._needs} "
                "on one machine. Check `ray status`, the autoscaler's log and your quota."
            )
        for replica in self._replicas:
            if replica.tasks and now - replica.last_progress > limits.stall_seconds:
                raise RunError(
                    f"The run stalled: engine {replica.name} finished nothing in "
                    f"run.stall_seconds={limits.stall_seconds:g}. "
                    "Look at its log and the shards' in the Ray dashboard, then run the same command to resume."
                )
