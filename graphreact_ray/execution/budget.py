"""Counting what is spent, with `policy.token_budget` and `policy.max_cost` as hard caps.

A request is sent only once the most that it could cost has been reserved, and the run's `spent.json` covers it. So
spending is still counted when a killed job or a full disk loses the answers. An amount is an array of two numbers:
tokens and money.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphreact_ray.config.schema import CACHE_WRITE_RATE, Config, PolicyConfig, PriceConfig
from graphreact_ray.errors import EngineLost, GraphReActError, NeedsTokens, OutOfTokens, RunError, StorageError
from graphreact_ray.llm.protocol import FRAME_TOKENS, Engine, Reply, Request, most_tokens
from graphreact_ray.run.ledger import engine_cost, spent_on_tokens
from graphreact_ray.run.migrations import open_store
from graphreact_ray.run.store import SPENT
from graphreact_ray.runtime.cluster import this_machine
from graphreact_ray.storage import Folder, fingerprint

# `spent.json` overstates the total by a share of what is spent or reserved, so that it need not be written for every
# request.
_AHEAD_OF_SPENT = 0.01
_AHEAD_OF_OPEN = 0.15
_MOST_OPEN = 0.15  # At most this share of a cap is reserved at once, since after a kill all of it counts as spent.
_ROUNDING = 1e-9
_WAITING_CALLS = 1_000_000
_NOTHING = np.zeros(2)


def amount_of(reply: Reply, price: PriceConfig) -> np.ndarray:
    money = price.of(reply.prompt_tokens, reply.cached_tokens, reply.generated_tokens, reply.cache_write_tokens)
    return np.array([reply.spent_tokens, money])


def most_for(tokens: int, prompt: int, price: PriceConfig) -> np.ndarray:
    """Return the most that `tokens` tokens could cost, if `prompt` of them are known to be prompt tokens."""
    read = max(CACHE_WRITE_RATE * price.prompt, price.cached or 0)
    return np.array([tokens, (prompt * read + (tokens - prompt) * max(read, price.generated)) / 1e6])


@dataclass
class _Reservations:
    """The trajectories that one task has under way, and the amount reserved for its requests."""

    trajectories: int = 0
    reserved: np.ndarray = field(default_factory=_NOTHING.copy)
    is_closed: bool = False


class Budget:
    """The run's spending and reservations, which all workers share. A `ticket` identifies the calling task."""

    def __init__(
        self,
        run: Folder,
        caps: tuple[float, float],
        spent: np.ndarray,
        for_engines: float,
        journalled: np.ndarray | None = None,
    ) -> None:
        """`journalled` is given only for the Batch API, and is what an earlier job's batches cost.

        The journal records every batch, so `spent.json` need not be written ahead of the requests.
        """
        self._run = run
        self._caps = np.array(caps, float)
        self._for_engines = for_engines
        self._spent = self._noted = spent
        self._most_open = _MOST_OPEN * self._caps
        if journalled is not None:
            self._spent = spent + journalled
            self._noted = self._most_open = np.full(2, np.inf)
        self._by_task: dict[str, _Reservations] = defaultdict(_Reservations)
        self._all = _Reservations()
        self._most_needed = _NOTHING  # the most that a trajectory has needed
        self._highest_share = _NOTHING  # the most that a request has cost, as a share of what was expected
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()

    @property
    def room(self) -> np.ndarray:
        return np.asarray(self._caps - self._spent - self._all.reserved - (0, self._for_engines))

    async def begin(self, ticket: str) -> bool:
        """Wait until there is room for this trajectory and all those under way to finish. Return whether it may begin.

        The first trajectory runs alone, to show what one costs.
        """
        async with self._queue:
            while self._all.trajectories and not (
                self._most_needed.any() and self._has_room((self._all.trajectories + 1) * self._most_needed)
            ):
                await self._wait_for_change()
            return self._has_room(self._most_needed) and self._add(ticket, 1, _NOTHING)

    async def reserve(self, ticket: str, expected: np.ndarray) -> np.ndarray | None:
        """Reserve the cost of a request. Return the amount reserved, or None if too little is left under the caps."""
        while True:
            amount = self._with_overrun(expected)
            may_open = self._has_room(amount) and (self._all.reserved + amount <= self._most_open).all()
            if may_open or not self._all.reserved[0]:
                break
            await self._wait_for_change()
        if not self._has_room(amount):
            return None
        self._note_ahead(self._all.reserved + amount)
        return amount if self._add(ticket, 0, amount) else None

    async def settle(self, ticket: str, expected: np.ndarray, reserved: np.ndarray, cost: np.ndarray) -> None:
        self._highest_share = np.maximum(self._highest_share, cost / np.where(expected > 0, expected, np.inf))
        if self._add(ticket, 0, -reserved):
            self._spent = self._spent + cost
            with suppress(StorageError):  # The answer must not be lost over this. The next request reports the error.
                self._note_ahead(self._all.reserved)

    async def end(self, ticket: str, needed: np.ndarray) -> None:
        self._most_needed = np.maximum(self._most_needed, needed)
        self._add(ticket, -1, _NOTHING)

    async def pay_engines(self, money: float) -> bool:
        """Reserve `money` for all the engines' time in the run. Return whether the run is still within its cap."""
        self._for_engines = money
        return bool(self._spent[1] + money <= self._caps[1])

    async def close(self, ticket: str) -> None:
        """Close the account of a task that has ended.

        Its unanswered requests count as spent, since they may be billed.
        """
        reservations = self._by_task[ticket]
        self._spent = self._spent + self._unseen_cost(reservations.reserved)
        self._add(ticket, -reservations.trajectories, -reservations.reserved)
        reservations.is_closed = True

    async def note_all(self) -> None:
        self._note(self._spent + self._unseen_cost(self._all.reserved))

    def _with_overrun(self, expected: np.ndarray) -> np.ndarray:
        overrun = max(1.0, *self._highest_share)
        return np.array([np.ceil(expected[0] * overrun), expected[1] * overrun])

    def _unseen_cost(self, reserved: np.ndarray) -> np.ndarray:
        """Return what to count for reserved requests whose bill may never be seen.

        Under a cap this is the worst case. Without one, a fair guess will do.
        """
        if np.isfinite(self._caps).any() or not self._highest_share.any():
            return reserved
        return np.asarray(reserved * np.minimum(1, self._highest_share))

    def _note_ahead(self, reserved: np.ndarray) -> None:
        unseen = self._unseen_cost(reserved)
        if (self._spent + unseen > self._noted + _ROUNDING).any():
            ahead = np.maximum(_AHEAD_OF_SPENT * self._spent, _AHEAD_OF_OPEN * unseen)
            self._note(np.maximum(self._spent, np.minimum(self._caps, self._spent + unseen + ahead)))

    def _has_room(self, amount: np.ndarray) -> bool:
        return bool((amount <= self.room).all())

    def _add(self, ticket: str, trajectories: int, reserved: np.ndarray) -> bool:
        """Add to a task's reservations. Return False, and change nothing, if the task has already ended."""
        if self._by_task[ticket].is_closed:
            return False
        for reservations in (self._by_task[ticket], self._all):
            reservations.trajectories += trajectories
            reservations.reserved = reservations.reserved + reserved
        self._changed.set()
        return True

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _note(self, amount: np.ndarray) -> None:
        self._run.write_json(SPENT, {"tokens": int(amount[0]), "cost": float(amount[1])})
        self._noted = amount


