"""What each reviewer did, and how far they agree."""

import itertools
from collections import Counter, defaultdict
from typing import Any

from graphreact_ray.labels.annotations import CANNOT_JUDGE, WITHDRAWN
from graphreact_ray.labels.people import People


def reviewers(people: People) -> list[dict[str, Any]]:
    """By what each said last about a node."""
    counts: dict[str, Counter[str | None]] = defaultdict(Counter)
    for row in {(row.by, row.node_index): row for row in people.said if row.is_answer}.values():
        counts[row.by]["labels" if row.label else row.status] += 1
    disputed = Counter(vote.by for votes in people.conflicts.values() for vote in votes)
    return [
        {"by": by, **{name: own[name] for name in ("labels", CANNOT_JUDGE, WITHDRAWN)}, "conflicts": disputed[by]}
        for by, own in counts.items()
    ]


def agreement(people: People) -> list[dict[str, Any]]:
    """For each pair that labelled the same nodes, the most first. Labels given with sight of others' are left out."""
    by_node: dict[int, dict[str, int]] = defaultdict(dict)
    for row in people.said:
        if row.is_answer and not row.settles:
            by_node[row.node_index].pop(row.by, None)
            if row.label and not row.is_open:
                by_node[row.node_index][row.by] = people.number(row)
    pairs = defaultdict(list)
    for labels in by_node.values():
        for one, other in itertools.combinations(sorted(labels), 2):
            pairs[one, other].append((labels[one], labels[other]))
    found = [{"by": list(names), **_kappa(labels)} for names, labels in pairs.items()]
    return sorted(found, key=lambda pair: -pair["nodes"])


def _kappa(labels: list[tuple[int, int]]) -> dict[str, Any]:
    """Cohen's. It has no value if both give one class throughout."""
    same = sum(one == other for one, other in labels) / len(labels)
    first, second = map(Counter, zip(*labels, strict=True))
    chance = sum(count * second[label] for label, count in first.items()) / len(labels) ** 2
    return {"nodes": len(labels), "agreement": same, "kappa": (same - chance) / (1 - chance) if chance < 1 else None}
