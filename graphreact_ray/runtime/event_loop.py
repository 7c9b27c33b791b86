"""Waiting for a coroutine from plain code, also where an event loop is running, as in a notebook."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Value = TypeVar("Value")


def block_on(coroutine: Coroutine[Any, Any, Value]) -> Value:
    """The coroutine runs on a thread of its own, since the caller's thread may have a loop that it cannot re-enter."""
    thread = ThreadPoolExecutor(1)
    try:
        return thread.submit(asyncio.run, coroutine).result()
    finally:
        thread.shutdown(wait=False)
