"""`llm.batch`: the trajectories run in the driver, and their calls go to the Batch API a wave at a time.

Each reply is stored in a journal, under its node and its position among that node's replies. After a kill the
trajectories start again, and reuse the stored replies instead of paying for new ones.

Batches wait for hours and compute nothing, which is why they need no workers.
"""

import asyncio
import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphreact_ray.errors import GraphReActError, OutOfTokens, RunError
from graphreact_ray.execution.budget import Budget, BudgetClient, amount_of, most_for, spent_so_far
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.results import NodeResult, commit_results, context_of, follow
from graphreact_ray.execution.served_graph import ServedGraph, ShardPorts
from graphreact_ray.llm.batches import Batches, is_worth_keeping
from graphreact_ray.llm.completion import Completion
from graphreact_ray.llm.endpoint import Call, Endpoint
from graphreact_ray.llm.failures import Failure
from graphreact_ray.llm.openai_engine import OpenAIEngine, kind_of
from graphreact_ray.llm.options import Allowed
from graphreact_ray.llm.protocol import ChooseEach, Reply, Request
from graphreact_ray.reasoning.policies import most_calls
from graphreact_ray.reasoning.ports import Node
from graphreact_ray.run.store import TICKET, Members
from graphreact_ray.runtime.coroutines import block_on
from graphreact_ray.storage import fingerprint

_JOURNAL = "batches"


@dataclass
class _Progress:
    """How far one trajectory or group has got with its requests."""

    name: str
    payer: BudgetClient
    replies: int = 0
    is_admitted: bool = False
    goes_first: bool = False  # whether its request is the run's first of its kind, and so is sent outside a batch
    held: tuple[np.ndarray, np.ndarray] | None = None  # the expected cost of its open request, and the amount reserved


_PROGRESS: ContextVar[_Progress] = ContextVar("progress")


def ask_in_batches(job: Job, members: Members, served: ServedGraph, guard: Callable[[], None]) -> bool:
    """Ask about the next `llm.concurrency` nodes, or as many as fit under the caps.

    Return whether a cap left any out.
    """
    is_over = threading.Event()

    def check() -> None:
        guard()
        if is_over.is_set():
            raise RunError("The job was interrupted.")

    try:
        return block_on(_ask(job, members, served, check))
    finally:
        is_over.set()


async def _ask(job: Job, members: Members, served: ServedGraph, guard: Callable[[], None]) -> bool:
    config, folder = job.plan.config, job.parts.folder
    endpoint = _BatchEndpoint(job, guard)
    vanished = await endpoint.batches.recover()
    part_of = {node: part for part, nodes in members.items() for node in nodes.tolist()}
    replies = endpoint.batches.replies
    paid = [(node, body) for key, body in replies.items() if (node := int(key.split("-")[1])) in part_of]
    wanted = [node for node in job.order if node in part_of] or list(part_of)
    groups = _next_groups(job, np.array(sorted(part_of)), [node for node, _ in paid], wanted)
    nodes = np.sort(np.concatenate(groups))
    journalled = sum(amount_of(cost, config.price) for cost in [vanished, *(_cost(body) for _, body in paid)])
    budget = Budget(job.run, config.policy.caps, *spent_so_far(job.run), np.asarray(journalled))
    endpoint.room = budget.room
    ports = ShardPorts(served, config, job.examples)
    context = await context_of(job, ports, _BatchEngine(job, endpoint))

    async def label(group: list[Node]) -> list[NodeResult]:
        _PROGRESS.set(_Progress(f"{job.round}-{group[0].index}", BudgetClient(budget, "", config.price)))
        found: list[NodeResult] = []
        try:
            await follow(group, context, job, found)
        except GraphReActError as error:
            endpoint.error = endpoint.error or error
            return []  # The whole group starts again, and finds its replies in the journal.
        except OutOfTokens:
            pass
        return found

    results = [result for found in await asyncio.gather(*map(label, await ports.in_groups(groups))) for result in found]
    digests = dict(zip(nodes.tolist(), await ports.digests(nodes), strict=True))
    for part in {part_of[result.node.index] for result in results}:
        commit_results(job, part, [result for result in results if part_of[result.node.index] == part], digests)
    if not (endpoint.error and is_worth_keeping(folder / _JOURNAL)):
        await budget.note_all()
        folder.delete(_JOURNAL)
        if endpoint.error:  # No batch is open, so the next command may ask with other settings.
            folder.delete(TICKET)
    if endpoint.error:
        raise endpoint.error
    return len(results) < len(nodes)


