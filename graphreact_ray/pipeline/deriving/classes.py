"""What a change of the classes does to their descriptions and examples, and which nodes it leaves in doubt (open)."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.labels.annotations import IS_OPEN, OPEN_COLUMNS
from graphreact_ray.labels.change import ClassChange
from graphreact_ray.labels.people import IS_LABELLED
from graphreact_ray.run.class_history import ClassHistory, LeftOpen, Wording
from graphreact_ray.run.guide import Guide, wordings_of
from graphreact_ray.run.rounds import read_rounds
from graphreact_ray.run.store import ANNOTATIONS, Store
from graphreact_ray.runtime.workers import Workers

_OPEN = ["node_index", *OPEN_COLUMNS]
_MOST_OPEN = 10_000  # At most this many annotated nodes are recorded as open, and as many others.
_OPEN_PROBABILITY = 0.25  # A node is open if its probability of the changed classes is at least this.
_FEWEST_OPEN = 50  # The threshold drops to include this many nodes, since a new class may not be likely anywhere yet.


def descriptions_after(old: Store, change: ClassChange) -> dict[str, str]:
    """Return the new classes' descriptions.

    A merged class joins those of the classes that went into it. A newly named part of a split class inherits none.
    """
    before = Guide.of(old).descriptions
    texts = {new: [before[name] for name in change.sources(new) if name in before] for new in change.new.classes}
    return {name: "; ".join(inherited) for name, inherited in texts.items() if inherited} | change.described


def history_after(old: Store, change: ClassChange, graph_classes: list[str]) -> ClassHistory:
    before = old.class_history()
    known = dict(zip(change.old.classes, wordings_of(old), strict=True))
    by_class = {}
    for name in change.new.classes:
        wordings = [wording for source in change.sources(name) for wording in known[source]]
        # A split or newly described class drops its old wording.
        if name in change.unsettled:
            wordings = [Wording(name=name)]
        elif len(wordings) == 1 and name in change.described:
            wordings = [wordings[0].model_copy(update={"name": name, "description": ""})]
        elif wordings and any(name in change.after([source]) for source in change.unsettled):
            wordings.append(Wording(name=name, description=change.described.get(name, "")))
        if wordings and (len(wordings) > 1 or wordings[0].name != name or wordings[0].examples or wordings[0].written):
            by_class[name] = wordings
    true_classes = {name: change.whole(now) for name, now in before.classes_now(graph_classes, change.old).items()}
    update = {"senses": by_class, "true_classes": true_classes, "is_reclassed": True}
    if not change.keeps_meanings:
        first_review = max((each.number for each in read_rounds(old)), default=0) + 1
        update |= {"meanings": before.meanings + 1, "first_review": first_review}
    return before.model_copy(update=update)


def left_open_by(change: ClassChange, old: Store, new: Store, workers: Workers) -> LeftOpen:
    """Return the nodes whose labels the change puts in doubt, judged from the predictions before and after it.

    Nodes that an earlier change left open stay open.
    """
    before = old.class_history().left_open
    if change.keeps_meanings:
        return before
    gone = [*change.unsettled, *change.dropped]
    nodes, was = old.probabilities_of(gone, workers)
    mass = np.maximum(was, new.probabilities_of(change.added, workers)[1])
    is_open = mass >= min(_OPEN_PROBABILITY, max(np.sort(mass)[-_FEWEST_OPEN:][0], 1e-9))
    people = new.people()
    open_rows = pa.concat_tables(
        [new.parts().whole(ANNOTATIONS, _OPEN).filter(IS_OPEN), people.rows_of(people.open_labels).select(_OPEN)]
    )
    is_open |= np.isin(
        nodes, [*open_rows.filter(pc.field("one_of").is_valid())["node_index"].to_pylist(), *before.nodes]
    )
    is_open &= ~np.isin(nodes, list(people.nodes(IS_LABELLED)))
    order = np.random.default_rng(0).permutation(nodes[is_open])
    is_annotated = np.isin(order, open_rows["node_index"])
    return LeftOpen(
        annotated=order[is_annotated][:_MOST_OPEN].tolist(),
        others=order[~is_annotated][:_MOST_OPEN].tolist(),
        classes=len({*change.after(gone), *change.added}) + len(change.dropped),
        round=new.parts().next_round(),
    )
