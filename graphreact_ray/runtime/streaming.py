"""Work on Ray Data, kept quiet and on the machines that are meant for it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import ray
from ray import cloudpickle

from graphreact_ray.errors import GraphReActError
from graphreact_ray.runtime import cluster, tasks


def map_numbers(function: Callable[[int], Any], count: int, machine: str | None = None) -> Iterator[Any]:
    """The result for each number below `count`, in order, from tasks on one machine or on all that last."""
    where = [machine] if machine else cluster.lasting_machines()
    options = {"num_cpus": 0, "scheduling_strategy": "SPREAD", "label_selector": cluster.one_of(where)}
    pool = ray.data.TaskPoolStrategy(size=sum(cluster.task_slots()[each] for each in where))
    return _results(_numbers(count), _Sealed(lambda batch: function(batch["id"][0].as_py())).__call__, pool, options)


def map_on_actors(make: Callable[[], Callable[[int], Any]], count: int, actors: int, gpus: float) -> Iterator[Any]:
    """Like `map_numbers`, where each actor makes its own function. Work starts on the first actor that is placed."""

    class Embedding(_Sealed):
        def __init__(self) -> None:
            function = make()
            super().__init__(lambda batch: function(batch["id"][0].as_py()))

    options: dict[str, Any] = {"num_cpus": 0, "num_gpus": gpus, "scheduling_strategy": "SPREAD"}
    options |= {} if gpus else {"label_selector": cluster.one_of(cluster.lasting_machines())}
    pool = ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1)
    return _results(_numbers(count), Embedding, pool, options)


def map_blocks(dataset: Any, function: Callable[[pa.Table], Any]) -> Iterator[Any]:
    """The result for each block of a user's Dataset, in its own order."""
    return _results(dataset, _Sealed(function).__call__, None, {})


class _Sealed:
    """Results and the package's own errors travel as rows. Ray Data would log an error with its traceback."""

    def __init__(self, function: Callable[[pa.Table], Any]) -> None:
        self._function = function

    def __call__(self, batch: pa.Table) -> pa.Table:
        try:
            result = self._function(batch)
        except GraphReActError as error:
            result = error
        return pa.table({"result": [cloudpickle.dumps(result)]})


def _numbers(count: int) -> Any:
    return ray.data.from_arrow([pa.table({"id": [number]}) for number in range(count)])


def _results(dataset: Any, stage: Any, pool: Any, options: dict[str, Any]) -> Iterator[Any]:
    with _quiet(), tasks.explained():
        mapped = dataset.map_batches(stage, batch_size=None, batch_format="pyarrow", compute=pool, **options)
        context = mapped.context
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        for row in mapped.iter_rows():
            result = cloudpickle.loads(row["result"])
            if isinstance(result, GraphReActError):
                raise result
            yield result


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