def _next_groups(job: Job, nodes: np.ndarray, paid: list[int], wanted: list[int]) -> list[list[int]]:
    """Return the groups to ask about: those with a reply in the journal, then those of the most wanted nodes.

    A node that is asked about alone is a group of one.
    """
    group_of = {node: group for group in job.split(nodes) for node in group}
    chosen = {group_of[node][0]: group_of[node] for node in paid}
    room = job.plan.config.llm.concurrency or len(nodes)
    for group in {group_of[node][0]: group_of[node] for node in wanted}.values():
        if room > 0:
            chosen.setdefault(group[0], group)
        room -= len(group)
    return list(chosen.values())


class _BatchEndpoint(Endpoint):
    """An endpoint that answers from the journal, or else reserves a request's cost and adds it to the next batch.

    A request that tests what the server allows cannot wait for a batch, so it is sent at once.
    """

    is_in_batches = True

    def __init__(self, job: Job, guard: Callable[[], None]) -> None:
        config = job.plan.config
        super().__init__(config.llm, None, job.run)
        self._price = config.price
        self._calls = 1 if job.groups else most_calls(job.policy, config.policy)
        self.batches = Batches(config.llm, self._client, self.profile, job.parts.folder / _JOURNAL, guard)
        self.room = np.zeros(2)  # what is left under the caps for trajectories that have not begun
        self.error: GraphReActError | None = None  # the error that ended the wave, if any

    async def _attempt(self, call: Call, allowed: Allowed, is_test: bool = True) -> Completion | Failure:
        progress, cost = _PROGRESS.get(), Reply()
        try:
            return await super()._attempt(replace(call, spent=cost), allowed, is_test)
        finally:
            call.spent.add_cost(cost)
            if progress.held:
                await progress.payer.settle(progress.held, cost)
                progress.held = None

    async def _exchange(
        self, call: Call, body: dict[str, Any], most: Reply, is_test: bool
    ) -> tuple[str | Failure, float]:
        progress = _PROGRESS.get()
        key = f"{progress.name}-{progress.replies}"
        reply: str | Failure | None = None if call.is_probe else self.batches.replies.get(key)
        sent_at = 0.0
        if reply is None:
            self._admit(progress, most)
            progress.held = await progress.payer.reserve(most.spent_tokens, most.prompt_tokens)
            if self.error:
                raise self.error
            if is_test or call.is_probe or progress.goes_first:
                reply, sent_at = await super()._exchange(call, body, most, is_test)
                if isinstance(reply, str) and not call.is_probe:
                    self.batches.keep(key, reply)
            else:
                sent_at = time.monotonic()
                reply = await self.batches.send(key, body, most)
        progress.is_admitted = True
        progress.replies += isinstance(reply, str) and not call.is_probe
        return reply, sent_at

    def _admit(self, progress: _Progress, most: Reply) -> None:
        """Let a trajectory begin only if all its calls fit under the caps.

        Waiting for room would take another batch.
        """
        if not progress.is_admitted:
            self.room = self.room - self._calls * most_for(most.spent_tokens, most.prompt_tokens, self._price)
            if (self.room < 0).any():
                raise OutOfTokens


class _BatchEngine(OpenAIEngine):
    """An engine that sends the first request of each kind directly, and the rest in batches.

    That request shows in seconds what the server allows, which a batch might take a day to show.
    """

    def __init__(self, job: Job, endpoint: _BatchEndpoint) -> None:
        super().__init__(job.plan.config.llm, endpoint=endpoint)
        self._reads_groups = job.groups is not None
        self._firsts: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def answer(self, request: Request) -> Reply:
        progress = _PROGRESS.get()
        if not self._reads_groups:
            return await self._answer_in_turn(request, progress)
        # A group's requests come in no fixed order, so the journal identifies each by its prompt.
        of_request = _Progress(f"{progress.name}-{fingerprint(request.prompt.text)}", progress.payer)
        of_request.is_admitted = progress.is_admitted
        token = _PROGRESS.set(of_request)
        try:
            return await self._answer_in_turn(request, of_request)
        finally:
            progress.is_admitted |= of_request.is_admitted and isinstance(request, ChooseEach)
            _PROGRESS.reset(token)

    async def _answer_in_turn(self, request: Request, progress: _Progress) -> Reply:
        async with self._firsts[kind_of(request)]:
            progress.goes_first = kind_of(request) not in self._profile.measured
            if progress.goes_first:
                return await super().answer(request)
        return await super().answer(request)


def _cost(body: str) -> Reply:
    with suppress(LookupError, TypeError, AttributeError):  # The engine reports a body that is no completion.
        return Completion.of(json.loads(body), 0).cost
    return Reply()
