"""Opening what a stored run rests on: its graph, and its student."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from graphreact_ray.config.schema import Config
from graphreact_ray.errors import GraphReActError, InputError
from graphreact_ray.execution.session import open_session
from graphreact_ray.graph.format import Graph
from graphreact_ray.runs.evidence_reader import evidence_of
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Location
from graphreact_ray.strategies.student.stage import StudentStage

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
    if graph.manifest.fingerprint != run.manifest.identity["graph"]:
        raise InputError(f"{graph.folder} is not the graph that {run.folder} labelled. {_IF_MOVED}")
    return graph


@contextmanager
def open_student(run: Run, graph: Graph, nodes: np.ndarray) -> Iterator[StudentStage]:
    """A large graph's work goes to Ray, as it did in the run."""
    evidence = evidence_of(run, graph)
    with open_session(Config(run=run.config().run)) as session:
        yield StudentStage(session.compute(graph), run, evidence, nodes)
