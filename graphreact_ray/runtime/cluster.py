"""Joining or starting Ray, and the few things that every stage asks of it."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import psutil
import ray
from ray._private import ray_constants
from ray.exceptions import RayError, RayTaskError

from graphreact_ray.config.schema import RayConfig, RunConfig
from graphreact_ray.errors import ConfigError, GraphReActError, RunError
from graphreact_ray.runtime.local_ray import private_environment

logger = logging.getLogger(__name__)
Item = TypeVar("Item")
_MOST_TASKS = 4  # Each may hold gigabytes, and all may land on the head.
_PRIVATE_LABEL = "graphreact-private"
_QUIET_LIBRARIES = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}


@contextmanager
def connect(config: RayConfig) -> Iterator[None]:
    """Use the caller's Ray, else the cluster that is named or that runs this job, else a private local Ray."""
    if ray.is_initialized():
        yield
        return
    address = config.address or os.environ.get("RAY_ADDRESS", "local")
    quiet = {name: os.environ.get(name, value) for name, value in _QUIET_LIBRARIES.items()}
    multi_machine = ray_constants.ENABLE_RAY_CLUSTER
    try:
        if address == "local":
            _start_local(config, quiet)
        else:
            try:
                ray.init(address=address, logging_level=logging.WARNING)
            except (ConnectionError, ValueError, RayError) as error:
                raise ConfigError(
                    f"Cannot join Ray at {address}: {error} Check ray.address and RAY_ADDRESS."
                ) from error
        with _terminate_as_interrupt():
            yield
    finally:
        ray.shutdown()
        ray_constants.ENABLE_RAY_CLUSTER = multi_machine


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Make SIGTERM unwind the job as Ctrl-C does, so that finished work is committed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


def _start_local(config: RayConfig, variables: dict[str, str]) -> None:
    variables = {**variables, "HOME": str(Path.home())}  # Actors find the user's models and credentials.
    with private_environment():
        ray_constants.ENABLE_RAY_CLUSTER = False  # Ray read the variable for this when it was imported.
        token = os.environ.get("RAY_AUTH_TOKEN_PATH", "RAY_AUTH_TOKEN")
        context = ray.init(
            address="local",
            _node_ip_address="127.0.0.1",
            include_dashboard=config.dashboard,
            object_store_memory=512 * 2**20,
            logging_level=logging.ERROR,
            labels={_PRIVATE_LABEL: "true"},
            runtime_env={"env_vars": variables},
        )
    if config.dashboard:
        logger.info("The Ray dashboard is at http://%s, and its token is in %s", context.dashboard_url, token)


def is_private() -> bool:
    """Whether this is the package's own local Ray, which no autoscaler can grow."""
    return any(_PRIVATE_LABEL in node.get("Labels", {}) for node in _alive())


def gpus() -> float:
    return float(ray.cluster_resources().get("GPU", 0))


def cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


def largest_node_cpus() -> int:
    return max(int(node["Resources"].get("CPU", 0)) for node in _alive())


def threads_for(processes: int) -> int:
    """A fair share of one machine's cores, for each of several compute processes on the cluster."""
    share = min(largest_node_cpus(), cpus() // processes, psutil.cpu_count(logical=False) or 1)
    return max(1, share)


def lasting_nodes() -> dict[str, str]:
    """A label selector for the head and the machines without GPUs.

    Any actor keeps its machine alive, so actors that last a whole run stay off GPU workers.
    """
    keep = [n["NodeID"] for n in _alive() if "GPU" not in n["Resources"] or "node:__internal_head__" in n["Resources"]]
    return {"ray.io/node-id": f"in({','.join(keep)})"}


def restartable(attempts: int) -> dict[str, Any]:
    """Options for an actor whose calls are safe to repeat."""
    return {"max_restarts": -1, "max_task_retries": attempts}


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
    starting = {actor.__ray_ready__.remote(): actor for actor in actors}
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
            last_event, result = time.monotonic(), get(ref)
            if ref in working:
                yield result
            actor = starting.pop(ref, None) or working.pop(ref)
            if waiting:
                working[submit(actor, waiting.pop())] = actor


def map_tasks(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """Yield each call's result as it comes. Tasks ask for no CPU, since idle engines may hold them all."""
    task = ray.remote(function).options(num_cpus=0, label_selector=lasting_nodes(), scheduling_strategy="SPREAD")
    running: list[Any] = []
    for arguments in calls:
        running.append(task.remote(*arguments))
        if len(running) >= min(max(1, cpus()), _MOST_TASKS):
            finished, running = ray.wait(running)
            yield get(finished[0])
    yield from map(get, running)


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]
