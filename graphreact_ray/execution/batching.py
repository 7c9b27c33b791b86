"""`llm.batch`: the trajectories run in the driver, and their calls go to the Batch API a wave at a time.

A reply is kept under its node and its place among that node's. After a kill the trajectories start again, and take the
kept replies in place of new ones.
"""

import asyncio
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphreact_ray.errors import GraphReActError, RunError
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.purse import OutOfTokens, Payer, Purse, amount_of, spent_so_far
from graphreact_ray.execution.results import NodeResult, commit_results, context_of, follow
from graphreact_ray.execution.served_graph import ServedGraph, ShardPorts
from graphreact_ray.llm.batches import SEND, BatchEndpoint, is_worth_keeping
from graphreact_ray.llm.completion import Completion
from graphreact_ray.llm.openai_engine import OpenAIEngine, most_prompt_tokens
from graphreact_ray.llm.protocol import Reply
from graphreact_ray.reasoning.ports import Node
from graphreact_ray.reasoning.trajectory import Trajectory
from graphreact_ray.runs.store import TICKET, Members
from graphreact_ray.runtime.coroutines import block_on

_JOURNAL = "batches"


def ask_in_batches(job: Job, members: Members, served: ServedGraph, guard: Callable[[], None]) -> bool:
    """Answer for the next `llm.concurrency` nodes. Returns whether a cap stopped it."""
    is_over = threading.Event()

    def check() -> None:
        guard()
        if is_over.is_set():
            raise RunError("The job was interrupted.")

    folder = job.parts.folder
    try:
        is_stopped = block_on(_ask(job, members, served, check))
    except GraphReActError:
        if not is_worth_keeping(folder / _JOURNAL):  # The run is then free to be asked in another way.
            folder.delete(_JOURNAL)
            folder.delete(TICKET)
        raise
    finally:
        is_over.set()
    if is_stopped:
        folder.delete(TICKET)
    return is_stopped


async def _ask(job: Job, members: Members, served: ServedGraph, guard: Callable[[], None]) -> bool:
    config = job.plan.config
    endpoint = BatchEndpoint(config.llm, job.parts.folder / _JOURNAL, guard)
    await endpoint.recover()
    part_of = {node: part for part, nodes in members.items() for node in nodes.tolist()}
    paid = [(node, body) for key, body in endpoint.replies.items() if (node := int(key.split("-")[1])) in part_of]
    nodes = np.union1d([node for node, _ in paid], list(part_of)[: config.llm.concurrency]).astype(np.int64)
    purse = None
    if config.policy.is_capped:
        journalled = sum((amount_of(_cost(body, 0), config.price) for _, body in paid), np.zeros(2))
        purse = Purse(job.run, config.policy.caps, *spent_so_far(job.run), journalled)
    ports = ShardPorts(served, config, job.examples)
    context = await context_of(job, ports, OpenAIEngine(config.llm, endpoint=endpoint))

    async def label(node: Node) -> NodeResult | None:
        payer = Payer(purse, "", config.price) if purse else None
        SEND.set(_Sender(endpoint, f"{job.round}-{node.index}", payer).send)
        try:
            return await follow(Trajectory(node, context), job)
        except OutOfTokens:
            return None
        finally:
            if payer:
                await payer.end()

    results = [result for result in await asyncio.gather(*map(label, await ports.targets(nodes))) if result]
    digests = dict(zip(nodes.tolist(), await ports.digests(nodes), strict=True))
    for part in {part_of[result.node.index] for result in results}:
        commit_results(job, part, [result for result in results if part_of[result.node.index] == part], digests)
    if purse:
        await purse.close_all()
    job.parts.folder.delete(_JOURNAL)
    return len(results) < len(nodes)


@dataclass
class _Sender:
    """For one trajectory."""

    endpoint: BatchEndpoint
    name: str
    payer: Payer | None
    replies: int = 0

    async def send(self, body: dict[str, Any]) -> str:
        key = f"{self.name}-{self.replies}"
        reply = self.endpoint.replies.get(key) or await self._buy(key, body)
        self.replies += 1
        return reply

    async def _buy(self, key: str, body: dict[str, Any]) -> str:
        if not self.payer:
            return await self.endpoint.reply_to(key, body)
        if not self.payer.has_begun:
            await self.payer.begin()
        prompt = most_prompt_tokens(body["messages"][0]["content"].encode(), body)
        held = await self.payer.reserve(prompt + (body.get("max_tokens") or body["max_completion_tokens"]), prompt)
        cost = Reply()
        try:
            reply = await self.endpoint.reply_to(key, body)
            cost = _cost(reply, prompt)
            return reply
        finally:
            await self.payer.settle(held, cost)


def _cost(body: str, prompt_bytes: int) -> Reply:
    with suppress(LookupError, TypeError, AttributeError):  # The engine reports a body that is no completion.
        return Completion.of(json.loads(body), prompt_bytes).cost
    return Reply()
