"""`policy.token_budget` and `policy.max_cost` as hard caps.

A request is sent only once the most that it could cost has been set aside. An amount is an array: tokens, and money.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphreact_ray.config.schema import Config, PolicyConfig, PriceConfig
from graphreact_ray.errors import EngineLost, GraphReActError, NeedsTokens
from graphreact_ray.llm.protocol import FRAME_TOKENS, Engine, Reply, Request, most_tokens
from graphreact_ray.runs.ledger import engine_cost, spent_on_tokens
from graphreact_ray.runs.migrations import open_store
from graphreact_ray.runtime import tasks
from graphreact_ray.runtime.cluster import this_machine
from graphreact_ray.storage import Folder, fingerprint

_FILE = "spent.json"
_NOTED_AHEAD = 0.01  # of the cap, so that the file is written about a hundred times at most
_WAITING_CALLS = 1_000_000
_NOTHING = np.zeros(2)


class OutOfTokens(BaseException):
    """A cap leaves no room for a trajectory. It is no `Exception`, so that a policy does not catch it."""


def amount_of(reply: Reply, price: PriceConfig) -> np.ndarray:
    return np.array([reply.spent_tokens, price.of(reply.prompt_tokens, reply.cached_tokens, reply.generated_tokens)])


def most_for(tokens: int, prompt: int, price: PriceConfig) -> np.ndarray:
    """For so many tokens, of which some are known to be a prompt's."""
    read = max(price.prompt, price.cached or 0)
    return np.array([tokens, (prompt * read + (tokens - prompt) * max(read, price.generated)) / 1e6])


@dataclass
class _Tab:
    """What one task has open."""

    trajectories: int = 0
    reserved: np.ndarray = field(default_factory=_NOTHING.copy)
    is_closed: bool = False


class Purse:
    """All workers draw on it. Its file is ahead of the spending, so a killed job's requests count too."""

    def __init__(
        self,
        run: Folder,
        caps: tuple[float, float],
        traced: np.ndarray,
        for_engines: float,
        journalled: np.ndarray | None = None,
    ) -> None:
        """`journalled` is for batches: what those of an earlier job cost. Each is on record, so no note is needed."""
        noted = run.read_json(_FILE) if run.exists(_FILE) else {}
        self._run = run
        self._caps = np.array(caps, float)
        self._for_engines = for_engines
        self._spent = self._noted = np.maximum(traced, [noted.get("tokens", 0), noted.get("cost", 0)])
        if journalled is not None:
            self._spent, self._noted = self._spent + journalled, np.full(2, np.inf)
        self._tabs: dict[str, _Tab] = defaultdict(_Tab)
        self._all = _Tab()
        self._dearest = _NOTHING  # the most that a trajectory has needed
        self._overrun = 1.0  # the most that an engine has charged for each token that was expected
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()

    async def begin(self, ticket: str) -> bool:
        """Wait until every trajectory could finish. The first goes alone, to show what one costs."""
        async with self._queue:
            while self._all.trajectories and not (
                self._dearest.any() and self._has_room((self._all.trajectories + 1) * self._dearest)
            ):
                await self._change()
            return self._has_room(self._dearest) and self._add(ticket, 1, _NOTHING)

    async def reserve(self, ticket: str, expected: np.ndarray) -> np.ndarray | None:
        """Returns what is set aside, or None if too little is left."""
        while not self._has_room(amount := self._with_overrun(expected)) and self._all.reserved[0]:
            await self._change()
        if not (self._has_room(amount) and self._add(ticket, 0, amount)):
            return None
        held = self._spent + self._all.reserved
        if (held > self._noted)[np.isfinite(self._caps)].any():
            self._note(np.minimum(self._caps, held + _NOTED_AHEAD * np.nan_to_num(self._caps, posinf=0)))
        return amount

    async def settle(self, ticket: str, expected: np.ndarray, reserved: np.ndarray, cost: np.ndarray) -> None:
        self._overrun = max(self._overrun, *(cost[expected > 0] / expected[expected > 0]))
        if self._add(ticket, 0, -reserved):
            self._spent = self._spent + cost

    async def end(self, ticket: str, needed: np.ndarray) -> None:
        self._dearest = np.maximum(self._dearest, needed)
        self._add(ticket, -1, _NOTHING)

    async def pay_engines(self, money: float) -> bool:
        """Set aside so much for all the engines' time in the run. Returns whether the cap bears it."""
        self._for_engines = money
        return bool(self._spent[1] + money <= self._caps[1])

    async def close(self, ticket: str) -> None:
        """A task has ended. Any request that it left unanswered may have been billed."""
        tab = self._tabs[ticket]
        self._spent = self._spent + tab.reserved
        self._add(ticket, -tab.trajectories, -tab.reserved)
        tab.is_closed = True

    async def close_all(self) -> None:
        self._all.is_closed = True
        self._note(self._spent + self._all.reserved)

    def _with_overrun(self, expected: np.ndarray) -> np.ndarray:
        return np.array([np.ceil(expected[0] * self._overrun), expected[1] * self._overrun])

    def _has_room(self, amount: np.ndarray) -> bool:
        return bool((self._spent + self._all.reserved + amount + (0, self._for_engines) <= self._caps).all())

    def _add(self, ticket: str, trajectories: int, reserved: np.ndarray) -> bool:
        """A call from a task that has ended comes too late, and changes nothing."""
        tabs = (self._tabs[ticket], self._all)
        if any(tab.is_closed for tab in tabs):
            return False
        for tab in tabs:
            tab.trajectories += trajectories
            tab.reserved = tab.reserved + reserved
        self._changed.set()
        return True

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _note(self, amount: np.ndarray) -> None:
        self._run.write_json(_FILE, {"tokens": int(amount[0]), "cost": float(amount[1])})
        self._noted = amount


