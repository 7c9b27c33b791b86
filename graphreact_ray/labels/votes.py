"""Which of people's labels for a node still count, after corrections and withdrawals. Those are its votes.

Nothing that people said is deleted. The student is often wrong where it contradicts a person, so it may lower a label's
confidence, and only a person changes the label.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, fields

import pyarrow as pa

from graphreact_ray.labels.annotations import AUDIT, CANNOT_JUDGE, GIVEN, KNOWN, REVIEW, WITHDRAWN
from graphreact_ray.labels.change import are_open

LEARNED = (REVIEW, AUDIT, GIVEN)  # These are the purposes of the labels that were given to `learn`.


@dataclass(frozen=True)
class Label:
    """One of people's annotations. Times are in milliseconds."""

    node_index: int
    label: str | None
    purpose: str | None
    by: str = ""
    time: int = 0  # When the person gave it.
    status: str | None = None  # Why it has no label.
    second_label: str | None = None
    note: str | None = None
    round: int | None = None  # The round of review that asked for it.
    audit: int | None = None  # The seed of the audit that it answers.
    settles: int | None = None  # The person was shown the labels that had been given by this time.
    file: str | None = None
    file_digest: str | None = None  # A digest of the labels in `file`, by which a renamed copy is recognised.
    place: int = -1  # Its position in the table that it was read from.
    is_open: bool = False  # Whether the classes have changed since, so that the label may now mean several of them.

    @property
    def is_learned(self) -> bool:
        return self.purpose in LEARNED

    @property
    def is_asked(self) -> bool:
        return self.purpose not in (KNOWN, GIVEN)

    @property
    def is_named(self) -> bool:
        """Whether `by` names a reviewer, and not just the label's file, with or without its folders."""
        return not (self.file and f"/{self.file}".casefold().endswith(f"/{self.by}".casefold()))

    @property
    def is_answer(self) -> bool:
        """Whether this row replaces the person's earlier label. A skipped row does not."""
        return bool(self.label) or self.status in (CANNOT_JUDGE, WITHDRAWN)


Votes = dict[int, list[Label]]  # The labels that still count, by node.
STORED = [field.name for field in fields(Label) if field.name not in ("place", "is_open")]


def labels_in(rows: pa.Table) -> list[Label]:
    times = {"time": rows["time"].cast(pa.int64()).fill_null(0), "settles": rows["settles"].cast(pa.int64())}
    columns = (times.get(name, rows[name]).to_pylist() for name in STORED)
    return list(map(Label, *columns, range(len(rows)), are_open(rows).tolist()))


def votes_in(history: list[Label]) -> list[Label]:
    """Return each person's last label for one node, oldest first, without those that another's label outranks.

    `history` must be in the order in which it was stored.
    """
    last = {(row.by, row.is_learned): row for row in history if row.is_answer}
    votes = [row for row in last.values() if row.label and (row.is_learned or (row.by, True) not in last)]
    if len(votes) < 2:
        return votes
    voters = {row.by for row in votes}
    rivals = [row for row in history if row.label and row.by in voters and (row.is_learned or row in votes)]
    standing = [row for row in votes if not any(_outranks(rival, row) for rival in rivals if rival.by != row.by)]
    return sorted(standing or votes, key=lambda row: (row.time, row.place))


def _outranks(rival: Label, row: Label) -> bool:
    if row.purpose == KNOWN:
        return rival.purpose != KNOWN
    if rival.purpose == AUDIT and row.purpose == GIVEN and row.time <= rival.time:
        return True
    return rival.settles is not None and row.time <= rival.settles and (row.settles or 0) < rival.settles


def leader(votes: list[Label]) -> Label:
    """Return the latest vote for the commonest label.

    If the last vote names no reviewer, it wins instead, since such a file is most likely a correction.
    """
    if not votes[-1].is_named:
        return votes[-1]
    return max(reversed(votes), key=lambda vote: sum(other.label == vote.label for other in votes))


def votes_by_node(rows: Iterable[Label], is_open: bool = False) -> Votes:
    """Return the votes by ascending node.

    Labels that a change of the classes has made ambiguous are left out. With `is_open`, only those are returned.
    """
    histories = defaultdict(list)
    for row in rows:
        histories[row.node_index].append(row)
    found = {
        node: [vote for vote in votes_in(histories[node]) if vote.is_open == is_open] for node in sorted(histories)
    }
    return {node: votes for node, votes in found.items() if votes}


def leading_labels(votes: Votes) -> dict[int, str]:
    return {node: str(leader(each).label) for node, each in votes.items()}


def rows_at(rows: pa.Table, labels: Iterable[Label]) -> pa.Table:
    """Return the table rows of these labels, which must come from `labels_in(rows)`."""
    return rows.take(pa.array([label.place for label in labels], pa.int64()))
