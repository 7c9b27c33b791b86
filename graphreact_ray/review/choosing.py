"""Choosing the nodes for a review: those that would teach the student most, or those whose labels look wrong."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from graphreact_ray.errors import counted, logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import CANNOT_JUDGE
from graphreact_ray.labels.people import IN_CONFLICT, IS_LABELLED, IS_SKIPPED, TEACHES, People
from graphreact_ray.labels.space import NO_CLASS
from graphreact_ray.run.store import PREDICTIONS, Store
from graphreact_ray.student.informative import NodeFeatures, most_informative
from graphreact_ray.student.learning import Learner, open_learner
from graphreact_ray.student.saved import stored_student

_USUAL_COUNT = 25
_POOL = 10_000  # On a large graph, the nodes are chosen from a random sample of this size.
# This number keeps the review's random stream apart from those of `select.limit` and of a teacher's questions.
_REVIEW_STREAM = 3
_SETTLING = 0.3  # This share of a review goes to nodes that show whether a teacher or the student is right.
# Above this cosine, a near-duplicate (twin) is shown beside a node, so that one answer can label both.
_CONFIRMED_COSINE = 0.9
_MOST_TWINS = 8
_SHOWS_TEXT = 10  # So many characters are read to see whether a node has a text.
_LEAST_REOPENED = 25
_REOPENED_A_CLASS = 10
_TRUST_AFTER_CHANGE = 0.5


@dataclass(frozen=True)
class Choice:
    """The nodes of one round of review, the probabilities to suggest for them, and their near-duplicates."""

    nodes: np.ndarray
    # A row of zeros shows no suggestion. An audit shows none, since it would sway the person.
    probabilities: np.ndarray
    twins: dict[int, list[int]] = field(default_factory=dict)


def choose(store: Store, graph: Graph, people: People, count: int | None, seed: int | None, suspects: bool) -> Choice:
    """Choose the nodes that would teach most, or with `suspects`, those whose labels are disputed or look wrong."""
    with open_learner(store, graph, people) as learner:
        learner = replace(learner, start=stored_student(store))
        if suspects:
            return _suspects(learner, count)
        seed = store.spec.config.select.seed if seed is None else seed
        twins = for_review(store, people, learner.features.read, count or _USUAL_COUNT, seed, learner.contested())
    nodes = np.array(list(twins), np.int64)
    probabilities = people.space.matrix(store.parts().rows_of(PREDICTIONS, nodes, learner.nodes))
    return Choice(nodes, probabilities, _with_text(twins, graph))


def _with_text(twins: dict[int, list[int]], graph: Graph) -> dict[int, list[int]]:
    """Nodes with no text have the same vector, but they are no near-duplicates."""
    nodes = [*twins, *itertools.chain(*twins.values())]
    records = GraphReader(graph).records(nodes, _SHOWS_TEXT)
    readable = {node for node, (_, title, text) in zip(nodes, records, strict=True) if (title + text).strip()}
    return {node: [each for each in others if {node, each} <= readable] for node, others in twins.items()}


def _suspects(learner: Learner, count: int | None) -> Choice:
    """Choose the conflicts and the doubted labels. With no `count`, those are only as many as seem to be wrong.

    A conflict gets no suggestion, since the reviewers know better. Nor does an audited node, which must stay a fair
    measure.
    """
    people = learner.people
    conflicts = people.nodes(IN_CONFLICT)
    doubts = learner.in_task(Learner.doubts, True) if people.nodes(TEACHES) else None
    if not doubts:
        nodes = suspects_first(people, np.zeros(0, np.int64), learner.nodes)[: count or _USUAL_COUNT]
        return Choice(nodes, np.zeros((len(nodes), len(people.space))))
    by_doubt = doubts.nodes[np.argsort(doubts.right, kind="stable")]
    wrong = _USUAL_COUNT
    if not people.space.multi_label:  # The doubts about tags give only an order.
        wrong = round(float((1 - doubts.right)[~np.isin(doubts.nodes, list(conflicts))].sum()))
        logger.info(
            f"Reviewers disagree on {counted(len(conflicts), 'node')}. Of the other labels, about {wrong:,} may be "
            "wrong, or more if one mistake was often repeated."
        )
    nodes = suspects_first(people, by_doubt, learner.nodes)[: count or min(_USUAL_COUNT, len(conflicts) + wrong)]
    audited = [row.node_index for row in people.learned if row.audit is not None]
    is_suggested = np.isin(nodes, np.setdiff1d(doubts.nodes, [*audited, *conflicts]))
    probabilities = np.zeros((len(nodes), len(people.space)))
    probabilities[is_suggested] = doubts.expected[np.searchsorted(doubts.nodes, nodes[is_suggested])]
    return Choice(nodes, probabilities)


def for_review(
    store: Store,
    people: People,
    read: Callable[[np.ndarray], NodeFeatures],
    count: int,
    seed: int,
    contested: np.ndarray,
) -> dict[int, list[int]]:
    """Return the nodes to review, in order, each with its near-duplicates.

    First come the nodes whose label a change of the classes left undecided, then a random sample of the `contested`
    ones, and then the most informative. Skipped nodes come back only when the others run out. `read` returns the
    student's features for some nodes.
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
    is_remaining = ~np.isin(pool, first)
    pool, candidates = pool[is_remaining], read(pool[is_remaining])
    best = most_informative(candidates, margins[is_remaining], read(np.union1d(seen, first)), count)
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
    read: Callable[[np.ndarray], NodeFeatures],
    seen: np.ndarray,
    count: int,
) -> np.ndarray:
    """Return the most informative of the nodes whose label a change of the classes left undecided.

    It returns none once people have labelled enough of them: one round, or a few for each class of the change.
    """
    left_open = store.class_history().left_open
    settled = people.nodes(IS_LABELLED).intersection(left_open.nodes)
    wanted = max(_LEAST_REOPENED, _REOPENED_A_CLASS * left_open.classes) - len(settled)
    pool = np.intersect1d(np.array(left_open.nodes[:_POOL], np.int64), free)
    if wanted <= 0 or not len(pool):
        return pool[:0]
    margins = people.space.margins(people.space.matrix(store.parts().rows_of(PREDICTIONS, pool, selected)))
    # The margins are discounted, since nothing has tested the student's guesses for these nodes.
    return np.asarray(pool[most_informative(read(pool), margins * _TRUST_AFTER_CHANGE, read(seen), min(count, wanted))])


def suspects_first(people: People, by_doubt: np.ndarray, selected: np.ndarray) -> np.ndarray:
    """Order the suspects: conflicts first, then the nodes of `by_doubt`, and last those that nobody could judge.

    Unless they are in conflict, an audit's nodes are left out, and so are labels that a second person has confirmed.
    """
    drawn = {node for draw in people.draws.values() for node in draw.nodes}
    confirmed = {node for node, votes in people.votes.items() if len(votes) > 1 or votes[0].settles}
    conflicts = sorted(people.nodes(IN_CONFLICT))
    doubted = by_doubt[~np.isin(by_doubt, list(drawn.union(confirmed, conflicts)))]
    order = np.append(conflicts, doubted).astype(np.int64)
    order = order[np.isin(order, selected)]
    unclear = [row.node_index for row in people.learned if row.status == CANNOT_JUDGE and row.settles]
    return np.asarray(order[np.argsort(np.isin(order, unclear), kind="stable")])