def spent_so_far(run: Folder) -> tuple[np.ndarray, float]:
    """Return what the run has spent on requests, as tokens and money, and the money that it has spent on engines."""
    store = open_store(run)
    return spent_on_tokens(store), engine_cost(store.ledger())


def fits_under_caps(requests: Sequence[Request], run: Folder, config: Config) -> bool:
    """Whether what is left under the caps covers the most that all the requests could cost."""
    on_requests, on_engines = spent_so_far(run)
    most = sum(most_for(*_worst_case(request), config.price) for request in requests)
    return bool((on_requests + most + (0, on_engines) <= config.policy.caps).all())


def _worst_case(request: Request) -> tuple[int, int]:
    """Return the most tokens that a request could take, and how many of those are its prompt's."""
    return most_tokens(request), FRAME_TOKENS + len(request.prompt.text.encode())


def note_exhausted(run: Folder, config: Config) -> None:
    run.write_json(SPENT, run.read_json(SPENT) | {"exhausted": _settings_key(config)})


def is_exhausted(run: Folder, config: Config) -> bool:
    """Whether a job has hit the cap under these same settings. Another would start an engine only to stop too."""
    return run.exists(SPENT) and run.read_json(SPENT).get("exhausted") == _settings_key(config)


def _settings_key(config: Config) -> str:
    policy = config.policy
    return fingerprint(policy.token_budget, policy.max_cost, policy.followed, config.llm.model, dict(config.price))


