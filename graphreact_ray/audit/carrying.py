"""Carrying an earlier run's audit over to a graph that has changed a little.

An audit is the start of a random order of the nodes. The unchanged nodes keep their order, and the new nodes are
shuffled in among them. The result is a random order of all nodes, in which only the new ones still need a label.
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

_STREAM = 4  # This number keeps the module's random stream apart from others with the same seed.
_MOST_NEW_PER_KEPT = 1.0  # With more new nodes than this for each kept one, a fresh audit costs little more.
_COMPARED = 5000  # This many unaudited nodes are sampled to estimate how much of the graph has changed.
_SIGNIFICANCE = 0.05


def kept_audit(run: Run, old: Graph, graph: Graph, space: LabelSpace, nodes: np.ndarray) -> Draw | None:
    """Return the run's audit as a draw on the new `graph`, whose selected nodes are `nodes`, or None if it is lost.

    It is lost if the auditor had other classes to choose from, if too many nodes are new, or if the errors that it
    found were singled out for editing.
    """
    store = run.store
    people = store.people()
    draw = people.audit
    if not draw or set(space.classes) != set(run.space.classes):
        return None
    audit, selected = Audit.stored(store, people), store.selected()
    new_indices = _same_nodes(audit.nodes, old, graph)
    is_kept = np.isin(new_indices, nodes)
    rng = np.random.default_rng([draw.seed, _STREAM, int(graph.manifest.fingerprint, 16)])
    others = rng.permutation(np.setdiff1d(selected, audit.asked.nodes))[:_COMPARED]
    changed_share = np.isin(_same_nodes(others, old, graph), nodes, invert=True).sum() / max(1, len(others))
    if _are_singled_out(~is_kept[~audit.is_waiting], ~audit.asked.is_right, changed_share):
        logger.info(
            "The audit is not kept: the nodes that it found wrong have been edited, so it would now overstate the "
            "accuracy. Draw a new one with `graphreact review RUN --audit --out audit.html`."
        )
        return None
    outside = _same_nodes(np.array(draw.outside, np.int64), old, graph)
    order = rng.permutation(np.setdiff1d(nodes, outside))[: round((1 + _MOST_NEW_PER_KEPT) * is_kept.sum())]
    slots = np.flatnonzero(np.isin(_same_nodes(order, graph, old), selected))[: is_kept.sum()]
    if not 0 < len(slots) == is_kept.sum():
        return None
    order = order[: slots[-1] + 1]
    waiting = [*np.delete(order, slots).tolist(), *new_indices[is_kept & (audit.truth == WAITING)].tolist()]
    order[slots] = new_indices[is_kept]
    moved = _same_nodes(np.array(list(draw.given), np.int64), old, graph).tolist()
    given = dict(zip(moved, map(space.code, map(run.space.label_of, draw.given.values())), strict=True))
    given.pop(NO_NODE, None)
    changes = {"nodes": order.tolist(), "waiting": waiting, "outside": outside[outside != NO_NODE].tolist()}
    return draw.model_copy(update=changes | {"given": given, "earlier": audit_number(people, draw) - 1})


def _same_nodes(nodes: np.ndarray, graph: Graph, other: Graph) -> np.ndarray:
    """Return, for each node of `graph`, the node of `other` with the same id and text, or `NO_NODE`."""
    reader = GraphReader(graph)
    found = other.find(reader.ids(nodes).tolist())
    matched = np.flatnonzero(found != NO_NODE)
    found[matched[reader.digests(nodes[matched]) != GraphReader(other).digests(found[matched])]] = NO_NODE
    return found


def _are_singled_out(is_changed: np.ndarray, is_error: np.ndarray, base_rate: float) -> bool:
    """Return whether the errors that the audit found seem to have been edited on purpose.

    Both must be beyond chance: its errors changed more often than its other nodes, and its nodes changed more often
    than the unaudited ones, which changed at `base_rate`.
    """
    changed, errors = int(is_changed.sum()), int((is_changed & is_error).sum())
    if errors < 2:
        return False
    return bool(
        max(bdtrc(errors - 1, changed, is_error.mean()), bdtrc(changed - 1, len(is_changed), base_rate)) < _SIGNIFICANCE
    )
