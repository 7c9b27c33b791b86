"""Speed on one vLLM engine, beside vLLM alone and beside Ray Data pipelines. Run these with .venv-vllm/bin/python."""

import asyncio
import logging
import pickle
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ray
import ray.data

from benchmarks.shared import internals
from benchmarks.shared.figures import print_row
from benchmarks.shared.graphs import GROUP_SIZE, ids_of_groups, scratch_folder
from graphreact_ray import Config, Graph, load_config
from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.execution.engine_actor import EngineClient
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.llm.protocol import Generate, Reply, Request
from graphreact_ray.llm.tokens import Continuation, NextToken, Tokens
from graphreact_ray.llm.vllm_engine import VLLMEngine
from graphreact_ray.reasoning.policies import POLICIES
from graphreact_ray.reasoning.prompts import Prompts, built_in_templates
from graphreact_ray.reasoning.trajectory import Trajectory, TrajectoryContext

DEFAULTS = ("llm.backend=vllm", "policy.name=paper", "select.limit=128", "calibration.nodes=0", "llm.max_replicas=1")
REPEATS = 3
# Each arm of `group_speed` takes the nodes of so many groups, with these settings. Eight groups are under way at once,
# so a steady pace takes several times that.
GROUP_ARMS = {
    "groups": (24, {"policy.name": "direct", "policy.group": GROUP_SIZE}),
    "glimpse": (8, {"policy.name": "glimpse", "select.limit": 128}),
    "paper": (8, {"policy.name": "paper", "select.limit": 32}),
    "groups and second looks": (8, {"policy.name": "graphreact", "policy.group": GROUP_SIZE}),
}


@dataclass
class Command:
    """Asks the engine to call one of its own methods."""

    method: str
    arguments: tuple = ()


class MeasuredEngine(VLLMEngine):
    """An engine that records its replies, and counts prompt tokens, cached ones and generated ones."""

    def __init__(self, config: LLMConfig) -> None:
        super().__init__(config)
        self.concurrency = config.concurrency
        self.replies: dict[Request, Reply] = {}
        self.counts = np.zeros(3, dtype=int)

    async def answer(self, request: Request | Command) -> Any:
        if isinstance(request, Command):
            return await getattr(self, request.method)(*request.arguments)
        reply = self.replies[request] = await super().answer(request)
        return reply

    async def request(self, tokens: Tokens, **sampling: Any) -> Any:
        output = await super().request(tokens, **sampling)
        self.counts += (len(tokens), output.num_cached_tokens, len(output.outputs[0].token_ids))
        return output

    async def empty_cache(self) -> None:
        assert await self.llm.reset_prefix_cache()

    async def take_counts(self) -> np.ndarray:
        counts = self.counts
        self.counts = np.zeros(3, dtype=int)
        return counts

    async def recorded(self) -> dict[Request, Reply]:
        return self.replies

    async def replay(self, trajectories: list[list[Request]]) -> float:
        """Send each trajectory's requests straight to vLLM, already tokenised, and return the seconds."""
        slots = asyncio.Semaphore(self.concurrency)

        def waves(request: Request) -> list[list[tuple[Tokens, Any]]]:
            if isinstance(request, Generate):
                return [[(self.encode(request.prompt, request.max_tokens), request)]]
            tree = self._tree(request.prompt.reply_start, request.choices)
            tokens = self.encode(request.prompt, tree.depth)
            asks = [(tokens.then(fork.path), list(fork.branches)) for fork in tree.forks]
            return [asks[:1], asks[1:]]

        async def send(tokens: Tokens, task: Any) -> Continuation | NextToken:
            return await (self.generate if isinstance(task, Generate) else self.next_token)(tokens, task)

        async def follow(plan: list[list[tuple[Tokens, Any]]]) -> None:
            async with slots:
                for wave in plan:
                    await asyncio.gather(*(send(*ask) for ask in wave))

        plans = [[wave for request in requests for wave in waves(request)] for requests in trajectories]
        started = time.perf_counter()
        await asyncio.gather(*map(follow, plans))
        return time.perf_counter() - started


def ask(engine: Any, *requests: Request | Command) -> list[Any]:
    """Send requests to the engine's actor. That displaces the run's worker as the engine's client."""
    token, _ = ray.get(engine.start.remote())

    async def send() -> list[Any]:
        return await asyncio.gather(*map(EngineClient(engine, token).answer, requests))

    return asyncio.run(send())


async def requests_by_node(session: Session, graph: Graph, config: Config, replies: dict) -> list[list[Request]]:
    """Follow the policy again on the recorded replies, to learn which trajectory made which request."""
    ports, targets = await internals.ports_and_targets(session, graph, config)
    classes = tuple(graph.manifest.classes)
    prompts = Prompts(built_in_templates(), config, classes)
    made = []

    class Recording:
        async def answer(self, request: Request) -> Reply:
            made[-1].append(request)
            return replies[request]

    for node in targets:
        made.append([])
        context = TrajectoryContext(ports, ports, Recording(), prompts, config.policy, classes, np.zeros(1))
        await POLICIES[config.policy.name](Trajectory(node, context))
    return made


