"""Spacing requests evenly, so that no minute holds more than its allowance."""

import asyncio
import time


class RateLimit:
    def __init__(self, per_minute: float | None) -> None:
        self._seconds_each = 60 / per_minute if per_minute else 0.0
        self._free_at = 0.0

    async def take(self, amount: float) -> None:
        now = time.monotonic()
        turn = max(now, self._free_at)
        self._free_at = turn + amount * self._seconds_each
        await asyncio.sleep(turn - now)
