"""A session holds Ray, the engine pool and the shards, and starts each only when a job needs it."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphreact_ray.config.schema import CASCADE, Config, LLMConfig
from graphreact_ray.embedders.embedder import Embedder
from graphreact_ray.errors import BudgetSpent, InputError, StorageError, afterwards
from graphreact_ray.execution.budget import is_exhausted, note_exhausted, open_purse
from graphreact_ray.execution.defaults import with_defaults
from graphreact_ray.execution.in_driver import DriverPool
from graphreact_ray.execution.job import Backlog, Job
from graphreact_ray.execution.pool import EnginePool
from graphreact_ray.execution.served_graph import ServedGraph, serve, serve_in_driver, serving_key
from graphreact_ray.execution.sizing import Placement, resolve_on_cluster
from graphreact_ray.graph.format import Embed, Graph
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.graph.spread import SpreadReader
from graphreact_ray.llm import backends
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.models import check_access, is_encoder_decoder
from graphreact_ray.run.ledger import add_engine_time, engine_cost
from graphreact_ray.run.migrations import open_store
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.store import TICKET, Members
from graphreact_ray.runtime.connection import connect, terminate_as_interrupt
from graphreact_ray.runtime.console import Progress
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.storage import Folder

_SECONDS_BETWEEN_BILLS = 1
_SECONDS_TO_STOP = 5


@dataclass(frozen=True)
class Compute:
    """In the driver it starts no process. Tasks read the graph's files, which is far faster than through actors."""

    graph: Graph
    workers: Workers = field(default_factory=Workers)

    @property
    def reader(self) -> GraphReader:
        """For nodes from all over the graph."""
        return SpreadReader(self.graph, self.workers)

    def embedder(self) -> Embed:
        """A function that embeds a few queries in this process, to match the graph's texts."""
        manifest = self.graph.manifest
        embedder = Embedder(manifest.embedding, device="cpu")  # A GPU here may be an engine's.

        def embed(texts: list[str]) -> np.ndarray:
            vectors = embedder.embed(texts, "query")
            if vectors.shape[1] != manifest.width:
                raise InputError(
                    f"{self.graph.folder} has vectors of width {manifest.width}, and {manifest.embedder} makes "
                    f"{vectors.shape[1]}. Prepare it with the right embedding.model, "
                    "or without embedding.made_supplied."
                )
            return vectors

        return embed


