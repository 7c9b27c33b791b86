"""Handing work to Ray's tasks and actors, and collecting the results."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import ray
from ray import cloudpickle
from ray.exceptions import RayActorError, RayError, RayTaskError

from graphreact_ray.config.schema import RunConfig
from graphreact_ray.errors import GraphReActError, RunError
from graphreact_ray.runtime import cluster, ray_internals

Item = TypeVar("Item")
_TASKS_A_MACHINE = 4  # Each may hold gigabytes.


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


def send_with_its_module(code: Callable[..., Any]) -> None:
    """Workers may not be able to import the module of a user's policy or student."""
    if code.__module__ in sys.modules and not code.__module__.startswith("graphreact_ray."):
        cloudpickle.register_pickle_by_value(sys.modules[code.__module__])


def map_on_actors(
    actors: Sequence[Any], submit: Callable[[Any, Item], Any], items: Sequence[Item], limits: RunConfig, what: str
) -> Iterator[Any]:
    """Yield a result for each item. The actors should restart, and not repeat their calls.

    Only actors that have started get work, and one that dies gives its item back. So none waits for a machine.
    """
    waiting = list(reversed(range(len(items))))
    losses: Counter[int] = Counter()
    starting = {ray_internals.actor_started(actor): actor for actor in actors}
    idle: list[Any] = []
    working: dict[Any, tuple[Any, int]] = {}
    last_event = time.monotonic()
    while waiting or working:
        while waiting and idle:
            actor = idle.pop()
            number = waiting.pop()
            working[submit(actor, items[number])] = actor, number
        finished, _ = ray.wait([*starting, *working], timeout=1)
        if not finished:
            waited = time.monotonic() - last_event
            if working and waited > limits.stall_seconds:
                raise RunError(f"No {what} finished anything for run.stall_seconds={limits.stall_seconds:g}.")
            if not working and waited > limits.resource_seconds:
                raise RunError(f"There was no room for any {what} in run.resource_seconds={limits.resource_seconds:g}.")
            continue
        last_event = time.monotonic()
        (ref,) = finished
        if ref in starting:
            get(ref)
            idle.append(starting.pop(ref))
            continue
        actor, number = working.pop(ref)
        try:
            yield get(ref)
            idle.append(actor)
        except RayActorError as error:
            losses[number] += 1
            if losses[number] > limits.max_attempts:
                raise RunError(f"Each {what} that took one part died. Check the machines' free memory.") from error
            waiting.append(number)
            starting[ray_internals.actor_started(actor)] = actor


def map_tasks(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]], **options: Any) -> Iterator[Any]:
    """Yield each call's result as it comes. Tasks ask for no CPU, since idle engines may hold them all."""
    task = ray.remote(num_cpus=0, scheduling_strategy="SPREAD", **options)(function)
    running: list[Any] = []
    for arguments in calls:
        machines = cluster.lasting_machines()
        running.append(task.options(label_selector={"ray.io/node-id": f"in({','.join(machines)})"}).remote(*arguments))
        if len(running) >= min(max(1, cluster.cpus()), _TASKS_A_MACHINE * len(machines)):
            finished, running = ray.wait(running)
            yield get(finished[0])
    yield from map(get, running)


def call_on(machine: str, function: Callable[..., Any], *arguments: Any) -> Any:
    task = ray.remote(function).options(num_cpus=0, label_selector={"ray.io/node-id": machine})
    return get(task.remote(*arguments))
