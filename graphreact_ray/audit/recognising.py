"""Finding the audit that a returned table answers. The table's `ref` column may be missing or wrong."""

from graphreact_ray.audit.answers import UNANSWERED, WAITING, answers_to, prefix_length, sample_of
from graphreact_ray.audit.drawing import draw_for_seed, extend_draw
from graphreact_ray.errors import InputError
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.people import People
from graphreact_ray.run.store import Store

# A table counts as an audit if this share of its nodes is in this run's draw. The match need not be exact, since the
# table may come from another run, whose draw left out the nodes that it had reviewed.
_LEAST_OVERLAP = 0.75


def nearest_draw(nodes: set[int], people: People) -> Draw | None:
    draws = people.draws.values()
    return max(draws, key=lambda draw: (len(nodes & set(draw.nodes)), draw is people.audit), default=None)


def claimed_draw(nodes: set[int], store: Store, people: People, file: str | None) -> Draw:
    """Return the draw that a table of audit rows answers, or raise `InputError` if there is none.

    The table may come from another run. Runs with the same graph and selection draw the same order, so this run tries
    drawing that audit now.
    """
    draw = nearest_draw(nodes, people)
    if draw and nodes <= set(draw.nodes):
        return draw
    redrawn, _ = extend_draw(
        store, people, draw_for_seed(store, people, None, len(nodes)), round(len(nodes) / _LEAST_OVERLAP)
    )
    for found in filter(None, (redrawn, draw)):
        if len(nodes & set(found.nodes)) >= _LEAST_OVERLAP * len(nodes):
            before = people.draws.get(found.seed)
            length = max(prefix_length(found.nodes, nodes), len(before.nodes) if before else 0)
            kept = before.model_dump(include={"planned", "share", "waiting"}) if before else {}
            return found.model_copy(update=kept | {"nodes": found.nodes[:length]})
    raise InputError(
        f"{file} is an audit that {store.folder} did not draw, so it is no fair sample of this run's nodes. Draw "
        "one with `graphreact review --audit`. To teach with these labels instead, remove the column `ref`. "
        "Nothing was learned."
    )


def continues_audit(draw: Draw, nodes: set[int], people: People) -> bool:
    """Return whether rows with no `ref` work through the audit in order, unlike stray corrections of its nodes."""
    before = answers_to(people, draw)
    answered = nodes | {node for node, label in before.items() if label not in (UNANSWERED, WAITING)}
    return prefix_length(sample_of(people, draw), nodes) <= max(len(before), 2 * len(answered | set(draw.waiting)))