def spent_so_far(run: Folder) -> tuple[np.ndarray, float]:
    """On the requests in its traces, and on engines."""
    store = open_store(run)
    return spent_on_tokens(store), engine_cost(store.ledger())


def note_exhausted(run: Folder, config: Config) -> None:
    run.write_json(_FILE, run.read_json(_FILE) | {"exhausted": _terms(config)})


def is_exhausted(run: Folder, config: Config) -> bool:
    """Whether a job has stopped on these terms. Another would start an engine only to stop too."""
    return run.exists(_FILE) and run.read_json(_FILE).get("exhausted") == _terms(config)


def _terms(config: Config) -> str:
    policy = config.policy
    return fingerprint(policy.token_budget, policy.max_cost, policy.followed, config.llm.model, dict(config.price))


@contextmanager
def open_purse(run: Folder, policy: PolicyConfig) -> Iterator[Any]:
    """The actor, or None where there is no cap."""
    if not policy.is_capped:
        yield None
        return
    here = NodeAffinitySchedulingStrategy(this_machine(), soft=False)
    actor = ray.remote(Purse).options(num_cpus=0, max_concurrency=_WAITING_CALLS, scheduling_strategy=here)
    purse = actor.remote(run, policy.caps, *spent_so_far(run))
    try:
        yield purse
    finally:
        tasks.get(purse.close_all.remote())
        ray.kill(purse)


@dataclass
class Payer:
    """One trajectory's dealings with the purse, which is an actor or an object in this process."""

    purse: Any
    ticket: str
    price: PriceConfig
    has_begun: bool = False
    needed: np.ndarray = field(default_factory=_NOTHING.copy)  # the most that it has had spent and set aside at once
    used: np.ndarray = field(default_factory=_NOTHING.copy)

    async def begin(self) -> None:
        self.has_begun = await self._call("begin")
        if not self.has_begun:
            raise OutOfTokens

    async def reserve(self, tokens: int, prompt: int) -> tuple[np.ndarray, np.ndarray]:
        """What is expected, and what has been set aside for it."""
        expected = most_for(tokens, prompt, self.price)
        reserved = await self._call("reserve", expected)
        if reserved is None:
            raise OutOfTokens
        self.needed = np.maximum(self.needed, self.used + reserved)
        return expected, reserved

    async def settle(self, held: tuple[np.ndarray, np.ndarray], cost: Reply) -> None:
        amount = amount_of(cost, self.price)
        self.used = self.used + amount
        await self._call("settle", *held, amount)

    async def end(self) -> None:
        if self.has_begun:
            await self._call("end", self.needed)

    async def _call(self, name: str, *arguments: Any) -> Any:
        method = getattr(self.purse, name)
        return await getattr(method, "remote", method)(self.ticket, *arguments)


@dataclass
class _PayingEngine:
    engine: Engine
    payer: Payer

    async def answer(self, request: Request) -> Reply:
        """An engine that needs more than was set aside says so before it spends it, and is asked again."""
        expected = most_tokens(request), FRAME_TOKENS + len(request.prompt.text.encode())
        attempts = Reply()
        while True:
            try:
                reply = await self._attempt(request, expected)
            except NeedsTokens as error:
                attempts.add_cost(error.spent)
                expected = error.needed, error.to_read
            else:
                reply.add_cost(attempts)
                return reply

    async def _attempt(self, request: Request, expected: tuple[int, int]) -> Reply:
        held = await self.payer.reserve(*expected)
        try:
            reply = await self.engine.answer(replace(request, allowance=int(held[1][0])))
        except GraphReActError as error:
            if not isinstance(error, EngineLost):
                await self.payer.settle(held, error.spent or Reply())
            raise
        await self.payer.settle(held, reply)
        return reply


@asynccontextmanager
async def paying(engine: Engine, purse: Any, ticket: str, price: PriceConfig) -> AsyncIterator[Engine]:
    """The engine for one trajectory."""
    if purse is None:
        yield engine
        return
    payer = Payer(purse, ticket, price)
    await payer.begin()
    try:
        yield _PayingEngine(engine, payer)
    finally:
        await payer.end()