def ray_data_seconds(engine: Any, trajectories: list[list[Request]], batch: int, share_cache: bool) -> float:
    """Send the requests through Ray Data, with one stage for each step of a trajectory."""

    def stage(rows: dict[str, np.ndarray], step: int) -> dict[str, np.ndarray]:
        if not share_cache:
            ask(engine, Command("empty_cache"))
        plans = [pickle.loads(plan) for plan in rows["requests"]]  # They are pickled a few lines below.
        ask(engine, *(plan[step] for plan in plans if step < len(plan)))
        return rows

    rows = [{"requests": pickle.dumps(requests)} for requests in trajectories]
    data = ray.data.from_items(rows, override_num_blocks=1)
    data.map_batches(lambda rows: (ask(engine), rows)[1], batch_size=batch).materialize()  # Start Ray Data.
    started = time.perf_counter()
    for step in range(max(map(len, trajectories))):
        data = data.map_batches(stage, batch_size=batch, fn_kwargs={"step": step}).materialize()
    return time.perf_counter() - started


def measured_run(session: Session, graph: Graph, config: Config, folder: Path) -> tuple[Any, tuple]:
    """Return the engine, and the seconds and token counts of a run on it that begins with an empty cache."""
    warm_up = load_config(config, "policy.name=direct", "select.limit=2", "select.seed=99")
    internals.run_on(session, graph, warm_up, folder / "warm-up")
    replica = internals.ready_replica(session, graph, config, folder)
    replica.ask(Command("empty_cache"))  # The function `ask` would displace the worker.
    replica.ask(Command("take_counts"))
    run = internals.run_on(session, graph, config, folder / "run")
    return replica._engine, (run.metrics["seconds"], *replica.ask(Command("take_counts")))


def one_round(session: Session, graph: Graph, config: Config, folder: Path) -> dict[str, tuple]:
    """Return each arm's seconds and token counts."""
    engine, own = measured_run(session, graph, config, folder)
    results = {"graphreact": own}
    (replies,) = ask(engine, Command("recorded"))
    trajectories = asyncio.run(requests_by_node(session, graph, config, replies))
    arms = {
        "bare": lambda: ask(engine, Command("replay", (trajectories,)))[0],
        "staged": lambda: ray_data_seconds(engine, trajectories, session.pool.capacity, share_cache=False),
        "shared": lambda: ray_data_seconds(engine, trajectories, session.pool.capacity, share_cache=True),
    }
    for name, arm in arms.items():
        ask(engine, Command("empty_cache"))
        results[name] = (arm(), *ask(engine, Command("take_counts")))
    print({name: round(result[0], 1) for name, result in results.items()}, file=sys.stderr, flush=True)
    return results


def throughput(graph: Graph, *settings: str) -> None:
    """Time policy `paper` against baselines on one vLLM engine, with the same nodes and prompts.

    bare      vLLM alone replays each trajectory's requests, already tokenised, at the same concurrency.
    staged    Ray Data has one `map_batches` stage for each step. Such a pipeline gives each stage its own engine,
              so the prefix cache is emptied between stages. Retrieval and engine start-up cost it nothing.
    shared    The same stages share one cache, as for a user who keeps a single engine alive between them.

    Each arm starts with an empty cache on a warm engine. The arms take turns, three times. SETTINGS are key=value.
    """
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    config = load_config(*DEFAULTS, *settings)
    rounds = []
    for _ in range(REPEATS):
        with open_session(config, MeasuredEngine) as session, scratch_folder() as folder:
            rounds.append(one_round(session, graph, config, folder))
    print("| arm | seconds | graphreact's speed over it | computed prompt tokens | from the cache | generated |")
    for name in rounds[0]:
        seconds = ", ".join(f"{results[name][0]:.0f}" for results in rounds)
        speeds = ", ".join(f"{results[name][0] / results['graphreact'][0]:.2f}" for results in rounds)
        prompt, cached, generated = np.mean([results[name][1] for results in rounds], axis=0)
        print_row(name, seconds, speeds, f"{prompt - cached:,.0f}", f"{cached / prompt:.0%}", f"{generated:,.0f}")


def group_speed(graph: Graph, *settings: str) -> None:
    """Measure nodes a second on vLLM in groups, beside `glimpse` and `paper` as Ray Data pipelines over one cache.

    Each arm starts with an empty cache on a warm engine. SETTINGS are presets or key=value.
    """
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    print("| arm | nodes | nodes a second | computed tokens a node | generated |")
    for name, (groups, own) in GROUP_ARMS.items():
        ids = ids_of_groups(graph, groups)
        config = load_config({"llm.backend": "vllm", "calibration.nodes": 0, "select.ids": ids}, own, *settings)
        with open_session(config, MeasuredEngine) as session, scratch_folder() as folder:
            engine, (seconds, *counts) = measured_run(session, graph, config, folder)
            if name in ("glimpse", "paper"):
                requests = asyncio.run(requests_by_node(session, graph, config, *ask(engine, Command("recorded"))))
                ask(engine, Command("empty_cache"))
                seconds = ray_data_seconds(engine, requests, session.pool.capacity, share_cache=True)
                (counts,) = ask(engine, Command("take_counts"))
        nodes = config.select.limit or len(ids)
        prompt, cached, generated = (count / nodes for count in counts)
        print_row(name, nodes, f"{nodes / seconds:.2f}", f"{prompt - cached:.0f}", f"{generated:.0f}")