@contextmanager
def open_budget(run: Folder, policy: PolicyConfig, price: PriceConfig, in_driver: bool = False) -> Iterator[Any]:
    """Yield a `Budget`, as an actor or as an object in the driver, or None if there is no cap and no token price."""
    if not (policy.is_capped or price.is_for_tokens):
        yield None
        return
    if in_driver:
        yield Budget(run, policy.caps, *spent_so_far(run))
        return
    here = NodeAffinitySchedulingStrategy(this_machine(), soft=False)
    actor = ray.remote(Budget).options(num_cpus=0, max_concurrency=_WAITING_CALLS, scheduling_strategy=here)
    budget = actor.remote(run, policy.caps, *spent_so_far(run))
    try:
        yield budget
    finally:
        ray.kill(budget)


@dataclass
class BudgetClient:
    """One trajectory's handle on the `Budget`, which is either an actor or an object in this process."""

    budget: Any
    ticket: str
    price: PriceConfig
    has_begun: bool = False
    needed: np.ndarray = field(default_factory=_NOTHING.copy)  # the peak of its spending plus its reservation
    used: np.ndarray = field(default_factory=_NOTHING.copy)

    async def begin(self) -> None:
        self.has_begun = await self._call("begin")
        if not self.has_begun:
            raise OutOfTokens

    async def reserve(self, tokens: int, prompt: int) -> tuple[np.ndarray, np.ndarray]:
        """Reserve the cost of a request. Return the expected amount and the amount reserved, or raise `OutOfTokens`."""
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
        method = getattr(self.budget, name)
        try:
            return await getattr(method, "remote", method)(self.ticket, *arguments)
        except RayTaskError as error:
            raise error.cause from None
        except RayError:  # This is no fault of the node's, so it must not become a failed row.
            raise RunError("The actor that counts the spending has gone. The same command resumes.") from None


@dataclass
class _PayingEngine:
    engine: Engine
    payer: BudgetClient

    async def answer(self, request: Request) -> Reply:
        """Answer within the budget. An engine that needs more than was reserved raises first, and is asked again."""
        expected = _worst_case(request)
        attempts = Reply()
        while True:
            try:
                reply = await self._attempt(request, expected)
            except NeedsTokens as error:
                attempts.add_cost(error.spent)
                expected = error.needed, error.to_read
            except GraphReActError as error:
                attempts.add_cost(error.spent or Reply())
                error.spent = attempts
                raise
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
async def paying(
    engine: Engine, budget: Any, ticket: str, price: PriceConfig, must_finish: bool = True
) -> AsyncIterator[Engine]:
    """Yield an engine that charges one trajectory's or group's requests to the budget.

    With `must_finish`, the trajectory begins only when all its calls would fit.
    """
    if budget is None:
        yield engine
        return
    payer = BudgetClient(budget, ticket, price)
    if must_finish:
        await payer.begin()
    try:
        yield _PayingEngine(engine, payer)
    finally:
        await payer.end()
