"""What each reviewer did, and how far they agree."""

import itertools
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from graphreact_ray.labels.annotations import CANNOT_JUDGE, WITHDRAWN
from graphreact_ray.labels.people import IN_CONFLICT, People
from graphreact_ray.labels.votes import Label

_REMARKS = 50


class Remark(NamedTuple):
    node: int
    id: object
    said: list[Label]


def reviewer_counts(people: People) -> list[dict[str, Any]]:
    """Count each reviewer's labels, other answers and conflicts, by their last answer for each node."""
    counts: dict[str, Counter[str | None]] = defaultdict(Counter)
    for row in {(row.by, row.node_index): row for row in people.history if row.is_answer}.values():
        counts[row.by]["labels" if row.label else row.status] += 1
    disputed = Counter(vote.by for votes in people.votes_on(IN_CONFLICT).values() for vote in votes)
    return [
        {"by": by, **{name: tally[name] for name in ("labels", CANNOT_JUDGE, WITHDRAWN)}, "conflicts": disputed[by]}
        for by, tally in counts.items()
        if set(tally) != {WITHDRAWN}  # That is all that is left under a name that was corrected.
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


def remarks(people: People) -> dict[str, list[Remark]]:
    """Return the open conflicts, the settled ones and the notes. Each list ends with the latest."""
    said = answers_by_node(people)
    conflicts = people.nodes(IN_CONFLICT)
    found = {
        "Disagreements that nobody has settled": sorted(conflicts),
        "Labels that were looked at again": [
            node for node, rows in said.items() if node not in conflicts and any(row.settles for row in rows)
        ],
        "Notes": [node for node, rows in said.items() if any(row.note for row in rows)],
    }
    ids = people.rows["node_id"]
    return {
        title + f", the last {_REMARKS} of {len(nodes):,}" * (len(nodes) > _REMARKS): [
            Remark(node, ids[said[node][0].place].as_py(), said[node]) for node in nodes[-_REMARKS:]
        ]
        for title, nodes in found.items()
        if nodes
    }


def answers_by_node(people: People) -> dict[int, list[Label]]:
    """Return what each person last said of each node, and what they had said before it was looked at again."""
    last = {(row.node_index, row.by, bool(row.settles)): row for row in people.history if row.is_answer or row.note}
    said = defaultdict(list)
    for row in sorted(last.values(), key=lambda row: row.place):
        if row.status != WITHDRAWN or row.note:
            said[row.node_index].append(row)
    return dict(said)


def _kappa(labels: list[tuple[int, int]]) -> dict[str, Any]:
    """Return the agreement and Cohen's kappa. Kappa is None if both reviewers always give the same one class."""
    same = sum(one == other for one, other in labels) / len(labels)
    first, second = map(Counter, zip(*labels, strict=True))
    chance = sum(count * second[label] for label, count in first.items()) / len(labels) ** 2
    return {"nodes": len(labels), "agreement": same, "kappa": (same - chance) / (1 - chance) if chance < 1 else None}
