"""Policy `paper` against two baselines, on one vLLM engine, with the same nodes and prompts.

    .venv-vllm/bin/python -m benchmarks.throughput GRAPH [key=value ...]

bare      vLLM alone replays each trajectory's requests, already tokenised, at the same concurrency.
staged    Ray Data, one `map_batches` stage for each step. Such a pipeline gives each stage its own engine,
          so the prefix cache is emptied between stages. Retrieval and engine start-up cost it nothing.
shared    The same stages over one cache, for a user who keeps a single engine alive between them.

Each arm starts with an empty cache on a warm engine. The arms take turns, three times.
"""

import asyncio
import logging
import pickle
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
import ray.data

from graphreact_ray import Config, Graph, load_config
from graphreact_ray.commands.run import run_in_session
from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.execution.engine_actor import EngineClient
from graphreact_ray.execution.served_graph import ShardPorts
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.llm.protocol import Generate, Reply, Request
from graphreact_ray.llm.tokens import Continuation, NextToken, Tokens
from graphreact_ray.llm.vllm_engine import VLLMEngine
from graphreact_ray.pipeline.planning import plan_run
from graphreact_ray.reasoning.policies import POLICIES
from graphreact_ray.reasoning.prompts import Prompts, built_in_templates
from graphreact_ray.reasoning.trajectory import Trajectory, TrajectoryContext
from graphreact_ray.storage import Folder

DEFAULTS = ("llm.backend=vllm", "policy.name=paper", "select.limit=128", "calibration.nodes=0", "llm.max_replicas=1")
REPEATS = 3


@dataclass
class Command:
    """Asks the engine to call one of its own methods."""

    method: str
    arguments: tuple = ()


class MeasuredEngine(VLLMEngine):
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
    token, _ = ray.get(engine.start.remote())

    async def send() -> list[Any]:
        return await asyncio.gather(*map(EngineClient(engine, token).answer, requests))

    return asyncio.run(send())


async def requests_by_node(session: Session, graph: Graph, config: Config, replies: dict) -> list[list[Request]]:
    """Follow the policy again on the recorded replies, to learn which trajectory made which request."""
    plan = plan_run(graph, config)
    ports = ShardPorts(session.serve(plan, graph.folder), config)
    classes = tuple(graph.manifest.classes)
    prompts = Prompts(built_in_templates(), config, classes)
    made = []

    class Recording:
        async def answer(self, request: Request) -> Reply:
            made[-1].append(request)
            return replies[request]

    for node in await ports.targets(plan.nodes):
        made.append([])
        context = TrajectoryContext(ports, ports, Recording(), prompts, config.policy, classes, np.zeros(1))
        await POLICIES[config.policy.name](Trajectory(node, context))
    return made


def staged(engine: Any, trajectories: list[list[Request]], batch: int, share_cache: bool) -> float:
    def stage(rows: dict[str, np.ndarray], step: int) -> dict[str, np.ndarray]:
        if not share_cache:
            ask(engine, Command("empty_cache"))
        plans = [pickle.loads(plan) for plan in rows["requests"]]  # Written by this process, a few lines below.
        ask(engine, *(plan[step] for plan in plans if step < len(plan)))
        return rows

    rows = [{"requests": pickle.dumps(requests)} for requests in trajectories]
    data = ray.data.from_items(rows, override_num_blocks=1)
    data.map_batches(lambda rows: (ask(engine), rows)[1], batch_size=batch).materialize()  # Start Ray Data.
    started = time.perf_counter()
    for step in range(max(map(len, trajectories))):
        data = data.map_batches(stage, batch_size=batch, fn_kwargs={"step": step}).materialize()
    return time.perf_counter() - started


def measured_run(session: Session, graph: Graph, config: Config, folder: Folder) -> tuple[Any, tuple]:
    """The engine, and the seconds and token counts of a run on it that begins with an empty cache."""
    warm_up = load_config(config, "policy.name=direct", "select.limit=2", "select.seed=99")
    run_in_session(session, plan_run(graph, warm_up), folder / "warm-up")
    session.serve(session.admit(plan_run(graph, config)), folder)
    replica = session.pool.ready[0]
    replica.ask(Command("empty_cache"))  # Not through `ask`, which would displace the worker.
    replica.ask(Command("take_counts"))
    run = run_in_session(session, plan_run(graph, config), folder / "run")
    return replica._engine, (run.metrics["seconds"], *replica.ask(Command("take_counts")))


def one_round(session: Session, graph: Graph, config: Config, folder: Folder) -> dict[str, tuple]:
    """Each arm's seconds and token counts."""
    engine, own = measured_run(session, graph, config, folder)
    results = {"graphreact": own}
    (replies,) = ask(engine, Command("recorded"))
    trajectories = asyncio.run(requests_by_node(session, graph, config, replies))
    arms = {
        "bare": lambda: ask(engine, Command("replay", (trajectories,)))[0],
        "staged": lambda: staged(engine, trajectories, session.pool.capacity, share_cache=False),
        "shared": lambda: staged(engine, trajectories, session.pool.capacity, share_cache=True),
    }
    for name, arm in arms.items():
        ask(engine, Command("empty_cache"))
        results[name] = (arm(), *ask(engine, Command("take_counts")))
    print({name: round(result[0], 1) for name, result in results.items()}, file=sys.stderr, flush=True)
    return results


def main(location: str, *settings: str) -> None:
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    graph = Graph.open(location)
    config = load_config(*DEFAULTS, *settings)
    rounds = []
    for _ in range(REPEATS):
        with open_session(config, MeasuredEngine) as session, tempfile.TemporaryDirectory() as scratch:
            rounds.append(one_round(session, graph, config, Folder(scratch)))
    print("| arm | seconds | graphreact's speed over it | computed prompt tokens | from the cache | generated |")
    for name in rounds[0]:
        seconds = ", ".join(f"{results[name][0]:.0f}" for results in rounds)
        speeds = ", ".join(f"{results[name][0] / results['graphreact'][0]:.2f}" for results in rounds)
        prompt, cached, generated = np.mean([results[name][1] for results in rounds], axis=0)
        print(f"| {name} | {seconds} | {speeds} | {prompt - cached:,.0f} | {cached / prompt:.0%} | {generated:,.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
