"""What the auditors have answered for a draw, and which of the run's labels it still speaks for."""

from collections.abc import Collection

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

UNANSWERED = -3  # in place of a class number, for a drawn node that the person passed over
WAITING = -4  # and for one that nobody has been asked about yet


def sample_of(people: People, draw: Draw) -> list[int]:
    """The drawn nodes, but for those that a review had been offered before, and has labelled since."""
    reviewed = people.nodes(IS_REVIEWED)
    return [node for node in draw.nodes if node not in reviewed]


def answers_to(people: People, draw: Draw) -> dict[int, int]:
    """In the order drawn, for every node up to the last that was answered. Auditors who disagree give no answer."""
    rows = [row for row in people.learned if row.audit == draw.seed]
    answered = {row.node_index: UNANSWERED for row in rows if row.status == CANNOT_JUDGE}
    for node, votes in votes_by_node(rows).items():
        answered[node] = UNANSWERED if people.differ(votes) else people.code(votes[0])
    sample = sample_of(people, draw)
    waiting = dict.fromkeys(draw.waiting, WAITING)
    return {node: answered.get(node, waiting.get(node, UNANSWERED)) for node in sample[: reach(sample, answered)]}


def answered_seeds(people: People, of_class: str | None = None) -> list[int]:
    """For each answer to an audit of all nodes, or of one class, the seed of its draw."""
    return [draw.seed for draw in people.audited if draw.of_class == of_class]


def audit_number(people: People, draw: Draw) -> int:
    """Its number among the audits that have been answered, with those of the runs that this one goes on from."""
    earlier = max((other.earlier for other in people.draws.values() if other.of_class == draw.of_class), default=0)
    return earlier + list(dict.fromkeys([*answered_seeds(people, draw.of_class), draw.seed])).index(draw.seed) + 1


def changed_since(people: People, draw: Draw) -> set[int]:
    """Nodes whose given label has come, gone, changed or been disputed since the draw, unseen by the audit."""
    given = people.labels(WAS_LABELLED_BEFORE_AUDIT, LABEL_BEFORE_AUDIT)
    changed = {node for node, _ in given.items() ^ draw.given.items()}
    changed |= {node for node, votes in people.votes_before_audit.items() if people.differ(votes)}
    return changed - people.nodes(IS_CHECKED) - set(draw.outside)


def uncovered_warnings(people: People) -> list[str]:
    """About people's labels that no promise can accept."""
    unseen = set(people.audit.outside) - people.nodes(IS_CHECKED | IN_CONFLICT) if people.audit else set()
    counted = {
        "Nodes on which reviewers disagree: {:,}. Their labels are not certain, and no promise accepts them, until "
        "somebody settles them with `review --suspects`.": len(people.nodes(IN_CONFLICT)),
        "The audit does not speak for the nodes that were out for review when it was drawn ({:,}). Review them, or "
        "draw a fresh audit with --seed.": len(unseen),
    }
    return [sentence.format(count) for sentence, count in counted.items() if count]


def reach(order: list[int], nodes: Collection[int]) -> int:
    """How far into the order the last of the nodes lies."""
    return max((place for place, node in enumerate(order, 1) if node in nodes), default=0)
