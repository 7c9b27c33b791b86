"""Which nodes a person is asked to label: those that would teach most, or those whose labels look wrong."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from graphreact_ray.errors import logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.annotations import CANNOT_JUDGE
from graphreact_ray.labels.people import IN_CONFLICT, IS_LABELLED, IS_SKIPPED, TEACHES, People
from graphreact_ray.labels.space import NO_CLASS
from graphreact_ray.review.informative import Seen, most_informative
from graphreact_ray.run.store import PREDICTIONS, Store
from graphreact_ray.student.learning import Learner, open_learner
from graphreact_ray.student.saved import stored_student

_POOL = 10_000  # A random sample of this many stands for a large graph.
_REVIEW_STREAM = 3  # of random numbers; `select.limit` and a teacher's questions have their own
_SETTLING = 0.3  # of a review, for nodes that show whether a teacher or the student is right
_CONFIRMED_COSINE = 0.9  # from which a near-twin is shown beside a node, to be confirmed with it
_MOST_TWINS = 8
_LEAST_REOPENED = 25
_REOPENED_A_CLASS = 10
_TRUST_AFTER_CHANGE = 0.5


@dataclass(frozen=True)
class Choice:
    """The nodes of a round."""

    nodes: np.ndarray
    probabilities: np.ndarray  # Zeros suggest nothing. In an audit a suggestion would sway the person.
    twins: dict[int, list[int]] = field(default_factory=dict)


def choose(store: Store, graph: Graph, people: People, count: int, seed: int | None, suspects: bool) -> Choice:
    """The nodes that would teach most, or with `suspects`, those whose labels are disputed or look wrong."""
    with open_learner(store, graph, people) as learner:
        learner = replace(learner, start=stored_student(store))
        if suspects:
            return _suspects(learner, count)
        seed = store.spec.config.select.seed if seed is None else seed
        twins = for_review(store, people, learner.features.read, count, seed, learner.contested())
    nodes = np.array(list(twins), np.int64)
    return Choice(nodes, people.space.matrix(store.parts().rows_of(PREDICTIONS, nodes, learner.nodes)), twins)


def _suspects(learner: Learner, count: int) -> Choice:
    """An audited node gets no suggestion, since its label will go on measuring."""
    people = learner.people
    doubts = learner.in_task(Learner.doubts, True) if people.nodes(TEACHES) else None
    by_doubt = doubts.nodes[np.argsort(doubts.right, kind="stable")] if doubts else np.zeros(0, np.int64)
    nodes = suspects_first(people, by_doubt, learner.nodes)[:count]
    probabilities = np.zeros((len(nodes), len(people.space)))
    if doubts:
        is_judged = np.isin(
            nodes, np.setdiff1d(doubts.nodes, [row.node_index for row in people.learned if row.audit is not None])
        )
        probabilities[is_judged] = doubts.expected[np.searchsorted(doubts.nodes, nodes[is_judged])]
        wrong = f"about {(1 - doubts.right).sum():,.0f}, and more if one mistake is often repeated"
        told = "" if people.space.multi_label else f" Labels that look wrong: {wrong}."
        logger.info(f"Conflicts: {len(people.nodes(IN_CONFLICT)):,}.{told}")
    return Choice(nodes, probabilities)


def for_review(
    store: Store, people: People, read: Callable[[np.ndarray], Seen], count: int, seed: int, contested: np.ndarray
) -> dict[int, list[int]]:
    """The nodes in order, each with its near-twins.

    First come those that a change of the classes left open, and then a fair sample of the `contested` ones. `read`
    gives what the student sees of nodes. Those that were skipped come back only when the others run out.
    """
    nodes = store.selected()
    labels = people.labels()
    free = np.setdiff1d(nodes, [*labels, *(node for draw in people.draws.values() for node in draw.nodes)])
    was_skipped = np.isin(free, list(people.nodes(IS_SKIPPED)))
    pool = np.sort(
        np.random.default_rng([seed, _REVIEW_STREAM, len(people.learned)]).permutation(free[~was_skipped])[:_POOL]
    )
    margins = people.space.margins(people.space.matrix(store.parts().rows_of(PREDICTIONS, pool, nodes)))
    no_fit = [node for node, label in labels.items() if label == NO_CLASS]
    seen = np.union1d(np.array([*people.nodes(TEACHES), *no_fit], int), free[was_skipped])
    settling = np.intersect1d(contested, free[~was_skipped])
    settling = np.random.default_rng([seed, _REVIEW_STREAM]).permutation(settling)[: math.ceil(_SETTLING * count)]
    first = _left_open(store, people, nodes, free[~was_skipped], read, seen, count)
    first = np.append(first, settling[~np.isin(settling, first)])
    is_open = ~np.isin(pool, first)
    pool, candidates = pool[is_open], read(pool[is_open])
    best = most_informative(candidates, margins[is_open], read(np.union1d(seen, first)), count)
    chosen = np.concatenate([first, pool[best], free[was_skipped]])[:count]
    texts = candidates.own_directions
    is_free = ~np.isin(pool, chosen)
    found = {}
    for node, text in zip(chosen.tolist(), read(chosen).own_directions, strict=True):
        cosines = np.where(is_free, texts @ text, 0)
        close = np.flatnonzero(cosines > _CONFIRMED_COSINE)
        close = close[np.argsort(-cosines[close])][:_MOST_TWINS]
        found[node], is_free[close] = pool[close].tolist(), False
    return found


def _left_open(
    store: Store,
    people: People,
    selected: np.ndarray,
    free: np.ndarray,
    read: Callable[[np.ndarray], Seen],
    seen: np.ndarray,
    count: int,
) -> np.ndarray:
    """Until people have labelled a round of them, or a few for each class of the change."""
    left_open = store.class_history().left_open
    settled = people.nodes(IS_LABELLED).intersection(left_open.nodes)
    wanted = max(_LEAST_REOPENED, _REOPENED_A_CLASS * left_open.classes) - len(settled)
    pool = np.intersect1d(np.array(left_open.nodes[:_POOL], np.int64), free)
    if wanted <= 0 or not len(pool):
        return pool[:0]
    margins = people.space.margins(people.space.matrix(store.parts().rows_of(PREDICTIONS, pool, selected)))
    # Nothing has tested the student's guess about them, however sure it is.
    return np.asarray(pool[most_informative(read(pool), margins * _TRUST_AFTER_CHANGE, read(seen), min(count, wanted))])


def suspects_first(people: People, by_doubt: np.ndarray, selected: np.ndarray) -> np.ndarray:
    """Conflicts, and then the nodes `by_doubt`. What nobody could judge comes last.

    A label that has had a second look is left out, and so are an audit's nodes.
    """
    drawn = {node for draw in people.draws.values() for node in draw.nodes}
    confirmed = {node for node, votes in people.votes.items() if any(vote.settles for vote in votes)}
    conflicts = sorted(people.nodes(IN_CONFLICT))
    doubted = by_doubt[~np.isin(by_doubt, list(drawn.union(confirmed, conflicts)))]
    order = np.append(conflicts, doubted).astype(np.int64)
    order = order[np.isin(order, selected)]
    unclear = [row.node_index for row in people.learned if row.status == CANNOT_JUDGE and row.settles]
    return np.asarray(order[np.argsort(np.isin(order, unclear), kind="stable")])
