"""An earlier run's audit, on a graph that has changed a little.

An audit is the start of a random order. Its unchanged nodes keep their order, and the new nodes are shuffled in among
them. That is again a random order of all, in which only the new nodes wait for a label.
"""

import numpy as np
from scipy.special import bdtrc

from graphreact_ray.audit.answers import WAITING, audit_number
from graphreact_ray.audit.sample import Audit
from graphreact_ray.errors import logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.run.stored_run import Run

_STREAM = 4  # of random numbers
_MOST_NEW = 1.0  # nodes for each that is kept. With more, a fresh audit costs little more.
_COMPARED = 5000  # other nodes, which show how much of the graph has changed
_BY_CHANCE = 0.05


def kept_audit(run: Run, old: Graph, graph: Graph, space: LabelSpace, nodes: np.ndarray) -> Draw | None:
    """`nodes` are the selected ones of `graph`. An auditor who had other classes to choose from does not count."""
    store = run.store
    people = store.people()
    draw = people.audit
    if not draw or set(space.classes) != set(run.space.classes):
        return None
    audit, selected = Audit.stored(store, people), store.selected()
    places = _same_nodes(audit.nodes, old, graph)
    is_kept = np.isin(places, nodes)
    rng = np.random.default_rng([draw.seed, _STREAM, int(graph.manifest.fingerprint, 16)])
    others = rng.permutation(np.setdiff1d(selected, audit.asked.nodes))[:_COMPARED]
    gone = np.isin(_same_nodes(others, old, graph), nodes, invert=True).sum() / max(1, len(others))
    if _are_singled_out(~is_kept[~audit.is_waiting], ~audit.asked.is_right, gone):
        logger.info("The audit is not kept: the errors that it found have been changed, so the rest would flatter.")
        return None
    outside = _same_nodes(np.array(draw.outside, np.int64), old, graph)
    order = rng.permutation(np.setdiff1d(nodes, outside))[: round((1 + _MOST_NEW) * is_kept.sum())]
    slots = np.flatnonzero(np.isin(_same_nodes(order, graph, old), selected))[: is_kept.sum()]
    if not 0 < len(slots) == is_kept.sum():
        return None
    order = order[: slots[-1] + 1]
    waiting = [*np.delete(order, slots).tolist(), *places[is_kept & (audit.truth == WAITING)].tolist()]
    order[slots] = places[is_kept]
    moved = _same_nodes(np.array(list(draw.given), np.int64), old, graph).tolist()
    given = dict(zip(moved, map(space.code, map(run.space.label_of, draw.given.values())), strict=True))
    given.pop(NO_NODE, None)
    changes = {"nodes": order.tolist(), "waiting": waiting, "outside": outside[outside != NO_NODE].tolist()}
    return draw.model_copy(update=changes | {"given": given, "earlier": audit_number(people, draw) - 1})


def _same_nodes(nodes: np.ndarray, graph: Graph, other: Graph) -> np.ndarray:
    """For each node, the one of the other graph that has its id and text, or `NO_NODE`."""
    reader = GraphReader(graph)
    found = other.find(reader.ids(nodes).tolist())
    there = np.flatnonzero(found != NO_NODE)
    found[there[reader.digests(nodes[there]) != GraphReader(other).digests(found[there])]] = NO_NODE
    return found


def _are_singled_out(is_gone: np.ndarray, is_error: np.ndarray, others_gone: float) -> bool:
    """Whether its errors changed more than its other nodes, and its nodes more than those that it did not draw."""
    gone, hits = int(is_gone.sum()), int((is_gone & is_error).sum())
    if hits < 2:
        return False
    return bool(max(bdtrc(hits - 1, gone, is_error.mean()), bdtrc(gone - 1, len(is_gone), others_gone)) < _BY_CHANCE)
