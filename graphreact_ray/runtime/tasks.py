"""Handing work to Ray's tasks and actors, and collecting the results."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from graphreact_ray.config.schema import RunConfig
from graphreact_ray.errors import GraphReActError, RunError
from graphreact_ray.runtime import cluster, ray_internals

Item = TypeVar("Item")
_MOST_TASKS = 4  # Each may hold gigabytes, and all may land on the head.


def get(refs: Any) -> Any:
    """`ray.get` that raises the package's own errors as they were raised."""
    try:
        return ray.get(refs)
    except RayError as error:
        cause: BaseException = error
        while isinstance(cause, RayTaskError):
            cause = cause.cause
        if isinstance(cause, GraphReActError):
            raise cause from None
        raise


def map_on_actors(
    actors: Sequence[Any], submit: Callable[[Any, Item], Any], items: Sequence[Item], limits: RunConfig, what: str
) -> Iterator[Any]:
    """Yield a result for each item. Only actors that have started get work, so one that never starts is harmless."""
    waiting = list(reversed(items))
    starting = {ray_internals.actor_started(actor): actor for actor in actors}
    working: dict[Any, Any] = {}
    last_event = time.monotonic()
    while waiting or working:
        finished, _ = ray.wait([*starting, *working], timeout=1)
        if not finished and working and time.monotonic() - last_event > limits.stall_seconds:
            raise RunError(f"No {what} finished anything for run.stall_seconds={limits.stall_seconds:g}.")
        if not finished and not working and time.monotonic() - last_event > limits.resource_seconds:
            raise RunError(
                f"The cluster found no room for any {what} in run.resource_seconds={limits.resource_seconds:g}."
            )
        for ref in finished:
            last_event = time.monotonic()
            result = get(ref)
            if ref in working:
                yield result
            actor = starting.pop(ref, None) or working.pop(ref)
            if waiting:
                working[submit(actor, waiting.pop())] = actor


def map_tasks(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """Yield each call's result as it comes. Tasks ask for no CPU, since idle engines may hold them all."""
    task = ray.remote(function).options(
        num_cpus=0, label_selector=cluster.lasting_nodes(), scheduling_strategy="SPREAD"
    )
    running: list[Any] = []
    for arguments in calls:
        running.append(task.remote(*arguments))
        if len(running) >= min(max(1, cluster.cpus()), _MOST_TASKS):
            finished, running = ray.wait(running)
            yield get(finished[0])
    yield from map(get, running)
