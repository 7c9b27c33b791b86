"""The summary that `learn` shows of what it has changed."""

from collections import Counter
from typing import Any

import numpy as np

from graphreact_ray.labels.people import IN_CONFLICT, TEACHES_SINCE_LEARN, People
from graphreact_ray.labels.space import NO_ANSWER
from graphreact_ray.labels.votes import Label, leading_labels, votes_by_node

_SHOWN = 5


def _last_answers(people: People) -> dict[tuple[int, str], Label]:
    return {(row.node_index, row.by): row for row in people.learned if row.is_answer}


def _withdrawn(before: People, after: People) -> int:
    """Count the labels that were taken back. One that comes again under its reviewer's corrected name was not."""
    last = _last_answers(after)
    labelled_at = {(row.node_index, row.time) for row in last.values() if row.label}
    answers = (last.get((node, vote.by)) for node, votes in before.votes.items() for vote in votes)
    return sum(not row.label and (row.node_index, row.time) not in labelled_at for row in answers if row)


def what_changed(before: People, after: People, nodes: np.ndarray, old: np.ndarray, new: np.ndarray) -> dict[str, Any]:
    """Count the changes in labels and predictions. `old` and `new` have each node's class before and after `learn`."""
    had, has = _learned_labels(before), _learned_labels(after)
    standing = {node: set(map(after.code, votes)) for node, votes in votes_by_node(after.learned).items()}
    is_person = np.isin(nodes, list(has))
    moved = (old != new) & ~is_person
    names = dict(enumerate(after.space.classes)) | {NO_ANSWER: "failed"}
    moves = Counter(zip(old[moved].tolist(), new[moved].tolist(), strict=True)).most_common(_SHOWN)
    return {
        "new_labels": len(has.keys() - had.keys()),
        "replaced_labels": sum(node in has and label not in standing[node] for node, label in had.items()),
        "withdrawn_labels": _withdrawn(before, after),
        "conflicts": len(after.nodes(IN_CONFLICT)),
        "teaching_labels": len(after.nodes(TEACHES_SINCE_LEARN)),
        "corrected": int(((old != new) & is_person).sum()),
        "others_changed": int(moved.sum()),
        "largest_moves": {f"{names[was]} -> {names[now]}": count for (was, now), count in moves},
    }


def _learned_labels(people: People) -> dict[int, int]:
    return {node: people.space.code(label) for node, label in leading_labels(votes_by_node(people.learned)).items()}
