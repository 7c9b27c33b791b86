"""The one label that each node gets from people, and how sure that is where they disagree or are doubted."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphreact_ray.labels.annotations import DISPUTED, tabulate
from graphreact_ray.labels.people import IN_CONFLICT, People
from graphreact_ray.labels.space import NO_ANSWER, LabelSpace, as_lists
from graphreact_ray.labels.votes import Label, leader

MOST_IN_CONFLICT = 0.8  # The highest confidence of a label that somebody disputes.


class Verdict(NamedTuple):
    """A person's label that is not certain."""

    label: int
    confidence: float
    rival: int = NO_ANSWER


def final_labels(
    people: People, verdicts: Mapping[int, Verdict] | None = None, expected: Mapping[int, np.ndarray] | None = None
) -> pa.Table:
    """Return one annotation for each node that people labelled, with `probabilities` where the label is not certain.

    `verdicts` has the student's judgement of labels that no audit has checked. For a node with no verdict the votes
    decide, and a tie is broken by the run's probabilities for that node, which are in `expected`.
    """
    conflicts = people.votes_on(IN_CONFLICT)
    winners = conflict_winners(people.space, people.votes, expected or {})
    doubted = {node: _by_vote(people, votes, winners.get(node)) for node, votes in conflicts.items()}
    for node, verdict in (verdicts or {}).items():
        if people.votes.get(node) == people.votes_before_audit[node]:
            doubted[node] = verdict
    chosen = [
        leader([vote for vote in votes if node not in doubted or people.code(vote) == doubted[node].label])
        for node, votes in people.votes.items()
    ]
    places = {node: place for place, node in enumerate(doubted)}
    probabilities = as_lists(verdict_probabilities(people.space, doubted.values()))
    probabilities = probabilities.take(pa.array(map(places.get, people.votes), pa.int64()))
    status = [DISPUTED if node in conflicts else None for node in people.votes]
    rows = tabulate(people.rows.schema, people.rows_of(chosen), probabilities=probabilities, status=status)
    still_open = people.rows_of(label for label in people.open_labels if label.node_index not in people.votes)
    return pa.concat_tables([still_open, rows])


def verdict_probabilities(space: LabelSpace, verdicts: Iterable[Verdict]) -> np.ndarray:
    """Return a row of probabilities for each verdict. Its label stays the likeliest, however low its confidence."""
    listed = list(verdicts)
    labels, rivals = space.named(each.label for each in listed), space.named(each.rival for each in listed)
    confidence = np.maximum([each.confidence for each in listed], 1.02 / len(space)).reshape(-1, 1)
    return space.with_rivals(labels, confidence, rivals)


def _by_vote(people: People, votes: list[Label], winner: Label | None) -> Verdict:
    label, codes = people.code(winner or leader(votes)), list(map(people.code, votes))
    rival = max((code for code in codes if code != label), key=codes.count)
    return Verdict(label, min(codes.count(label) / len(codes), MOST_IN_CONFLICT), rival)


def conflict_winners(
    space: LabelSpace, votes: Mapping[int, list[Label]], expected: Mapping[int, np.ndarray]
) -> dict[int, Label]:
    """Return the winning vote for the disputed nodes in `expected`, which holds the run's probabilities for each.

    `votes` has all the votes that count, by node. The commonest label wins. In a tie, the run's probability of each
    label is combined with its reviewers' records. A record counts how many of a reviewer's labels the run finds less
    likely than another reviewer's. A node is left out if its last vote names no reviewer, since that is a correction.
    """
    odds = {
        node: {vote.label: space.log_probability(str(vote.label), probabilities) for vote in votes[node]}
        for node, probabilities in expected.items()
    }
    given = Counter(vote.by for each in votes.values() for vote in each)
    lost = Counter(
        vote.by
        for node, by_label in odds.items()
        for vote in votes[node]
        if by_label[vote.label] < max(by_label.values())
    )
    records = {by: math.log((count - lost[by] + 1) / (lost[by] + 1)) for by, count in given.items()}

    def support(vote: Label) -> tuple[int, float]:
        alike = [other for other in votes[vote.node_index] if other.label == vote.label]
        return len(alike), odds[vote.node_index][vote.label] + sum(records[other.by] for other in alike)

    return {node: max(reversed(votes[node]), key=support) for node in expected if votes[node][-1].is_named}
