"""Carrying a run's answers and people's labels to another graph. Nodes are matched by id, and classes by name.

An answer holds for the text that it saw. That no class fits holds for the classes that there were.
"""

import logging
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.errors import StorageError
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import find_nodes
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.graph.texts import digests_of_nodes
from graphreact_ray.graph.versions import find_version
from graphreact_ray.reasoning.trace import KNOWN
from graphreact_ray.runs.answers import Answers
from graphreact_ray.runs.parts import class_numbers, probability_matrix
from graphreact_ray.runs.stored_run import METRICS, Run
from graphreact_ray.storage import Folder

logger = logging.getLogger(__name__)
_ANSWERED_TEXTS = "answered_texts.parquet"


def record_answered_texts(run: Run, graph: Graph) -> None:
    """So that the answers can be carried even when the run's graph has gone."""
    nodes = run.answers(["node_index"])["node_index"]
    digests = digests_of_nodes(graph, np.asarray(nodes))
    run.folder.write_table(_ANSWERED_TEXTS, pa.table({"node_index": nodes, "digest": digests}))


def carried_answers(run: Run, graph: Graph, classes: list[str]) -> tuple[Answers, list[str]]:
    """The answers that hold on `graph`, and warnings. `classes` include the run's, in any order."""
    rows = _still_true(run.answers(), run, classes)
    nodes = find_nodes(graph, rows["node_id"].to_pylist())
    kept = np.flatnonzero(nodes != NO_NODE)
    warnings = []
    if len(kept) and graph.manifest.fingerprint != run.manifest.identity["graph"]:
        before = _answered_texts(run, np.asarray(rows["node_index"])[kept], graph)
        if before is None:
            warnings.append(
                f"The graph that {run.folder} labelled is no longer at {run.manifest.graph}, "
                "so its answers are used even where a node's text has changed."
            )
        else:
            is_same = np.asarray(pc.equal(before, digests_of_nodes(graph, nodes[kept])).fill_null(False))
            kept = kept[is_same]
            if not is_same.all():
                logger.info("Answers left out, since their node's text has changed: %s", f"{(~is_same).sum():,}")
    kept = kept[np.argsort(nodes[kept])]
    columns = [classes.index(name) for name in run.manifest.classes]
    probabilities = np.zeros((len(kept), len(classes)), np.float32)
    probabilities[:, columns] = probability_matrix(rows, len(columns))[kept]
    return Answers(nodes[kept], probabilities), warnings


def carried_labels(run: Run, graph: Graph, classes: list[str]) -> dict[int, int]:
    """A class number by node number, for the run's selected nodes that a person labelled."""
    rows = run.predictions(["node_id", "label", "stop_reason"]).filter(pc.field("stop_reason") == KNOWN)
    rows = _still_true(rows, run, classes)
    nodes = find_nodes(graph, rows["node_id"].to_pylist())
    numbers = class_numbers(rows["label"], classes)
    return dict(sorted(zip(nodes[nodes != NO_NODE].tolist(), numbers[nodes != NO_NODE].tolist(), strict=True)))


def earlier_graph(run: Run, later: Graph) -> Graph | None:
    """The graph that a run labelled: among the versions of a later one, or where the run left it."""
    wanted = run.manifest.identity["graph"]
    with suppress(StorageError):
        return find_version(later.folder, wanted) or find_version(Folder(run.manifest.graph), wanted)
    return None


def _still_true(rows: pa.Table, run: Run, classes: list[str]) -> pa.Table:
    if run.other is None or set(classes) <= set(run.manifest.classes):
        return rows
    name = run.manifest.classes[run.other]
    logger.info("There are new classes, so what %s called %r is left out", run.folder, name)
    return rows.filter(pc.field("label") != name)


def _answered_texts(run: Run, nodes: np.ndarray, later: Graph) -> pa.Array | None:
    """A run that is unfinished, or of release 0328a70, has recorded none."""
    if run.folder.exists(METRICS) and run.folder.exists(_ANSWERED_TEXTS):
        recorded = run.folder.read_table(_ANSWERED_TEXTS)
        return recorded["digest"].take(pc.index_in(pa.array(nodes), recorded["node_index"]))
    graph = earlier_graph(run, later)
    return digests_of_nodes(graph, nodes) if graph else None
