"""Keeping Python's garbage collector from scanning objects that stay alive."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@contextmanager
def collector_paused() -> Iterator[None]:
    """For importing torch and transformers. A fifth of that time is spent scanning objects that all stay alive."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def collect_rarely() -> None:
    """For a process that holds thousands of trajectories or requests. They form few cycles."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
