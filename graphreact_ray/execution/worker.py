"""The worker, which runs trajectories on one engine and commits their results. On a cluster it is an actor."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from ray.util import metrics

from graphreact_ray.errors import EngineLost, GraphReActError, OutOfTokens, StorageError
from graphreact_ray.execution.budget import paying
from graphreact_ray.execution.engine_actor import EngineClient
from graphreact_ray.execution.job import Job, Task, TaskResult
from graphreact_ray.execution.results import NodeResult, commit_results, context_of, follow
from graphreact_ray.execution.served_graph import ServedGraph, ShardPorts
from graphreact_ray.llm.protocol import Reply, Request
from graphreact_ray.reasoning.ports import Node
from graphreact_ray.reasoning.trajectory import TrajectoryContext
from graphreact_ray.run.store import COSTS
from graphreact_ray.runtime.garbage import collect_rarely

_LATENCY_BUCKETS = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300]


@dataclass(frozen=True)
class Status:
    finished: int = 0  # how many nodes are done in the tasks that are still running
    events: int = 0  # This grows with every reply and every finished node, so that the driver can detect a stall.
    has_answered: bool = False  # whether a request has succeeded


@dataclass
class _Outcome:
    """The results of a task so far."""

    results: list[NodeResult] = field(default_factory=list)
    is_out_of_tokens: bool = False


class TrajectoryRunner:
    def __init__(self, engine: Any, concurrency: int, metrics: "LiveMetrics | None" = None) -> None:
        """`engine` is an `EngineClient`, or has the same interface."""
        self._engine = engine
        self._concurrency = concurrency
        self._metrics = metrics
        self._held: dict[int, list[NodeResult]] = {}
        self._halted = asyncio.Event()
        self._preparing = asyncio.Lock()
        self._stop: GraphReActError | None = None  # Once it is set, no trajectory begins, and those under way finish.
        self._in_flight = 0
        self._finished = 0
        self._job: tuple[str, str, int] | None = None
        self._context: TrajectoryContext
        self._ports: ShardPorts
        self._slots: asyncio.Semaphore

    async def status(self) -> Status:
        if self._metrics:
            self._metrics.in_flight.set(self._in_flight)
        finished = sum(map(len, self._held.values()))
        return Status(finished, self._engine.answered + self._finished, self._engine.has_succeeded)

    async def ask(self, request: Request) -> Reply:
        return await self._engine.answer(request)

    async def halt(self) -> None:
        """Make every task commit what is done and return."""
        self._halted.set()

    async def label(self, job: Job, served: ServedGraph, task: Task) -> TaskResult:
        await self._prepare_for(job, served)
        lacking = await asyncio.to_thread(job.parts.lacking, {task.part: task.nodes}, job.round)
        nodes = lacking.get(task.part, task.nodes[:0])
        digests = dict(zip(nodes.tolist(), await self._ports.digests(nodes), strict=True))
        outcome = _Outcome()
        results = self._held[task.part] = outcome.results
        work = asyncio.create_task(self._label_all(job, task, nodes, outcome))
        halt = asyncio.create_task(self._halted.wait())
        committed = 0
        over = False
        seconds = job.plan.config.run.commit_seconds
        try:
            while not over:
                await asyncio.wait([work, halt], timeout=seconds, return_when="FIRST_COMPLETED")
                over = work.done() or halt.done()
                fresh = results[committed:]
                try:
                    if fresh:
                        await asyncio.to_thread(commit_results, job, task.part, fresh, digests)
                except StorageError as error:  # The next pass of the loop tries to commit them again.
                    self._stop = self._stop or error
                else:
                    committed += len(fresh)
                    if self._metrics:
                        self._metrics.record(fresh)
            if work.done():
                work.result()
        finally:
            work.cancel()
            halt.cancel()
            del self._held[task.part]
        unfinished = np.setdiff1d(nodes, [result.node.index for result in results[:committed]])
        errors = [result.error for result in results[:committed] if result.error]
        return TaskResult(unfinished, committed, errors, self._engine.lost, outcome.is_out_of_tokens, self._stop)

    async def _prepare_for(self, job: Job, served: ServedGraph) -> None:
        """Set up the ports for a new job. Its tasks share them, so that calls to shards are batched across tasks."""
        key = (str(job.parts.folder), job.parts.stamp, job.round)
        async with self._preparing:
            if key != self._job:
                self._ports = ShardPorts(served, job.plan.config, job.examples)
                self._context = await context_of(job, self._ports, self._engine)
                self._slots = asyncio.Semaphore(job.slots(self._concurrency))
                self._job = key

    async def _label_all(self, job: Job, task: Task, nodes: np.ndarray, outcome: _Outcome) -> None:
        targets = await self._ports.targets(nodes)
        if task.give_up:
            outcome.results += [NodeResult(node, [], None, task.give_up) for node in targets]
            return
        by_number = {node.index: node for node in targets}
        try:
            async with asyncio.TaskGroup() as under_way:
                for group in job.split(nodes):
                    under_way.create_task(self._label_group(job, task, [by_number[node] for node in group], outcome))
        except ExceptionGroup as errors:
            if not isinstance(errors.exceptions[0], EngineLost):
                raise errors.exceptions[0] from None

    async def _label_group(self, job: Job, task: Task, nodes: list[Node], outcome: _Outcome) -> None:
        """Label one group, or one node.

        An error that ends the job cancels no other trajectory, since their requests have been paid for.
        """
        terms = (job.budget, task.ticket, job.plan.config.price, not job.is_one_call_each)
        try:
            async with self._slots, paying(self._engine, *terms) as engine:
                context = self._context if engine is self._engine else replace(self._context, llm=engine)
                if not self._stop:
                    await self._follow(nodes, context, job, outcome)
        except OutOfTokens:
            outcome.is_out_of_tokens = True
        except EngineLost:
            raise
        except GraphReActError as error:
            self._stop = self._stop or getattr(error, "cause", error)  # Ray wraps the error of a shard.

    async def _follow(self, nodes: list[Node], context: TrajectoryContext, job: Job, outcome: _Outcome) -> None:
        self._in_flight += len(nodes)
        try:
            await follow(nodes, context, job, outcome.results)
        finally:
            self._in_flight -= len(nodes)
            self._finished += len(nodes)


class Worker(TrajectoryRunner):
    def __init__(self, engine: Any, token: str, concurrency: int) -> None:
        collect_rarely()
        super().__init__(EngineClient(engine, token), concurrency, LiveMetrics())


class LiveMetrics:
    def __init__(self) -> None:
        self._nodes = metrics.Counter("graphreact_nodes", "Nodes finished", ("status",))
        self._costs = {name: metrics.Counter(f"graphreact_{name}", name.replace("_", " ")) for name in COSTS}
        self._latency = metrics.Histogram(
            "graphreact_action_seconds", "Time taken by a step", _LATENCY_BUCKETS, ("action",)
        )
        self.in_flight = metrics.Gauge("graphreact_trajectories_in_flight", "Trajectories in flight")

    def record(self, results: Sequence[NodeResult]) -> None:
        for status, count in Counter("failed" if result.answer is None else "ok" for result in results).items():
            self._nodes.inc(count, {"status": status})
        steps = [step for result in results for step in result.steps]
        for name, counter in self._costs.items():
            total = sum(getattr(step, name) for step in steps)
            if total:  # Ray refuses an increment of zero.
                counter.inc(total)
        for step in steps:
            self._latency.observe(step.seconds, {"action": step.action})