class Session:
    def __init__(self, config: Config, engine: EngineFactory | None, cleanup: ExitStack, run: Folder | None) -> None:
        self._is_for_one_run = run is not None
        self._config = config
        self._engine = engine or backends.engine_factory(config.llm, run)
        self.has_custom_engine = engine is not None
        self.engine_asks_for_driver = bool(getattr(getattr(engine, "func", engine), "in_driver", False))
        self._cleanup = cleanup
        self._connected = False
        self._served: ServedGraph | None = None
        self._serving_key: object = None
        self.llm: LLMConfig | None = None  # the engines' settings, once a plan has needed them
        self._pool: EnginePool | DriverPool | None = None
        self._purse: Any = None
        self._purse_key: object = None
        self._purse_cleanup = ExitStack()
        self.guard: Callable[[], None] = lambda: None  # called often; it raises to end the job
        self.working_seconds = 0.0  # time spent on jobs while an engine was ready

    def admit(self, plan: Plan, began_with: Config | None = None) -> Plan:
        """The plan with the engines' settings, whose defaults depend on the cluster's hardware.

        `began_with` has those of a teacher that is being resumed, and its policy. They outrank a default.
        """
        if not plan.policy:
            return plan
        config = self._config
        lists_nodes = config.llm.backend == "openai" and not self.has_custom_engine
        nodes = max(graph.manifest.nodes for graph in (plan.graph, plan.corpus or plan.graph))
        has_one_engine = max(config.llm.min_replicas, config.llm.max_replicas or 1) == 1
        may = lists_nodes or (self.engine_asks_for_driver and not plan.checkpoint and not config.llm.gpus)
        in_driver = may and nodes <= config.run.driver_nodes and has_one_engine and not config.ray.dashboard
        if self.llm is None or in_driver != self._is_in_driver:
            self.llm = self._open_pool(plan, began_with, in_driver)
        plan = replace(plan, config=plan.config.replace(llm=self.llm), chats=self._chats(self.llm))
        return with_defaults(replace(plan, lists_nodes=lists_nodes), self.has_custom_engine, began_with)

    def _open_pool(self, plan: Plan, began_with: Config | None, in_driver: bool) -> LLMConfig:
        assert plan.policy
        if self._pool:
            self._pool.stop()
            self._stop_shards()
            self._close_purse()
        llm = backends.resumed(self._config.llm, began_with.llm) if began_with else self._config.llm
        if in_driver:
            llm = backends.resolve(llm, 0, None, plan.only_chooses)
            self._pool = DriverPool(self._engine, llm, self._config.run)
        else:
            self._connect()
            llm = resolve_on_cluster(llm, plan.checkpoint, plan.only_chooses, not self.has_custom_engine)
            if llm.gpus and not self.has_custom_engine:
                check_access(str(llm.model))
            placement = Placement.of(plan.config.replace(llm=llm), plan.policy)
            self._pool = EnginePool(self._engine, llm, self._config.run, placement)
        self._cleanup.callback(self._pool.close)
        return llm

    @property
    def _is_in_driver(self) -> bool:
        return isinstance(self._pool, DriverPool)

    @property
    def pool(self) -> EnginePool | DriverPool:
        assert self._pool is not None, "a plan that asks the LLM must be admitted first"
        return self._pool

    def soon(self, work: Callable[[], object]) -> None:
        """Now, so that no engine's machine waits for it. An engine in the driver first sends its requests."""
        if isinstance(self._pool, DriverPool):
            self._pool.meanwhile = [work]
        else:
            work()

    def compute(self, graph: Graph) -> Compute:
        return Compute(graph, self.workers(graph.manifest.nodes))

    def workers(self, nodes: int) -> Workers:
        on_cluster = nodes > self._config.run.driver_nodes
        if on_cluster:
            self._connect()
        return Workers(on_cluster)

    def serve(self, plan: Plan, run: Folder) -> ServedGraph:
        """The shards for a plan. They replace those of the plan before, unless they are the same."""
        key = serving_key(plan)
        if self._served is None or key != self._serving_key:
            self._stop_shards()
            pool = self.pool
            self._served = serve_in_driver(plan) if isinstance(pool, DriverPool) else serve(plan, run, pool.hosts)
            self._serving_key = key
        return self._served

    def execute(self, job: Job, members: Members) -> None:
        """Give each node an annotation of the job's round."""
        config = job.plan.config
        total = sum(map(len, members.values()))
        is_stopped = not job.in_batches and is_exhausted(job.run, config)
        left_before = None
        while unfinished := job.parts.lacking(members, job.round):  # The stored parts have the last word.
            backlog = Backlog(unfinished, config.run)
            has_stored = backlog.nodes != left_before
            left_before = backlog.nodes
            # The cap cuts a batch by its worst case, so another may fit. A cascade chooses that one's nodes anew.
            may_go_on = job.in_batches and has_stored and config.policy.name != CASCADE
            if is_stopped and not may_go_on:
                raise self._budget_spent(job, backlog.nodes, total)
            if not has_stored:
                raise StorageError(
                    f"{job.title} stored none of its answers in {job.run}, and would buy them again. Check that every "
                    "machine sees the same folder, and that it keeps what is written."
                )
            if job.in_batches:
                from graphreact_ray.execution.batching import (
                    ask_in_batches,  # OpenAI's client takes a second to import.
                )

                self._close_purse()  # Batches count for themselves, and it would not know what they spend.
                is_stopped = ask_in_batches(job, unfinished, self.serve(job.plan, job.run), self.guard)
            else:
                is_stopped = self._drain(job, backlog, total)

    def _budget_spent(self, job: Job, left: int, total: int) -> BudgetSpent:
        config = job.plan.config
        if job.in_batches:
            job.parts.folder.delete(TICKET)
        else:
            note_exhausted(job.run, config)
        return BudgetSpent(
            f"{job.title} stopped at {config.policy.named_caps}, with {left:,} of {total:,} nodes left. "
            "The answers are kept: raise the budget to go on, or use a cascade, which labels every node."
        )

    def _drain(self, job: Job, backlog: Backlog, total: int) -> bool:
        """Returns whether a cap stopped it."""
        self._start_engines(job, backlog.nodes + job.upcoming)
        purse = self._open_purse(job)
        served = self.serve(job.plan, job.run)
        billed_at = 0.0

        def guard() -> None:
            nonlocal billed_at
            self.guard()
            if self._config.price.engine_hour and time.monotonic() - billed_at > _SECONDS_BETWEEN_BILLS:
                billed_at = time.monotonic()
                owed = self._bill(job.run)
                if purse and not self.pool.call(purse.pay_engines, owed):
                    raise BudgetSpent

        def note_spending() -> None:
            if backlog.nodes:  # The job was cut short. Its workers need the purse until they have stopped.
                self.pool.stop()
            if purse:
                self.pool.call(purse.note_all)

        try:
            with afterwards(note_spending), Progress(job.title, total, total - backlog.nodes) as bar:
                self.working_seconds += self.pool.drain(backlog, replace(job, purse=purse), served, guard, bar)
        except BudgetSpent:
            self._close_purse()
            return True
        if backlog.stop:
            raise backlog.stop
        return backlog.is_out_of_tokens

    def _open_purse(self, job: Job) -> Any:
        """The rounds of one teacher share it, with what it has learned of their cost."""
        key = (str(job.run), job.policy, job.measures_bias)
        if key != self._purse_key:
            self._close_purse()
            config = job.plan.config
            purse = open_purse(job.run, config.policy, config.price, self._is_in_driver)
            self._purse = self._purse_cleanup.enter_context(purse)
            self._purse_key = key
        return self._purse

    def _close_purse(self) -> None:
        self._purse_cleanup.close()
        self._purse = self._purse_key = None

    def _bill(self, run: Folder) -> float:
        """Enter the engines' time in the ledger. Returns its whole cost, with that of stopping them."""
        seconds, engines = self.pool.read_meter()
        entries = add_engine_time(open_store(run), seconds)
        return engine_cost(entries) + engines * _SECONDS_TO_STOP * self._config.price.engine_hour / 3600

    def done_asking(self, run: Folder) -> None:
        """Give the machines back, unless a later run will use them."""
        if self._is_for_one_run and self._pool:
            self._pool.stop()
            self._stop_shards()
        if self._pool and open_store(run).ledger():
            self._bill(run)

    def _chats(self, llm: LLMConfig) -> bool:
        if self.has_custom_engine:  # Its model's name need not be one on the hub.
            return llm.model != backends.CPU_TEACHER
        return llm.backend != "transformers" or not is_encoder_decoder(str(llm.model), llm.revision)

    def _start_engines(self, job: Job, nodes: int) -> None:
        pool = self.pool
        if isinstance(pool, EnginePool):
            pool.begin_job(job, nodes)
            if not job.plan.checkpoint:  # Encoding the graph comes before any engine.
                pool.resize(nodes, True)
                if pool.placement.beside_engines:  # Other shards load while the engines do.
                    pool.first_engine(nodes)

    def _connect(self) -> None:
        if not self._connected:
            self._cleanup.enter_context(connect(self._config.ray))
            self._cleanup.callback(self._stop_shards)
            self._cleanup.callback(self._close_purse)
            self._connected = True

    def _stop_shards(self) -> None:
        for shards in self._served.all_shards if self._served else ():
            shards.stop()
        self._served = None


@contextmanager
def open_session(config: Config, engine: EngineFactory | None = None, run: Folder | None = None) -> Iterator[Session]:
    """Give the `run` if it is the session's only one."""
    with terminate_as_interrupt(), ExitStack() as cleanup:
        yield Session(config, engine, cleanup, run)
