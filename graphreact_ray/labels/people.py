"""What people's annotations mean for a run: which it ships, which teach, which are certain, and which measure it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphreact_ray.labels.annotations import (
    AUDIT,
    CANNOT_JUDGE,
    CHECKED,
    DISPUTED,
    OPENING,
    PERSON,
    REVIEW,
    WITHDRAWN,
    among,
    just_now,
    tabulate,
)
from graphreact_ray.labels.audit import UNANSWERED, WAITING, Draw
from graphreact_ray.labels.conflicts import conflict_winners
from graphreact_ray.labels.space import NO_ANSWER, NO_CLASS, LabelSpace, as_lists
from graphreact_ray.labels.votes import Label, labels_in, leader, votes_in

Votes = dict[int, list[Label]]  # by node
MOST_IN_CONFLICT = 0.8  # the confidence of a label that somebody disputes


class Verdict(NamedTuple):
    """A person's label that is not certain."""

    label: int
    confidence: float
    rival: int = NO_ANSWER


@dataclass(frozen=True, eq=False)
class People:
    """In its mappings, a label is its `LabelSpace.code`, by node number."""

    space: LabelSpace
    rows: pa.Table  # in the order added
    draws: dict[int, Draw]  # by seed

    def with_rows(self, rows: pa.Table) -> "People":
        return replace(self, rows=pa.concat_tables([self.rows, rows]))

    def with_evidence(self, rows: pa.Table) -> "People":
        """`rows` take the place of all earlier evidence. What differs is added, and what is gone is withdrawn.

        An earlier run's audit goes on measuring if this run has its draw. Otherwise its labels are like a review's.
        """
        drawn = {(seed, node) for seed, draw in self.draws.items() for node in draw.nodes}
        audited = {(row.audit, row.node_index, row.by) for row in self.log}
        given = labels_in(rows)
        measuring = [row for row in given if (row.audit, row.node_index) in drawn]
        before = {(row.node_index, row.by): row for row in self.said if not row.is_learned}
        now = {
            (row.node_index, row.by): replace(row, purpose=CHECKED) if row.purpose == AUDIT else row
            for row in given
            if (row.audit, row.node_index) not in drawn
        }
        held = {(key, row.label, row.purpose) for key, row in before.items()}
        new = [row for key, row in now.items() if (key, row.label, row.purpose) not in held]
        gone = _taken(self.rows, (row for key, row in before.items() if row.label and key not in now))
        withdrawn = {"label": None, "confidence": None, "status": WITHDRAWN} | just_now(self.space)
        withdrawn |= dict.fromkeys(("probabilities", *OPENING))
        added = [
            tabulate(rows.schema, _taken(rows, new), purpose=[row.purpose for row in new], kind=PERSON, audit=None),
            tabulate(rows.schema, gone, **withdrawn),
            _taken(rows, (row for row in measuring if (row.audit, row.node_index, row.by) not in audited)),
        ]
        return self.with_rows(pa.concat_tables(added))

    @cached_property
    def said(self) -> list[Label]:
        return labels_in(self.rows)

    @cached_property
    def log(self) -> list[Label]:
        """All that was given to `learn`."""
        return [row for row in self.said if row.is_learned]

    @cached_property
    def votes(self) -> Votes:
        """The labels that count."""
        return _votes(self.said)

    @cached_property
    def unaudited(self) -> Votes:
        """Those that would count if there had been no audit."""
        return _votes(row for row in self.said if row.purpose != AUDIT) if self._audited else self.votes

    @cached_property
    def open_votes(self) -> list[Label]:
        """One for each node whose label a change of the classes has left open, unless a review has settled it."""
        if not any(row.is_open for row in self.said):
            return []
        found = _votes((row for row in self.said if row.purpose != AUDIT), is_open=True)
        return [leader(votes) for node, votes in found.items() if node not in self.unaudited]

    @cached_property
    def open(self) -> pa.Table:
        return _taken(self.rows, self.open_votes)

    @cached_property
    def labels(self) -> dict[int, int]:
        return self._leading(self.votes)

    @cached_property
    def conflicts(self) -> Votes:
        """Nodes on which reviewers disagree, and that nobody has settled."""
        return {node: votes for node, votes in self.votes.items() if self._differ(votes)}

    def number(self, row: Label) -> int:
        return self.space.code(str(row.label))

    def shipped(
        self, verdicts: Mapping[int, Verdict] | None = None, expected: Mapping[int, np.ndarray] | None = None
    ) -> pa.Table:
        """A row for each labelled node, with `probabilities` where the label is not certain.

        `verdicts` say what the evidence makes of labels that no audit has checked. Without one, the votes decide,
        and a tie goes by the run's own probabilities for the node, which are in `expected`.
        """
        winners = conflict_winners(self.space, self.votes, expected or {})
        doubted = {node: self._by_vote(votes, winners.get(node)) for node, votes in self.conflicts.items()}
        for node, verdict in (verdicts or {}).items():
            if self.votes.get(node) == self.unaudited[node]:
                doubted[node] = verdict
        chosen = [
            leader([vote for vote in votes if node not in doubted or self.number(vote) == doubted[node].label])
            for node, votes in self.votes.items()
        ]
        places = {node: place for place, node in enumerate(doubted)}
        probabilities = as_lists(doubtful(self.space, doubted.values()))
        probabilities = probabilities.take(pa.array(map(places.get, self.votes), pa.int64()))
        status = [DISPUTED if node in self.conflicts else None for node in self.votes]
        rows = tabulate(self.rows.schema, _taken(self.rows, chosen), probabilities=probabilities, status=status)
        return pa.concat_tables([self.open.filter(~among(list(self.votes))), rows])

    def learned(self, *purposes: str) -> dict[int, int]:
        return self._leading(_votes(row for row in self.log if row.purpose in purposes))

    @cached_property
    def skipped(self) -> list[int]:
        """Nodes that were left out or could not be judged, and have no label since."""
        return list({row.node_index for row in self.log if not row.label and row.status != WITHDRAWN} - {*self.votes})

    @cached_property
    def checked(self) -> set[int]:
        """Nodes whose label is a person's answer to a run's question, and is undisputed. Those are taken as right."""
        return {
            row.node_index
            for row in self.said
            if row.is_asked and row.node_index not in self.conflicts
            for vote in self.votes.get(row.node_index, ())
            if (vote.by, vote.label) == (row.by, row.label) and (row.is_learned or row is vote)
        }

    @cached_property
    def teaching(self) -> dict[int, int]:
        """The student must know a drawn node no better than it did at the draw, or the audit would flatter it."""
        uniform = (draw for draw in self.draws.values() if not draw.of_class)
        held_out = {node for draw in uniform for node in self.sample(draw) if node not in draw.given}
        taught = self._leading(self.unaudited).items()
        return {node: label for node, label in taught if label != NO_CLASS and node not in held_out}

    @property
    def taught(self) -> int:
        """How many of the labels that teach came through `learn`."""
        return sum(any(vote.is_learned for vote in self.unaudited[node]) for node in self.teaching)

    @property
    def has_taught(self) -> bool:
        """Whether `learn` has changed the student, also with labels that were withdrawn since."""
        return bool(self.taught) or any(row.status == WITHDRAWN and row.purpose != AUDIT for row in self.log)

    def audits(self, of_class: str | None = None) -> list[int]:
        """For each answer to an audit of all nodes, or of one class, the seed of its draw."""
        return [seed for seed in self._audited if self.draws[seed].of_class == of_class]

    @cached_property
    def audit(self) -> Draw | None:
        """The draw that was answered last. It alone speaks for the run."""
        return self.draws[seeds[-1]] if (seeds := self.audits()) else None

    def rank(self, draw: Draw) -> int:
        """Its number among the audits that have been answered, with those of the runs that this one goes on from."""
        earlier = max((other.earlier for other in self.draws.values() if other.of_class == draw.of_class), default=0)
        return earlier + list(dict.fromkeys([*self.audits(draw.of_class), draw.seed])).index(draw.seed) + 1

    def sample(self, draw: Draw) -> list[int]:
        """The drawn nodes, but for those that a review had been offered before, and has labelled since."""
        return [node for node in draw.nodes if node not in self._reviewed]

    def answers(self, draw: Draw) -> dict[int, int]:
        """In the order drawn, for every node up to the last that was answered. Auditors who disagree give no answer."""
        rows = [row for row in self.log if row.audit == draw.seed]
        said = {row.node_index: UNANSWERED for row in rows if row.status == CANNOT_JUDGE}
        for node, votes in _votes(rows).items():
            said[node] = UNANSWERED if self._differ(votes) else self.number(votes[0])
        sample = self.sample(draw)
        waiting = dict.fromkeys(draw.waiting, WAITING)
        return {node: said.get(node, waiting.get(node, UNANSWERED)) for node in sample[: reach(sample, said)]}

    def changed_since(self, draw: Draw) -> set[int]:
        """Nodes whose given label has come, gone, changed or been disputed since the draw, unseen by the audit."""
        changed = {node for node, _ in self._leading(self.unaudited).items() ^ draw.given.items()}
        changed |= {node for node, votes in self.unaudited.items() if self._differ(votes)}
        return changed - self.checked - set(draw.outside)

    def warnings(self) -> list[str]:
        unseen = set(self.audit.outside) - self.checked - self.conflicts.keys() if self.audit else set()
        counted = {
            "Nodes on which reviewers disagree: {:,}. Their labels are not certain, and no promise accepts them, until "
            "somebody settles them with `review --suspects`.": len(self.conflicts),
            "The audit does not speak for the nodes that were out for review when it was drawn ({:,}). Review them, or "
            "draw a fresh audit with --seed.": len(unseen),
        }
        return [sentence.format(count) for sentence, count in counted.items() if count]

    @cached_property
    def _audited(self) -> list[int]:
        return [row.audit for row in self.log if row.is_answer and row.audit is not None and not row.settles]

    @cached_property
    def _reviewed(self) -> dict[int, int]:
        return self.learned(REVIEW)

    def _leading(self, votes: Votes) -> dict[int, int]:
        return {node: self.number(leader(each)) for node, each in votes.items()}

    def _differ(self, votes: list[Label]) -> bool:
        return len(votes) > 1 and len(set(map(self.number, votes))) > 1

    def _by_vote(self, votes: list[Label], winner: Label | None) -> Verdict:
        label, numbers = self.number(winner or leader(votes)), list(map(self.number, votes))
        rival = max((number for number in numbers if number != label), key=numbers.count)
        return Verdict(label, min(numbers.count(label) / len(numbers), MOST_IN_CONFLICT), rival)


