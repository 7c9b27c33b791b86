"""How fast requests go to an endpoint: within the user's limits, and within what its errors show."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_SLEEP_SECONDS = 1
_SLOW_GROWTH = 0.25  # of the requests that may be open, for each answer


class RateLimit:
    def __init__(self, per_minute: float | None) -> None:
        self._seconds_each = 60 / per_minute if per_minute else 0.0
        self._free_at = 0.0

    async def take(self, amount: float) -> None:
        now = time.monotonic()
        turn = max(now, self._free_at)
        self._free_at = turn + amount * self._seconds_each
        await asyncio.sleep(turn - now)


class Pace:
    """One back-off for all requests. It halves the number that may be open, and each answer raises that again.

    As in TCP, the number grows fast up to half of what first failed, and slowly from there.
    """

    def __init__(self, most_open: int) -> None:
        self._most_open = most_open
        self._allowed_open = self._safely_open = float(most_open)
        self._open = 0
        self._wanting = 0  # requests that are open, or that wait for their turn
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()
        self._paused_until = 0.0
        self._first_back_off = self._last_back_off = 0.0
        self.back_offs = 0  # since the last answer
        self.is_stopped = False

    @property
    def is_idle(self) -> bool:
        return not self._wanting

    @property
    def seconds_failing(self) -> float:
        """From the first back-off since the last answer to the latest one."""
        return self._last_back_off - self._first_back_off if self.back_offs else 0.0

    @asynccontextmanager
    async def turn(self, is_urgent: bool = False) -> AsyncIterator[None]:
        """Requests take turns in the order in which they came. An urgent one waits only for the pause."""

        def may_go() -> bool:
            has_room = is_urgent or self._open + 1 <= self._allowed_open
            return self.is_stopped or (has_room and time.monotonic() >= self._paused_until)

        self._wanting += 1
        has_begun = False
        try:
            async with nullcontext() if is_urgent else self._queue:
                await self.until(may_go)
                self._open += 1
                has_begun = True
            yield
        finally:
            self._open -= has_begun
            self._wanting -= 1
            self._changed.set()

    async def until(self, condition: Callable[[], bool]) -> None:
        """The condition is tested whenever a request or a pause ends."""
        while not condition():
            self._changed.clear()
            pause = self._paused_until - time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(pause if pause > 0 else _LONGEST_SLEEP_SECONDS):
                    await self._changed.wait()

    def stop(self) -> None:
        """Nothing will be sent any more, so nothing need wait."""
        self.is_stopped = True
        self._changed.set()

    def note_answer(self) -> None:
        growth = 1 if self._allowed_open < self._safely_open else _SLOW_GROWTH
        self._allowed_open = min(self._most_open, self._allowed_open + growth)
        self.back_offs = 0
        self._changed.set()

    def back_off(self, sent_at: float, stated_wait: float, longest_pause: float) -> None:
        """Requests that were sent before the last back-off fail for the same cause, and so do not add another."""
        now = time.monotonic()
        pause = 0.0
        if sent_at >= self._last_back_off:
            self._last_back_off = now
            self._allowed_open = max(1, self._allowed_open / 2)
            if not self.back_offs:
                self._first_back_off = now
                self._safely_open = self._allowed_open
            pause = min(longest_pause, _FIRST_PAUSE_SECONDS * 2 ** min(self.back_offs, 16))
            self.back_offs += 1
        self._paused_until = max(self._paused_until, now + max(pause, stated_wait))
