"""`review`: choose nodes, note the round, and write it for a person."""

from dataclasses import replace

import numpy as np

from graphreact_ray.audit import kinds as auditing
from graphreact_ray.audit.precision import check_share
from graphreact_ray.audit.statistics.precision import LARGEST_AUDIT
from graphreact_ray.config.memory_tables import TAG_SEPARATOR
from graphreact_ray.errors import ConfigError, InputError, logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.annotations import AUDIT, REVIEW
from graphreact_ray.labels.people import People
from graphreact_ray.outputs import Output
from graphreact_ray.pipeline.fitting import open_learner
from graphreact_ray.review.cards import Choice, release_if_learned, write_page, write_table
from graphreact_ray.review.choosing import for_review, suspects_first
from graphreact_ray.run.rounds import SUSPECTS, next_round, read_rounds, write_round
from graphreact_ray.run.store import PREDICTIONS, Store
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Location
from graphreact_ray.student.learning import Learner
from graphreact_ray.student.saved import stored_student

_USUAL_REVIEW = 25


def review(
    run: Location,
    out: Location,
    count: int | None = None,
    audit: bool = False,
    seed: int | None = None,
    graph: Location | None = None,
    *,
    suspects: bool = False,
    precision: float | None = None,
    share: float | None = None,
    class_name: str | None = None,
    recall: float | None = None,
) -> int:
    """Write nodes for a person to label to a `.csv` or `.html` file, and return their number.

    They are those that would teach most; with `suspects`, those whose labels are disputed or look wrong; and with
    `audit`, a random sample. An audit for a `precision` over a `share` of the nodes comes in small batches, and writes
    nothing once that promise is settled. One with a `class_name` can promise a `recall` of that class, and no more.
    Give `graph` if it has moved.
    """
    _check_options(count, audit, seed, suspects, precision, share)
    if (class_name is not None and (not audit or precision is not None)) or (recall is not None and class_name is None):
        raise ConfigError("--class goes with --audit and without --precision, and --recall with both.")
    if recall is not None:
        check_share("--recall", recall)
    opened = Run.open(run)
    opened.check_finished("it cannot be reviewed yet")
    output = Output.at(out, "review")
    if not output.has_ending(".csv", ".html", ".htm"):
        raise ConfigError(f"Cannot tell a format from {output.name}. End the name with .csv or .html.")
    is_table = output.has_ending(".csv")
    labelled = opened.graph(graph)
    store = opened.store
    people = store.people()
    if is_table and not output.is_free:
        release_if_learned(output, opened, people, labelled)
    output.check()
    draw = None
    if not audit:
        choice = _chosen(store, labelled, people, count or _USUAL_REVIEW, seed, suspects)
    elif class_name is not None:
        draw, nodes = auditing.of_class(opened, labelled, people, count, seed, class_name, recall)
    elif precision is None:
        draw, nodes = auditing.uniform(opened, people, count, seed)
    else:
        draw, nodes = auditing.for_promise(opened, people, count, seed, precision, share)
        if not len(nodes):
            return 0
    if draw:
        store.write_draw(draw)
        choice = Choice(nodes, np.zeros((len(nodes), len(opened.space))))
    if not len(choice.nodes):
        cause = "it has no label from a person that could be wrong and has not had a second look"
        cause = cause if suspects else "each has a person's label, or awaits an audit"
        raise InputError(f"{opened.folder} has no node left to review: {cause}.")
    if len(choice.nodes) < (count or 0):
        logger.info("Only %s nodes are left to review", f"{len(choice.nodes):,}")
    kind = AUDIT if audit else SUSPECTS if suspects else REVIEW
    turn = next_round(read_rounds(store), people, kind, output.name.rsplit(".", 1)[0], draw.seed if draw else None)
    turn.nodes = list(dict.fromkeys([*turn.nodes, *choice.nodes.tolist()]))
    if not is_table:
        turn.twins = sorted({*turn.twins, *(twin for twins in choice.twins.values() for twin in twins)})
    write_round(store, turn)  # This comes first, so that nobody labels nodes which the run does not know it offered.
    if is_table:
        write_table(output, turn, choice, people, labelled)
    else:
        write_page(output, turn, choice, people, labelled, opened)
    how = "Fill in the column `label`, with (none) where no class fits, and (cannot judge) where you cannot tell."
    how += f" Join several labels with {TAG_SEPARATOR}." * opened.space.multi_label
    how = how if is_table else f"Open it in a browser. It says what to do, and saves {turn.name}.csv."
    answers = output if is_table else f"{turn.name}.csv"
    logger.info(f"{how}\nThen: graphreact learn {opened.folder} {answers}" + " --by NAME" * is_table)
    return len(choice.nodes)


def _check_options(
    count: int | None, audit: bool, seed: int | None, suspects: bool, precision: float | None, share: float | None
) -> None:
    if not (count is None or 0 < count <= LARGEST_AUDIT) or not 0 <= (seed or 0) < 2**63:
        raise ConfigError(f"Give a --count from 1 to {LARGEST_AUDIT:,}, and no negative --seed.")
    if audit and suspects:
        raise ConfigError("Give --audit or --suspects, not both. Suspects are best mended before an audit.")
    if (precision is not None and not audit) or (share is not None and precision is None):
        raise ConfigError("--precision goes with --audit, and --share with both.")
    if precision is not None:
        check_share("--precision", precision)
    if share is not None:
        check_share("--share", share, may_be_whole=True)


def _chosen(store: Store, graph: Graph, people: People, count: int, seed: int | None, suspects: bool) -> Choice:
    with open_learner(store, graph, people) as learner:
        learner = replace(learner, start=stored_student(store))
        if suspects:
            return _suspects(learner, count)
        seed = store.manifest.identity["select.seed"] if seed is None else seed
        twins = for_review(store, people, learner.features.read, count, seed, learner.contested())
    nodes = np.array(list(twins), np.int64)
    return Choice(nodes, people.space.matrix(store.parts().rows_of(PREDICTIONS, nodes, learner.nodes)), twins)


def _suspects(learner: Learner, count: int) -> Choice:
    """An audited node gets no suggestion, since its label will go on measuring."""
    people = learner.people
    doubts = learner.in_task(Learner.doubts, True) if people.teaching else None
    by_doubt = doubts.nodes[np.argsort(doubts.right, kind="stable")] if doubts else np.zeros(0, np.int64)
    nodes = suspects_first(people, by_doubt, learner.nodes)[:count]
    probabilities = np.zeros((len(nodes), len(people.space)))
    if doubts:
        is_judged = np.isin(
            nodes, np.setdiff1d(doubts.nodes, [row.node_index for row in people.log if row.audit is not None])
        )
        probabilities[is_judged] = doubts.expected[np.searchsorted(doubts.nodes, nodes[is_judged])]
        wrong = f"about {(1 - doubts.right).sum():,.0f}, and more if one mistake is often repeated"
        told = "" if people.space.multi_label else f" Labels that look wrong: {wrong}."
        logger.info(f"Conflicts: {len(people.conflicts):,}.{told}")
    return Choice(nodes, probabilities)
