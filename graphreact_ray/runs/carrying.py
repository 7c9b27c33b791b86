"""Carrying a run's answers and people's labels to another graph. Nodes are matched by id, and classes by name.

An answer or a label holds for the text that was seen. That no class fits holds for the classes that there were.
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
from graphreact_ray.graph.texts import DIGEST, digests_of_nodes
from graphreact_ray.graph.versions import find_version
from graphreact_ray.reasoning.trace import KNOWN
from graphreact_ray.runs.answers import Answers
from graphreact_ray.runs.evidence import Evidence
from graphreact_ray.runs.parts import NO_ANSWER, NO_CLASS, class_numbers, probability_matrix
from graphreact_ray.runs.people import People
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Folder
from graphreact_ray.tables.rows import listed

logger = logging.getLogger(__name__)
_TEXTS = "answered_texts.parquet"


def record_texts(run: Run, graph: Graph) -> None:
    """So that answers and people's labels can be carried even when the run's graph has gone."""
    recorded = _recorded(run)
    nodes = np.union1d(run.answers(["node_index"])["node_index"], np.array(list(People.of(run).labels), np.int64))
    nodes = np.setdiff1d(nodes, recorded["node_index"])
    more = pa.table({"node_index": nodes, "digest": digests_of_nodes(graph, nodes)})
    run.folder.write_table(_TEXTS, pa.concat_tables([recorded, more]))


def carried_answers(run: Run, graph: Graph, classes: list[str]) -> tuple[Answers, list[str]]:
    """The answers that hold on `graph`, and warnings. `classes` include the run's, in any order."""
    rows, nodes = _found(run.answers(), run, graph, classes)
    is_same = _has_same_text(run, rows, graph, nodes)
    if is_same is not None and not is_same.all():
        logger.info("Answers left out, since their node's text has changed: %s", f"{(~is_same).sum():,}")
        rows = rows.filter(is_same)
        nodes = nodes[is_same]
    columns = [classes.index(name) for name in run.manifest.classes]
    probabilities = np.zeros((len(nodes), len(classes)), np.float32)
    probabilities[:, columns] = probability_matrix(rows, len(columns))
    return Answers(nodes, probabilities), [_graph_has_gone(run, "answers")] if is_same is None else []


def carried_labels(run: Run, graph: Graph, classes: list[str], other: str | None) -> Evidence:
    """People's labels for the run's selected nodes, as far as they hold on `graph`. `other` is `policy.other`."""
    rows, nodes = _found(_of_people(run), run, graph, classes, other)
    numbers = class_numbers(rows["label"], classes)
    numbers = np.where(numbers == NO_ANSWER, classes.index(other) if other else NO_CLASS, numbers)
    is_same = _has_same_text(run, rows, graph, nodes)
    if is_same is None:
        labels = dict(zip(nodes.tolist(), numbers.tolist(), strict=True))
        return Evidence(labels=labels, warnings=[_graph_has_gone(run, "people's labels")])
    labels = dict(zip(nodes[is_same].tolist(), numbers[is_same].tolist(), strict=True))
    warnings = changed_text_warnings(rows["node_id"].filter(~is_same).to_pylist())
    return Evidence(labels=labels, checked=checked_among(labels, run, graph), warnings=warnings)


def checked_among(labels: dict[int, int], run: Run, graph: Graph) -> list[int]:
    """Those of the nodes, whose labels were carried from a run, that it had asked a person about."""
    rows = _of_people(run).filter(pc.field("node_index").isin(pa.array(People.of(run).checked, pa.int64())))
    return sorted(labels.keys() & set(find_nodes(graph, rows["node_id"].to_pylist()).tolist()))


def changed_text_warnings(ids: list[object]) -> list[str]:
    if not ids:
        return []
    return [
        f"People's labels are left out for nodes whose text has changed ({len(ids):,}): {listed(ids)}. "
        "Where one still holds, give it to `learn` again."
    ]


def earlier_graph(run: Run, later: Graph) -> Graph | None:
    """The graph that a run labelled: among the versions of a later one, or where the run left it."""
    wanted = run.manifest.identity["graph"]
    with suppress(StorageError):
        return find_version(later.folder, wanted) or find_version(Folder(run.manifest.graph), wanted)
    return None


def _of_people(run: Run) -> pa.Table:
    return run.predictions(["node_id", "node_index", "label", "stop_reason"]).filter(pc.field("stop_reason") == KNOWN)


def _found(
    rows: pa.Table, run: Run, graph: Graph, classes: list[str], other: str | None = None
) -> tuple[pa.Table, np.ndarray]:
    """The rows that can hold among these classes, for nodes that the graph has, and those nodes, ascending."""
    if not set(classes) <= {*run.manifest.classes, other}:
        no_fit = [run.manifest.classes[run.other]] if run.other is not None else []
        kept = rows.filter(pc.field("label").is_valid() & ~pc.field("label").isin(pa.array(no_fit, pa.string())))
        if len(kept) < len(rows):
            logger.info("There are new classes, so where %s found that no class fits, that is left out", run.folder)
        rows = kept
    nodes = find_nodes(graph, rows["node_id"].to_pylist())
    order = np.argsort(nodes)[(nodes == NO_NODE).sum() :]
    return rows.take(order), nodes[order]


def _has_same_text(run: Run, rows: pa.Table, graph: Graph, nodes: np.ndarray) -> np.ndarray | None:
    """For each of the run's rows and its node in `graph`. None if that cannot be told."""
    if not len(rows) or graph.manifest.fingerprint == run.manifest.identity["graph"]:
        return np.ones(len(rows), bool)
    recorded = _recorded(run)
    before = recorded["digest"].take(pc.index_in(rows["node_index"], recorded["node_index"]))
    if before.null_count:  # The run is unfinished, or of an earlier release.
        earlier = earlier_graph(run, graph)
        if earlier is None:
            return None
        before = digests_of_nodes(earlier, np.asarray(rows["node_index"]))
    return np.asarray(pc.equal(before, digests_of_nodes(graph, nodes)))


def _recorded(run: Run) -> pa.Table:
    if run.folder.exists(_TEXTS):
        return run.folder.read_table(_TEXTS)
    return pa.schema({"node_index": pa.int64(), "digest": DIGEST}).empty_table()


def _graph_has_gone(run: Run, what: str) -> str:
    return (
        f"The graph that {run.folder} labelled is no longer at {run.manifest.graph}, "
        f"so its {what} are used even where a node's text has changed."
    )
