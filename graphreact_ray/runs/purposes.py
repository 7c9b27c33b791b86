"""Which of a table's rows answer the run's own questions. Any other label is a given one, whatever its `ref` says."""

from dataclasses import replace

from graphreact_ray.errors import InputError
from graphreact_ray.runs.draws import Draw, offered_for_review
from graphreact_ray.runs.people import UNANSWERED, People
from graphreact_ray.runs.refs import AUDIT, GIVEN, REVIEW
from graphreact_ray.runs.reviews import Reviewed

_NEARLY_ALL = 0.9  # A person may add a few rows. A table that meets the questions by chance falls far short.
_MOST = 0.75  # of another run's audit. That run may have passed over nodes that it had reviewed.


def with_purposes(rows: list[Reviewed], people: People) -> tuple[list[Reviewed], Draw | None]:
    """The rows of one table, and the draw that some of them answer. The caller must save it."""
    offered = set(offered_for_review(people.run).tolist())
    claimed = {row.node for row in rows if row.purpose == AUDIT}
    plain = {row.node for row in rows if row.purpose is None}
    draw = _audit_of(claimed, people, rows[0].file) if claimed else _nearest_draw(plain, people)
    drawn = set(draw.nodes) if draw else set()
    if len(plain & (offered | drawn)) < _NEARLY_ALL * len(plain):
        plain = set()
    reviewed = ({row.node for row in rows if row.purpose == REVIEW} | plain) & offered
    audited = claimed & drawn
    if draw and _goes_on(draw, audited | plain & drawn, people):
        audited |= plain & drawn - (reviewed if len(reviewed) > len(plain & drawn) else set())

    def settled(row: Reviewed) -> Reviewed:
        if draw and row.node in audited and row.purpose in (AUDIT, None):
            return replace(row, purpose=AUDIT, audit=draw.seed)
        return replace(row, purpose=REVIEW if row.node in reviewed and row.purpose in (REVIEW, None) else GIVEN)

    return list(map(settled, rows)), draw if audited else None


def _nearest_draw(nodes: set[int], people: People) -> Draw | None:
    return max(
        people.draws.values(), key=lambda draw: (len(nodes & set(draw.nodes)), draw is people.audit), default=None
    )


def _audit_of(nodes: set[int], people: People, file: str) -> Draw:
    """A run with the same graph and selection draws the same order, so this run may draw that audit now."""
    draw = _nearest_draw(nodes, people)
    if draw and nodes <= set(draw.nodes):
        return draw
    own, _ = people.drawn(round(len(nodes) / _MOST))
    for found in filter(None, (own, draw)):
        if len(nodes & set(found.nodes)) >= _MOST * len(nodes):
            reached = max(place for place, node in enumerate(found.nodes, 1) if node in nodes)
            before = people.draws.get(found.seed, replace(found, planned=len(nodes), nodes=[]))
            return replace(found, planned=before.planned, nodes=found.nodes[: max(reached, len(before.nodes))])
    raise InputError(
        f"{file} is an audit that {people.run.folder} did not draw, so it is no fair sample of this run's nodes. Draw "
        "one with `graphreact review --audit`. To teach with these labels instead, remove the column `ref`. "
        "Nothing was learned."
    )


def _goes_on(draw: Draw, nodes: set[int], people: People) -> bool:
    """Whether rows with no `ref` work through the audit, and are not stray corrections that happen to be in it."""
    before = people.answers(draw)
    reached = max((place for place, node in enumerate(people.sample(draw), 1) if node in nodes), default=0)
    answered = nodes | {node for node, label in before.items() if label != UNANSWERED}
    return reached <= max(len(before), 2 * len(answered))
