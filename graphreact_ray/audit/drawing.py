"""Choosing the nodes of an audit: the start of a random order, which is the same in any run with that selection."""

from collections.abc import Collection

import numpy as np

from graphreact_ray.audit.answers import UNANSWERED, WAITING, answered_seeds, answers_to, changed_since, sample_of
from graphreact_ray.audit.sample import UNIFORM_START
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.people import IN_CONFLICT, IS_CHECKED, People
from graphreact_ray.run.rounds import awaited, read_rounds
from graphreact_ray.run.store import Store

_STREAM = 2  # This number keeps the module's random stream apart from others with the same seed.
# An audit leaves out the nodes of an unfinished review only up to this many, or it would cover too little.
_MOST_AWAITED = 100


def draw_for_seed(store: Store, people: People, seed: int | None, planned: int, share: float | None = None) -> Draw:
    """Return the draw with this seed, by default the one that was answered last.

    A draw that has no answer yet starts now, so it records the present state of people's labels.
    """
    if seed is None:
        seed = people.audit.seed if people.audit else store.spec.config.select.seed
    if seed in answered_seeds(people):
        return people.draws[seed]
    drawn = people.draws.get(seed, Draw(seed=seed, planned=planned, outside=[], given={}))
    out_for_review = awaited(read_rounds(store), people).difference(drawn.nodes)
    outside = people.nodes(IS_CHECKED | IN_CONFLICT).union(
        out_for_review if len(out_for_review) <= _MOST_AWAITED else ()
    )
    given = {node: label for node, label in people.labels().items() if node not in outside}
    nodes = [node for node in drawn.nodes if node not in outside]
    changes = {"planned": planned, "share": share, "outside": sorted(outside), "given": given, "nodes": nodes}
    return drawn.model_copy(update=changes)


def unlabelled_nodes(people: People, draw: Draw) -> dict[int, int]:
    """Return the drawn nodes that still need a label, each with its state: `UNANSWERED` or `WAITING`.

    Disputed nodes are left out, since only `review --suspects` can settle them.
    """
    answers, conflicts = answers_to(people, draw).items(), people.nodes(IN_CONFLICT)
    return {node: state for node, state in answers if state in (UNANSWERED, WAITING) and node not in conflicts}


def extend_draw(
    store: Store, people: People, draw: Draw, count: int, needless: Collection[int] | np.ndarray = ()
) -> tuple[Draw, np.ndarray]:
    """Grow the draw until `count` of its nodes lack an answer, and return the new draw and those nodes.

    The `needless` nodes cannot affect the wanted promise. They keep their position in the order and are marked as
    waiting, so nobody is asked about them.
    """
    graph_digest = int(store.spec.digests.graph, 16)
    # After a change in what the classes mean, the same seed must give a new sample.
    class_changes = store.class_history().meanings
    order = np.random.default_rng(
        [draw.seed, _STREAM, graph_digest, *[class_changes] * bool(class_changes)]
    ).permutation(store.selected())
    left_out = [*draw.nodes, *draw.outside, *people.nodes(IS_CHECKED | IN_CONFLICT), *changed_since(people, draw)]
    sample = np.append(sample_of(people, draw), order[~np.isin(order, left_out)]).astype(np.int64)
    answers = answers_to(people, draw)
    lacks_answer = ~np.isin(sample, list(answers.keys() - unlabelled_nodes(people, draw).keys()))
    is_skipped = np.isin(sample, [node for node, state in answers.items() if state == UNANSWERED])
    waits = np.isin(sample, np.asarray(needless, np.int64)) & ~is_skipped & (np.arange(len(sample)) >= UNIFORM_START)
    chosen = np.flatnonzero(lacks_answer & ~waits)[:count]
    end = chosen.max(initial=-1) + 1
    nodes = list(dict.fromkeys([*draw.nodes, *sample[:end].tolist()]))
    unreached = set(sample[len(answers) : end].tolist())
    waiting = set(draw.waiting) - unreached | set(sample[:end][(lacks_answer & waits)[:end]].tolist())
    return draw.model_copy(update={"nodes": nodes, "waiting": sorted(waiting)}), sample[chosen]
