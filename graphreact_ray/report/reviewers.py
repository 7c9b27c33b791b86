"""What each reviewer did, and how far they agree."""

import itertools
from collections import Counter, defaultdict
from typing import Any

from graphreact_ray.labels.annotations import CANNOT_JUDGE, WITHDRAWN
from graphreact_ray.labels.people import IN_CONFLICT, People
from graphreact_ray.labels.votes import Label


def reviewer_counts(people: People) -> list[dict[str, Any]]:
    """Count each reviewer's labels, other answers and conflicts, by their last answer for each node."""
    counts: dict[str, Counter[str | None]] = defaultdict(Counter)
    for row in {(row.by, row.node_index): row for row in people.history if row.is_answer}.values():
        counts[row.by]["labels" if row.label else row.status] += 1
    disputed = Counter(vote.by for votes in people.votes_on(IN_CONFLICT).values() for vote in votes)
    return [
        {"by": by, **{name: tally[name] for name in ("labels", CANNOT_JUDGE, WITHDRAWN)}, "conflicts": disputed[by]}
        for by, tally in counts.items()
    ]


def agreement(people: People) -> list[dict[str, Any]]:
    """Return the agreement of each pair of reviewers who labelled the same nodes, the largest overlap first.

    A label is left out if its reviewer was shown the others' labels.
    """
    by_node: dict[int, dict[str, int]] = defaultdict(dict)
    for row in people.history:
        if row.is_answer and not row.settles:
            by_node[row.node_index].pop(row.by, None)
            if row.label and not row.is_open:
                by_node[row.node_index][row.by] = people.code(row)
    pairs = defaultdict(list)
    for labels in by_node.values():
        for one, other in itertools.combinations(sorted(labels), 2):
            pairs[one, other].append((labels[one], labels[other]))
    found = [{"by": list(names), **_kappa(labels)} for names, labels in pairs.items()]
    return sorted(found, key=lambda pair: -pair["nodes"])


def remarks(people: People) -> dict[str, list[tuple[object, list[Label]]]]:
    """Return the conflicts and the notes, each as a list of node ids with the reviewers' annotations."""
    last = {(row.node_index, row.by): row for row in people.history}.values()
    found = {"Conflicts": list(people.votes_on(IN_CONFLICT).values()), "Notes": [[row] for row in last if row.note]}
    ids = people.rows["node_id"]
    return {
        title: [(ids[annotations[0].place].as_py(), annotations) for annotations in nodes]
        for title, nodes in found.items()
    }


def _kappa(labels: list[tuple[int, int]]) -> dict[str, Any]:
    """Return the agreement and Cohen's kappa. Kappa is None if both reviewers always give the same one class."""
    same = sum(one == other for one, other in labels) / len(labels)
    first, second = map(Counter, zip(*labels, strict=True))
    chance = sum(count * second[label] for label, count in first.items()) / len(labels) ** 2
    return {"nodes": len(labels), "agreement": same, "kappa": (same - chance) / (1 - chance) if chance < 1 else None}
