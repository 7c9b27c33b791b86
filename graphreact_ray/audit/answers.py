"""The auditors' answers for a draw (an audit's random sample), and which labels the audit no longer covers."""

from collections.abc import Collection

from graphreact_ray.errors import counted
from graphreact_ray.labels.annotations import CANNOT_JUDGE
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.people import (
    IN_CONFLICT,
    IS_CHECKED,
    IS_REVIEWED,
    LABEL_BEFORE_AUDIT,
    WAS_LABELLED_BEFORE_AUDIT,
    People,
)
from graphreact_ray.labels.votes import votes_by_node

UNANSWERED = -3  # In place of a class number: the auditor skipped the node or gave no usable label.
WAITING = -4  # In place of a class number: nobody has been asked about the node yet.


def sample_of(people: People, draw: Draw) -> list[int]:
    """Return the drawn nodes, except those that were labelled in a review that had offered them before the draw."""
    reviewed = people.nodes(IS_REVIEWED)
    return [node for node in draw.nodes if node not in reviewed]


def answers_to(people: People, draw: Draw) -> dict[int, int]:
    """Return the label code of each drawn node, in the order drawn, up to the last node that was answered.

    A node without a label is `UNANSWERED` or `WAITING`. A node on which auditors disagree is `UNANSWERED`.
    """
    rows = [row for row in people.learned if row.audit == draw.seed]
    answered = {row.node_index: UNANSWERED for row in rows if row.status == CANNOT_JUDGE}
    for node, votes in votes_by_node(rows).items():
        answered[node] = UNANSWERED if people.differ(votes) else people.code(votes[0])
    sample = sample_of(people, draw)
    waiting = dict.fromkeys(draw.waiting, WAITING)
    return {
        node: answered.get(node, waiting.get(node, UNANSWERED)) for node in sample[: prefix_length(sample, answered)]
    }


def answered_seeds(people: People, of_class: str | None = None) -> list[int]:
    """Return the seed of the draw behind each audit answer: for audits of `of_class`, or by default of all nodes."""
    return [draw.seed for draw in people.audited if draw.of_class == of_class]


def audit_number(people: People, draw: Draw) -> int:
    """Return the draw's number among the answered audits, from 1. The audits of earlier runs count too."""
    earlier = max((other.earlier for other in people.draws.values() if other.of_class == draw.of_class), default=0)
    return earlier + list(dict.fromkeys([*answered_seeds(people, draw.of_class), draw.seed])).index(draw.seed) + 1


def changed_since(people: People, draw: Draw) -> set[int]:
    """Return the nodes whose given label was added, removed, changed or disputed after the draw.

    A given label is one that the run did not ask for. The audit has not seen these changes, so it cannot cover them.
    """
    given = people.labels(WAS_LABELLED_BEFORE_AUDIT, LABEL_BEFORE_AUDIT)
    changed = {node for node, _ in given.items() ^ draw.given.items()}
    changed |= {node for node, votes in people.votes_before_audit.items() if people.differ(votes)}
    return changed - people.nodes(IS_CHECKED) - set(draw.outside)


def uncovered_warnings(people: People) -> list[str]:
    """Return warnings about the labels that no promise can accept: disputed ones, and those left out of the draw."""
    unseen = set(people.audit.outside) - people.nodes(IS_CHECKED | IN_CONFLICT) if people.audit else set()
    sentences = {
        "Reviewers disagree on {}, which no promise can accept. Have one person decide, with "
        "`graphreact review RUN --suspects --out suspects.html`.": len(people.nodes(IN_CONFLICT)),
        "The audit's result does not cover the {} that a review had open when the audit was drawn. Finish that review, "
        "or draw a fresh audit with a new --seed.": len(unseen),
    }
    return [sentence.format(counted(count, "node")) for sentence, count in sentences.items() if count]


def prefix_length(order: list[int], nodes: Collection[int]) -> int:
    """Return the length of the shortest prefix of `order` that includes all of `nodes` that occur in it."""
    return max((position for position, node in enumerate(order, 1) if node in nodes), default=0)
