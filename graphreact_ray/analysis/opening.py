"""Opening what a stored run rests on: its graph, and its student."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from graphreact_ray.config.schema import Config
from graphreact_ray.errors import GraphReActError, InputError
from graphreact_ray.execution.session import open_session
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.versions import find_version
from graphreact_ray.runs.evidence_reader import evidence_of
from graphreact_ray.runs.stored_run import STUDENT, Run
from graphreact_ray.storage import Location
from graphreact_ray.strategies.choice import strategy_of
from graphreact_ray.strategies.student import trained
from graphreact_ray.strategies.student.lessons import Lessons
from graphreact_ray.strategies.student.stage import StudentStage
from graphreact_ray.strategies.student.trained import TrainedStudent

logger = logging.getLogger(__name__)
_IF_MOVED = "If the graph has moved, give --graph."


def graph_of(run: Run, location: Location | None = None) -> Graph | None:
    """The graph that a run labelled, if it is still where it was, or at `location`."""
    try:
        return require_graph(run, location)
    except GraphReActError as error:
        if location:
            raise
        logger.warning("Texts, neighbours and true labels are left out: %s", error)
        return None


def require_graph(run: Run, location: Location | None = None) -> Graph:
    try:
        graph = Graph.open(location or run.manifest.graph)
    except GraphReActError as error:
        raise InputError(f"{error} {_IF_MOVED}") from None
    version = find_version(graph.folder, run.manifest.identity["graph"])
    if version is None:
        raise InputError(f"{graph.folder} is not the graph that {run.folder} labelled. {_IF_MOVED}")
    return version


@contextmanager
def open_student(run: Run, graph: Graph, nodes: np.ndarray) -> Iterator[StudentStage]:
    """A large graph's work goes to Ray, as it did in the run."""
    evidence = evidence_of(run, graph)
    with open_session(Config(run=run.config().run)) as session:
        yield StudentStage(session.compute(graph), run, evidence, nodes)


def student_of(run: Run, location: Location | None = None) -> tuple[TrainedStudent, Lessons]:
    """What a run learned. One that has stored no student gets one fitted now, which takes its graph."""
    run.check_finished("it has no student yet")
    folder = run.current / STUDENT
    if folder.exists(trained.MANIFEST):
        return TrainedStudent.load(folder), Lessons.load(folder)
    graph = require_graph(run, location)
    logger.info("Fitting a student to the answers in %s", run.folder)
    with open_student(run, graph, np.asarray(run.predictions(["node_index"])["node_index"])) as stage:
        return stage.trained(strategy_of(run).fit(stage))
