"""A session holds Ray, the engine pool and the shards, and starts each only when a job needs it."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from graphreact_ray.config.schema import CASCADE, Config
from graphreact_ray.errors import BudgetSpent, StorageError, afterwards
from graphreact_ray.execution.backlog import Backlog
from graphreact_ray.execution.budget import is_exhausted, note_exhausted, open_budget
from graphreact_ray.execution.compute import Compute
from graphreact_ray.execution.dispatcher import Dispatcher
from graphreact_ray.execution.in_driver import DriverPool
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.pool import EnginePool
from graphreact_ray.execution.progress import RunProgress
from graphreact_ray.execution.served_graph import ServedGraph, serving_key
from graphreact_ray.graph.format import Graph
from graphreact_ray.llm import backends
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.run.ledger import add_engine_time, engine_cost
from graphreact_ray.run.migrations import open_store
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.spec import RunSpec
from graphreact_ray.run.store import TICKET, Members
from graphreact_ray.runtime.connection import connect, terminate_as_interrupt
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.storage import Folder

_SECONDS_BETWEEN_BILLS = 1
_SECONDS_TO_STOP = 5


class Session:
    def __init__(self, config: Config, engine: EngineFactory | None, cleanup: ExitStack, run: Folder | None) -> None:
        self._is_for_one_run = run is not None
        self.config = config
        self._engine = engine or backends.engine_factory(config.llm, run)
        self.has_custom_engine = engine is not None
        # An engine that only waits for replies needs no process of its own. A custom engine declares that with the
        # attribute `in_driver`.
        asks_for_driver = getattr(getattr(engine, "func", engine), "in_driver", False) and not config.llm.gpus
        self.engine_only_waits = bool(asks_for_driver) if engine else config.llm.backend == "openai"
        self._cleanup = cleanup
        self._connected = False
        self._served: ServedGraph | None = None
        self._serving_key: object = None
        self.started: RunSpec | None = None  # The spec that the pool was opened for.
        self._pool: EnginePool | DriverPool | None = None
        self._budget: Any = None
        self._budget_key: object = None
        self._budget_cleanup = ExitStack()
        self._billed_at = 0.0
        self._dispatcher: Dispatcher | None = None  # There is one while a job is queued.
        self._progress: RunProgress | None = None
        self._meanwhile: list[Callable[[], object]] = []
        cleanup.callback(self._close_progress)
        self.guard: Callable[[], None] = lambda: None  # Jobs call this often. It raises an error to end the job.
        self.working_seconds = 0.0  # time spent on jobs while an engine was ready

    def open_pool(self, plan: Plan) -> None:
        """Get ready to ask the plan's LLM, if any. No engine starts before a job needs it, and a warm pool is kept."""
        spec = plan.spec
        if not plan.policy or (self.started and self.started.placement == spec.placement):
            return
        if self._pool:
            self._pool.stop()
            self._stop_shards()
            self._close_budget()
        if spec.placement.in_driver:
            self._pool = DriverPool(self._engine, spec.config.llm, self.config.run)
        else:
            self._pool = EnginePool(self._engine, spec.config.llm, self.config.run, spec.placement)
        self._cleanup.callback(self._pool.close)
        self.started = spec

    @property
    def pool(self) -> EnginePool | DriverPool:
        assert self._pool is not None, "`open_pool` comes before any question to the LLM"
        return self._pool

    def compute(self, graph: Graph) -> Compute:
        return Compute(graph, self.workers(graph.manifest.nodes))

    def workers(self, nodes: int) -> Workers:
        on_cluster = nodes > self.config.run.driver_nodes
        if on_cluster:
            self.connect()
        return Workers(on_cluster, self.config.run.start_seconds)

    def serve(self, plan: Plan, run: Folder) -> ServedGraph:
        """Return the shards for a plan. The previous plan's shards are reused if they suit, and stopped if not."""
        key = serving_key(plan)
        if self._served is None or key != self._serving_key:
            self._stop_shards()
            self._served = self.pool.serve(plan, run)
            self._serving_key = key
        return self._served

    def soon(self, work: Callable[[], object]) -> None:
        """Do `work` before an engine's machine could sit idle during it. With no such machine, do it while waiting."""
        if isinstance(self.pool, DriverPool):
            self._meanwhile = [work]
        else:
            work()

    def queue(self, job: Job, unfinished: Members) -> None:
        """Have the engines begin a job as soon as they have room. `execute` must follow, or else `halt`.

        The jobs that are queued at one time must have the same teacher.
        """
        if not self._dispatcher:
            if is_exhausted(job.run, job.plan.config):
                return
            self._dispatcher = self._open_dispatcher(job, sum(map(len, unfinished.values())))
        self._dispatcher.add(job, unfinished)

    def execute(self, job: Job, members: Members) -> None:
        """Give each node an annotation of the job's round."""
        config = job.plan.config
        total = sum(map(len, members.values()))
        is_stopped = not job.in_batches and is_exhausted(job.run, config)
        left_before = None
        if self._dispatcher and job.key in self._dispatcher.awaited:
            is_stopped, left_before = self._wait_for(job), total
        while unfinished := job.parts.lacking(members, job.round):  # What is stored decides which nodes are done.
            left = sum(map(len, unfinished.values()))
            has_stored = left != left_before
            left_before = left
            # A cap limits a batch by its worst-case cost, so another batch may still fit afterwards. A cascade chooses
            # the nodes of that batch itself.
            may_go_on = job.in_batches and has_stored and config.policy.name != CASCADE
            if is_stopped and not may_go_on:
                raise self._budget_spent(job, left, total)
            if not has_stored:
                raise StorageError(
                    f"{job.title} stored none of its answers in {job.run}, and would buy them again. Check that every "
                    "machine sees the same folder, and that it keeps what is written."
                )
            if job.in_batches:
                from graphreact_ray.execution.batching import (
                    ask_in_batches,  # OpenAI's client takes a second to import.
                )

                self._close_budget()  # Batches keep their own `Budget`, so the session's would miss what they spend.
                is_stopped = ask_in_batches(job, unfinished, self.serve(job.plan, job.run), self.guard)
            else:
                self.queue(job, unfinished)
                is_stopped = self._wait_for(job)

    def halt(self) -> None:
        """End the queued jobs. Their workers store what is done."""
        dispatcher, self._dispatcher = self._dispatcher, None
        if not dispatcher:
            return
        dispatcher.halt()
        if self._progress:
            self._progress.keep()
        if dispatcher.backlog.nodes:  # The workers need the budget until they have stopped.
            self.pool.stop()
        if self._budget:
            self.pool.call(self._budget.note_all)

    def _budget_spent(self, job: Job, left: int, total: int) -> BudgetSpent:
        config = job.plan.config
        if job.in_batches:
            job.parts.folder.delete(TICKET)
        else:
            note_exhausted(job.run, config)
        return BudgetSpent(
            f"{job.title} stopped at {config.policy.named_caps}, with {left:,} of {total:,} nodes left. "
            "The answers are kept: raise that cap to go on. With policy.name=cascade, a classifier labels the rest."
        )

    def _open_dispatcher(self, job: Job, nodes: int) -> Dispatcher:
        self.pool.start_engines(job, nodes * job.weight + job.later_work)
        self._open_budget(job)
        served = self.serve(job.plan, job.run)
        if not self._progress or (self._progress.title, self._progress.run) != (job.title, str(job.run)):
            self._close_progress()
            self._progress = RunProgress(job, isinstance(self.pool, EnginePool))
        backlog = Backlog(job.plan.config.run)
        return Dispatcher(backlog, partial(self._step, backlog, served, self._progress))

    def _step(self, backlog: Backlog, served: ServedGraph, progress: RunProgress) -> None:
        self.guard()
        started, was_working = time.monotonic(), bool(self.pool.ready)
        if self.config.price.engine_hour and started - self._billed_at > _SECONDS_BETWEEN_BILLS:
            self._billed_at = started
            progress.engine_cost, to_stop = self._bill(backlog.last_job.run)
            if self._budget and not self.pool.call(self._budget.pay_engines, progress.engine_cost + to_stop):
                raise BudgetSpent
        self.pool.step(backlog, served, self._budget)
        self.working_seconds += (time.monotonic() - started) * was_working
        progress.show(backlog, len(self.pool.ready), self.pool.capacity)

    def _wait_for(self, job: Job) -> bool:
        """Wait for a queued job, and return whether a cap stopped it."""
        dispatcher = self._dispatcher
        assert dispatcher
        backlog, has_ended = dispatcher.backlog, False

        def halt_unless_more_follows() -> None:
            if not (has_ended and dispatcher.awaited) or backlog.is_ending:
                self.halt()

        try:
            with afterwards(halt_unless_more_follows):
                while self._meanwhile:
                    self._meanwhile.pop()()
                dispatcher.wait(job)
                has_ended = True
        except BudgetSpent:
            self._close_budget()
            return True
        if backlog.stop:
            raise backlog.stop
        return backlog.is_out_of_tokens

    def _close_progress(self) -> None:
        progress, self._progress = self._progress, None
        if progress:
            progress.close()

    def _open_budget(self, job: Job) -> None:
        """The rounds of one teacher share a `Budget`, so that it remembers what a trajectory costs."""
        key = (str(job.run), job.policy, job.measures_bias)
        if key != self._budget_key:
            self._close_budget()
            config = job.plan.config
            budget = open_budget(job.run, config.policy, config.price, job.plan.spec.placement.in_driver)
            self._budget = self._budget_cleanup.enter_context(budget)
            self._budget_key = key

    def _close_budget(self) -> None:
        self._budget_cleanup.close()
        self._budget = self._budget_key = None

    def _bill(self, run: Folder) -> tuple[float, float]:
        """Enter the engines' time in the ledger. Return the cost of all their time so far, and of stopping them."""
        seconds, engines = self.pool.read_meter()
        entries = add_engine_time(open_store(run), seconds)
        return engine_cost(entries), engines * _SECONDS_TO_STOP * self.config.price.engine_hour / 3600

    def done_asking(self, run: Folder) -> None:
        """Give the machines back, unless a later run will use them."""
        self._close_progress()
        if self._is_for_one_run and self._pool:
            self._pool.stop()
            self._stop_shards()
        if self._pool and open_store(run).ledger():
            self._bill(run)

    def connect(self) -> None:
        if not self._connected:
            self._cleanup.enter_context(connect(self.config.ray))
            self._cleanup.callback(self._stop_shards)
            self._cleanup.callback(self._close_budget)
            self._connected = True

    def _stop_shards(self) -> None:
        for shards in self._served.all_shards if self._served else ():
            shards.stop()
        self._served = None


@contextmanager
def open_session(config: Config, engine: EngineFactory | None = None, run: Folder | None = None) -> Iterator[Session]:
    """Open a session. Pass `run` if the session serves only that run, so that it can release machines early."""
    with terminate_as_interrupt(), ExitStack() as cleanup:
        yield Session(config, engine, cleanup, run)
