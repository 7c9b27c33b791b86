"""`policy.token_budget` as a hard cap. A request is sent only once the most that it could cost has been set aside."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphreact_ray.errors import EngineLost, GraphReActError, NeedsTokens
from graphreact_ray.llm.protocol import Engine, Reply, Request, most_tokens
from graphreact_ray.runs.migrations import open_store
from graphreact_ray.runs.store import CALIBRATION, spent_tokens
from graphreact_ray.runtime import tasks
from graphreact_ray.storage import Folder

_FILE = "spent.json"
_NOTED_AHEAD = 0.01  # of the cap, so that the file is written about a hundred times at most
_WAITING_CALLS = 1_000_000


class OutOfTokens(BaseException):
    """The cap leaves no room for a trajectory. It is no `Exception`, so that a policy does not catch it."""


@dataclass
class _Tab:
    """What one task has open."""

    trajectories: int = 0
    reserved: int = 0
    is_closed: bool = False


class Purse:
    """The actor that all workers draw on. Its file is ahead of the spending, so a killed job's requests count too."""

    def __init__(self, run: Folder, cap: int, traced: int) -> None:
        self._run = run
        self._cap = cap
        self._spent = self._noted = max(traced, run.read_json(_FILE)["tokens"] if run.exists(_FILE) else 0)
        self._tabs: dict[str, _Tab] = defaultdict(_Tab)
        self._all = _Tab()
        self._dearest = 0  # the most that a trajectory has needed
        self._overrun = 1.0  # the most that an engine has charged for each token that was expected
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()

    async def begin(self, ticket: str) -> bool:
        """Wait until every trajectory could finish. The first goes alone, to show what one costs."""
        async with self._queue:
            while self._all.trajectories and not (
                self._dearest and self._has_room((self._all.trajectories + 1) * self._dearest)
            ):
                await self._change()
            return self._has_room(self._dearest) and self._add(ticket, 1, 0)

    async def reserve(self, ticket: str, expected: int) -> int:
        """Returns the tokens set aside, or 0 if there are too few."""
        while not self._has_room(tokens := math.ceil(expected * self._overrun)) and self._all.reserved:
            await self._change()
        if not (self._has_room(tokens) and self._add(ticket, 0, tokens)):
            return 0
        if self._spent + self._all.reserved > self._noted:
            self._note(min(self._cap, self._spent + self._all.reserved + int(_NOTED_AHEAD * self._cap)))
        return tokens

    async def settle(self, ticket: str, expected: int, reserved: int, cost: int) -> None:
        self._overrun = max(self._overrun, cost / expected)
        if self._add(ticket, 0, -reserved):
            self._spent += cost

    async def end(self, ticket: str, needed: int) -> None:
        self._dearest = max(self._dearest, needed)
        self._add(ticket, -1, 0)

    async def close(self, ticket: str) -> None:
        """A task has ended. Any request that it left unanswered may have been billed."""
        tab = self._tabs[ticket]
        self._spent += tab.reserved
        self._add(ticket, -tab.trajectories, -tab.reserved)
        tab.is_closed = True

    async def close_all(self) -> None:
        self._all.is_closed = True
        self._note(self._spent + self._all.reserved)

    def _has_room(self, tokens: int) -> bool:
        return self._spent + self._all.reserved + tokens <= self._cap

    def _add(self, ticket: str, trajectories: int, reserved: int) -> bool:
        """A call from a task that has ended comes too late, and changes nothing."""
        tabs = (self._tabs[ticket], self._all)
        if any(tab.is_closed for tab in tabs):
            return False
        for tab in tabs:
            tab.trajectories += trajectories
            tab.reserved += reserved
        self._changed.set()
        return True

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _note(self, tokens: int) -> None:
        self._run.write_json(_FILE, {"tokens": tokens})
        self._noted = tokens


def note_exhausted(run: Folder, cap: int) -> None:
    run.write_json(_FILE, run.read_json(_FILE) | {"exhausted": cap})


def is_exhausted(run: Folder, cap: int) -> bool:
    """Whether a job has stopped at this cap. Another would start an engine only to stop too."""
    return run.exists(_FILE) and bool(cap <= run.read_json(_FILE).get("exhausted", -1))


@contextmanager
def open_purse(run: Folder, cap: int | None) -> Iterator[Any]:
    """The actor, or None where there is no cap."""
    if cap is None:
        yield None
        return
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor = ray.remote(Purse).options(num_cpus=0, max_concurrency=_WAITING_CALLS, scheduling_strategy=here)
    store = open_store(run)
    purse = actor.remote(run, cap, sum(spent_tokens(store.parts(below).costs()) for below in (None, CALIBRATION)))
    try:
        yield purse
    finally:
        tasks.get(purse.close_all.remote())
        ray.kill(purse)


@dataclass
class _PayingEngine:
    engine: Engine
    purse: Any
    ticket: str
    needed: int = 0  # the most that the trajectory has had spent and set aside at once
    _used: Reply = field(default_factory=Reply)

    async def answer(self, request: Request) -> Reply:
        """An engine that needs more than was set aside says so before it spends it, and is asked again."""
        expected = most_tokens(request)
        attempts = Reply()
        while True:
            try:
                reply = await self._attempt(request, expected)
            except NeedsTokens as error:
                attempts.add_cost(error.spent)
                expected = error.needed
            else:
                reply.add_cost(attempts)
                return reply

    async def _attempt(self, request: Request, expected: int) -> Reply:
        reserved = await self.purse.reserve.remote(self.ticket, expected)
        if not reserved:
            raise OutOfTokens
        self.needed = max(self.needed, self._used.spent_tokens + reserved)
        try:
            reply = await self.engine.answer(replace(request, allowance=reserved))
        except GraphReActError as error:
            if not isinstance(error, EngineLost):
                await self._settle(expected, reserved, error.spent or Reply())
            raise
        await self._settle(expected, reserved, reply)
        return reply

    async def _settle(self, expected: int, reserved: int, cost: Reply) -> None:
        self._used.add_cost(cost)
        await self.purse.settle.remote(self.ticket, expected, reserved, cost.spent_tokens)


@asynccontextmanager
async def paying(engine: Engine, purse: Any, ticket: str) -> AsyncIterator[Engine]:
    """The engine for one trajectory."""
    if purse is None:
        yield engine
        return
    if not await purse.begin.remote(ticket):
        raise OutOfTokens
    paid = _PayingEngine(engine, purse, ticket)
    try:
        yield paid
    finally:
        await purse.end.remote(ticket, paid.needed)
