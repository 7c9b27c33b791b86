"""Drawing an audit."""

import numpy as np

from graphreact_ray.labels.audit import UNANSWERED, Draw
from graphreact_ray.labels.people import People
from graphreact_ray.runs.store import Store

_STREAM = 2  # of random numbers


def for_audit(store: Store, people: People, count: int, seed: int | None = None) -> tuple[Draw, np.ndarray]:
    """An audit, grown until `count` of its nodes lack an answer, and those nodes. By default it is the last one."""
    if seed is None:
        seed = people.audit.seed if people.audit else store.manifest.identity["select.seed"]
    if seed in people.audits:
        draw = people.draws[seed]
    else:
        given = {node: label for node, label in people.labels.items() if node not in people.checked}
        begun = (
            [node for node in people.draws[seed].nodes if node not in people.checked] if seed in people.draws else []
        )
        draw = Draw(seed=seed, planned=count, outside=sorted(people.checked), given=given, nodes=begun)
    answers = people.answers(draw)

    def awaited(draw: Draw) -> list[int]:
        return [node for node in people.sample(draw) if answers.get(node, UNANSWERED) == UNANSWERED]

    order = np.random.default_rng([seed, _STREAM, int(store.manifest.identity["graph"], 16)]).permutation(
        store.selected()
    )
    more = order[~np.isin(order, [*draw.nodes, *draw.outside, *people.checked, *people.changed_since(draw)])]
    draw = draw.model_copy(update={"nodes": draw.nodes + more[: max(0, count - len(awaited(draw)))].tolist()})
    return draw, np.array(awaited(draw)[:count], np.int64)
