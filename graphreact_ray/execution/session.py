"""A session holds the engine pool and the shards, and drives jobs through them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import ray

from graphreact_ray.config.schema import Config
from graphreact_ray.execution import serving
from graphreact_ray.execution.backlog import Backlog
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.pool import EnginePool
from graphreact_ray.execution.served_graph import ServedGraph
from graphreact_ray.graph.format import Graph
from graphreact_ray.llm import backends
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.reasoning.policies import needs
from graphreact_ray.runtime import cluster
from graphreact_ray.runtime.progress import Progress
from graphreact_ray.storage import Folder


class Session:
    """No actor starts before a job needs it."""

    def __init__(self, config: Config, engine: EngineFactory) -> None:
        self.llm = backends.resolve(config.llm, cluster.gpus())
        self.pool = EnginePool(engine, self.llm, config.run)
        self.guard: Callable[[], None] = lambda: None  # called often; it raises to end the job
        self.working_seconds = 0.0  # time spent on jobs while an engine was ready
        self._served: tuple[object, ServedGraph] | None = None

    def serve(self, graph: Graph, config: Config, run: Folder) -> ServedGraph:
        """The shards of a graph. They replace those of the graph before."""
        key = (str(graph.data), config.index, config.llm.checkpoint, config.policy.corpus, needs(config.policy))
        if self._served is None or self._served[0] != key:
            self._stop_shards()
            self._served = key, serving.serve(graph, config, run)
        return self._served[1]

    def execute(self, job: Job, nodes: np.ndarray, upcoming: int = 0) -> None:
        """Give each node a row. Engines for `upcoming` more nodes start now and stay warm."""
        limits = job.config.run
        while unfinished := job.parts.unfinished(nodes, limits.retry_failed):  # The stored parts have the last word.
            self._drain(job, Backlog(unfinished, limits), len(nodes), upcoming)
            limits = limits.replace(retry_failed=False)

    def close(self) -> None:
        self.pool.stop()
        self._stop_shards()

    def _drain(self, job: Job, backlog: Backlog, total: int, upcoming: int) -> None:
        if not job.config.llm.checkpoint:  # Engines load while the shards do, unless encoding needs their CPUs first.
            self.pool.resize(backlog.nodes + upcoming, True)
        shared = ray.put(job), ray.put(self.serve(job.graph, job.config, job.parts.folder))
        self.pool.begin_job()
        done = total - backlog.nodes
        with Progress(job.title, total, done) as progress:
            while backlog.nodes:
                self.guard()
                self._hand_out(backlog, shared)
                self.pool.resize(backlog.nodes + upcoming, bool(backlog.waiting or upcoming))
                working, started = bool(self.pool.ready), time.monotonic()
                for task, result in self.pool.wait():
                    backlog.settle(task, result)
                self.working_seconds += working * (time.monotonic() - started)
                ready = self.pool.ready
                done = min(total, max(done, total - backlog.nodes + sum(replica.status.finished for replica in ready)))
                engines = f"{len(ready)} engine{'s' * (len(ready) > 1)}" if ready else "waiting for an engine"
                progress.update(done, engines + (f", {backlog.failed:,} failed" if backlog.failed else ""))

    def _hand_out(self, backlog: Backlog, shared: tuple[object, object]) -> None:
        """One task to each engine in turn, until none takes another."""
        takers = self.pool.ready
        while takers:
            replica = takers.pop(0)
            if task := backlog.take(replica.tasks.values(), self.pool.capacity):
                replica.give(*shared, task)
                takers.append(replica)

    def _stop_shards(self) -> None:
        if self._served is not None:
            self._served[1].stop()
            self._served = None


@contextmanager
def open_session(config: Config, engine: EngineFactory | None = None) -> Iterator[Session]:
    with cluster.connect(config.ray):
        session = Session(config, engine or backends.engine_factory(config.llm))
        try:
            yield session
        finally:
            session.close()
