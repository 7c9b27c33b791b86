"""A run's strategy, and its student."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import pyarrow as pa

from graphreact_ray.cascade import every_node
from graphreact_ray.cascade import loop as cascade
from graphreact_ray.config.schema import APPLY, CASCADE, EVERY_NODE
from graphreact_ray.errors import logger
from graphreact_ray.execution.session import open_session
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.people import People
from graphreact_ray.pipeline import gathering as apply
from graphreact_ray.run.settings import compute_settings
from graphreact_ray.run.store import Store
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Location
from graphreact_ray.student.learning import Learner
from graphreact_ray.student.memory import MEMORY, read_memory
from graphreact_ray.student.saved import Fitted

# Each has `label`. Those that `run` follows also have `ask`, `trajectories` and `fit`.
STRATEGIES: dict[str, ModuleType] = {CASCADE: cascade, EVERY_NODE: every_node, APPLY: apply}


@contextmanager
def open_learner(store: Store, graph: Graph, people: People) -> Iterator[Learner]:
    """For a finished run. A large graph's work goes to Ray, as it did in the run."""
    with open_session(compute_settings(store)) as session:
        yield Learner(session.compute(graph), store, store.selected(), people)


def student_of(run: Run, location: Location | None = None) -> tuple[Fitted, pa.Table]:
    """What a run learned, with its memory. One that has stored no student gets one now, which takes its graph."""
    run.check_finished("it has no student yet")
    store = run.store
    if (folder := store.student()).exists(MEMORY):
        return Fitted.load(folder), read_memory(folder)
    graph = run.graph(location)
    logger.info("Fitting a student to the answers in %s", run.folder)
    with open_learner(store, graph, store.people()) as learner:
        return STRATEGIES[store.manifest.strategy].fit(learner)