def doubtful(space: LabelSpace, verdicts: Iterable[Verdict]) -> np.ndarray:
    """Probabilities in which the person's label stays the likeliest, however little it is believed."""
    listed = list(verdicts)
    first, second = space.named(each.label for each in listed), space.named(each.rival for each in listed)
    best = np.maximum([each.confidence for each in listed], 1.02 / len(space)).reshape(-1, 1)
    if space.multi_label:  # The rival's own tags are too unlikely to be chosen.
        return np.asarray(np.where(first, best, second * best / (4 + second.sum(1, keepdims=True))), np.float32)
    probabilities = best * first + np.minimum(1 - best, best / 1.01) * second
    others = 1 - first - second
    probabilities += others * (1 - probabilities.sum(1, keepdims=True)) / np.maximum(others.sum(1, keepdims=True), 1)
    return np.asarray(np.maximum(probabilities, 0) * first.any(1, keepdims=True), np.float32)


def reach(order: list[int], nodes: Collection[int]) -> int:
    """How far into the order the last of the nodes lies."""
    return max((place for place, node in enumerate(order, 1) if node in nodes), default=0)


def _votes(rows: Iterable[Label], is_open: bool = False) -> Votes:
    histories = defaultdict(list)
    for row in rows:
        histories[row.node_index].append(row)
    found = {
        node: [vote for vote in votes_in(histories[node]) if vote.is_open == is_open] for node in sorted(histories)
    }
    return {node: votes for node, votes in found.items() if votes}


def _taken(rows: pa.Table, labels: Iterable[Label]) -> pa.Table:
    return rows.take(pa.array([label.place for label in labels], pa.int64()))
