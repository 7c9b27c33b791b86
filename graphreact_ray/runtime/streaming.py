"""What Ray Data does for us: it keeps a pool of embedding actors, and reads a user's own Dataset."""

import itertools
import logging
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphreact_ray.config.schema import RunConfig
from graphreact_ray.errors import GraphReActError, RunError
from graphreact_ray.runtime import cluster, ray_internals, tasks


def map_on_actors(
    make: Callable[[], Callable[[int], Any]], count: int, actors: int, gpus: float, limits: RunConfig
) -> Iterator[Any]:
    """The result for each number below `count`, in order. Each actor makes its own function.

    Work starts on the first actor that is placed.
    """

    class Embedding:
        def __init__(self) -> None:
            self._function = make()

        def __call__(self, batch: pa.Table) -> pa.Table:
            return _sealed(self._function, _number(batch))

    if gpus:
        tasks.wait_for_gpus(gpus, limits.resource_seconds, "embedding actor")
    where = {"num_gpus": gpus} if gpus else _in_turn(cluster.task_slots())
    pool = ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1)
    mapped = _mapped(
        _numbers(count), Embedding, compute=pool, num_cpus=0, max_task_retries=limits.max_attempts, **where
    )
    return _results(mapped, limits.stall_seconds + limits.resource_seconds)  # A lost machine may have to come back.


def map_blocks(dataset: Any, function: Callable[[pa.Table], Any]) -> Iterator[Any]:
    """The result for each block of a user's Dataset, in its own order."""
    return _results(_mapped(dataset, lambda block: _sealed(function, block), batch_size=None))


def _in_turn(slots: dict[str, int]) -> dict[str, Any]:
    """Each machine gets its share by its slots. Ray would spread work that asks for no CPU unevenly."""
    turns = sorted((slot / count, machine) for machine, count in slots.items() for slot in range(count))
    seats = itertools.cycle([NodeAffinitySchedulingStrategy(machine, soft=True) for _, machine in turns])
    return {"ray_remote_args_fn": lambda: {"scheduling_strategy": next(seats)}}


def _numbers(count: int) -> Any:
    return ray.data.from_arrow([pa.table({"number": [number]}) for number in range(count)])


def _number(batch: pa.Table) -> int:
    return int(batch["number"][0].as_py())


def _sealed(function: Callable[[Any], Any], argument: Any) -> pa.Table:
    """Results and the package's own errors travel as rows. Ray Data would log an error with its traceback."""
    try:
        result = function(argument)
    except GraphReActError as error:
        result = error
    return pa.table({"result": [cloudpickle.dumps(result)]})


def _mapped(dataset: Any, stage: Any, batch_size: int | None = 1, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # Ray Data has no other way yet to limit its retries.
        mapped = dataset.map_batches(stage, batch_size=batch_size, batch_format="pyarrow", **options)
    mapped.context.execution_options.preserve_order = True
    mapped.context.enable_progress_bars = mapped.context.print_on_execution_start = False
    return mapped


def _results(mapped: Any, patience: float | None = None) -> Iterator[Any]:
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        rows = iter(mapped.iter_rows())
        while row := _next_row(rows, mapped, patience):
            result = cloudpickle.loads(row["result"])
            if isinstance(result, GraphReActError):
                raise result
            yield result
    finally:
        ray_internals.stop_dataset(mapped)
        logger.setLevel(level)


def _next_row(rows: Iterator[Any], mapped: Any, patience: float | None) -> Any:
    started = time.monotonic()
    timer = threading.Timer(patience or threading.TIMEOUT_MAX, ray_internals.stop_dataset, [mapped])
    timer.start()
    try:
        with tasks.explained():
            return next(rows, None)
    finally:
        timer.cancel()
        if patience and time.monotonic() - started >= patience:
            raise RunError(
                f"No embedding actor finished anything in {patience:g} s, which is run.stall_seconds and "
                "run.resource_seconds together. The same command resumes."
            )
