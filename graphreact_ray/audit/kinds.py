"""The two things that commands ask of an audit: the next nodes to label, and the promise that it gives."""

import numpy as np

from graphreact_ray.audit.answers import WAITING
from graphreact_ray.audit.drawing import draw_for_seed, extend_draw, unlabelled_nodes
from graphreact_ray.audit.precision import PrecisionPromise
from graphreact_ray.audit.promise import Promise, Terms
from graphreact_ray.audit.recall import RecallPromise
from graphreact_ray.audit.statistics.precision import USUAL_AUDIT
from graphreact_ray.audit.tags import TagPromise
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.draw import Draw
from graphreact_ray.run.store import Store
from graphreact_ray.run.stored_run import Run

KINDS: list[type[Promise]] = [RecallPromise, TagPromise, PrecisionPromise]  # The first that fits is taken.


def promise_of(run: Run, terms: Terms) -> Promise | None:
    """Return the promise that the terms ask for, or None if they ask for none."""
    if not (kind := _kind_for(run, terms)):
        return None
    run.check_finished("nothing can be promised about it")
    return kind.of(run, terms)


def next_to_audit(
    run: Run, graph: Graph, terms: Terms, count: int | None, seed: int | None
) -> tuple[Draw, np.ndarray] | None:
    """Extend and store the draw, and return it with the nodes to label next, or None if the promise is settled."""
    kind = _kind_for(run, terms)
    found = kind.next_nodes(run, graph, terms, count, seed) if kind else _plain_audit(run.store, count, seed)
    if found:
        run.store.write_draw(found[0])
    return found


def _kind_for(run: Run, terms: Terms) -> type[Promise] | None:
    return next((kind for kind in KINDS if kind.fits(terms, run.space)), None)


def _plain_audit(store: Store, count: int | None, seed: int | None) -> tuple[Draw, np.ndarray]:
    """Extend an audit that has no goal but to measure accuracy.

    Without a `count`, it asks only for the missing labels if any node is waiting, and otherwise for the usual number.
    """
    people = store.people()
    draw = draw_for_seed(store, people, seed, count or USUAL_AUDIT)
    missing = unlabelled_nodes(people, draw)
    return extend_draw(store, people, draw, count or (len(missing) if WAITING in missing.values() else USUAL_AUDIT))
