"""Which of the things that people said about one node still count."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, fields

import pyarrow as pa

from graphreact_ray.labels.annotations import AUDIT, CANNOT_JUDGE, GIVEN, KNOWN, REVIEW, WITHDRAWN
from graphreact_ray.labels.change import are_open

LEARNED = (REVIEW, AUDIT, GIVEN)  # the purposes of what came through `learn`


@dataclass(frozen=True)
class Label:
    """One of people's annotations. Times are in milliseconds."""

    node_index: int
    label: str | None
    purpose: str | None
    by: str = ""
    time: int = 0  # when it was said
    status: str | None = None  # why it has no label
    second_label: str | None = None
    note: str | None = None
    round: int | None = None  # the review that asked for it
    audit: int | None = None  # the seed of the draw that it answers
    settles: int | None = None  # The person was shown the labels that had been given by this time.
    file: str | None = None
    file_digest: str | None = None  # of the labels in that file, by which a renamed copy is known
    place: int = -1  # among the run's rows
    is_open: bool = False  # whether the classes have changed since, so that it may mean several

    @property
    def is_learned(self) -> bool:
        return self.purpose in LEARNED

    @property
    def is_asked(self) -> bool:
        return self.purpose not in (KNOWN, GIVEN)

    @property
    def is_named(self) -> bool:
        """Whether `by` is more than the name of its file, with or without the folders that lead to it."""
        return not (self.file and f"/{self.file}".casefold().endswith(f"/{self.by}".casefold()))

    @property
    def is_answer(self) -> bool:
        """Whether it takes the place of the person's earlier label. A row that was passed over does not."""
        return bool(self.label) or self.status in (CANNOT_JUDGE, WITHDRAWN)


Votes = dict[int, list[Label]]  # By node.
STORED = [field.name for field in fields(Label) if field.name not in ("place", "is_open")]


def labels_in(rows: pa.Table) -> list[Label]:
    times = {"time": rows["time"].cast(pa.int64()).fill_null(0), "settles": rows["settles"].cast(pa.int64())}
    columns = (times.get(name, rows[name]).to_pylist() for name in STORED)
    return list(map(Label, *columns, range(len(rows)), are_open(rows).tolist()))


def votes_in(history: list[Label]) -> list[Label]:
    """Each person's last label, unless another's outranks it; the oldest first. `history` is in the order stored."""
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
    """The latest of the commonest label. A later file with no name is most likely a correction, so it leads."""
    if not votes[-1].is_named:
        return votes[-1]
    return max(reversed(votes), key=lambda vote: sum(other.label == vote.label for other in votes))


def votes_by_node(rows: Iterable[Label], is_open: bool = False) -> Votes:
    """In ascending order. By default it leaves out the labels that a change of the classes has left open."""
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
    """The rows that some of `labels_in(rows)` stand for."""
    return rows.take(pa.array([label.place for label in labels], pa.int64()))
