"""What people's annotations mean for a run, as one table with a row for each node, and a filter for each use."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.labels.annotations import AUDIT, REVIEW, WITHDRAWN
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.space import NO_CLASS, LabelSpace
from graphreact_ray.labels.votes import Label, Votes, labels_in, leader, leading_labels, rows_at, votes_by_node

# `People.table` has two columns of labels. The student must never learn from an audit, so it uses the second.
LABEL = "label"
LABEL_BEFORE_AUDIT = "label_before_audit"

IS_LABELLED = pc.field(LABEL).is_valid()
WAS_LABELLED_BEFORE_AUDIT = pc.field(LABEL_BEFORE_AUDIT).is_valid()
IN_CONFLICT = pc.field("in_conflict")  # Reviewers disagree, and nobody has settled it.
IS_CHECKED = pc.field("is_checked")  # The run asked a person, and nobody disputes the answer.
IS_REVIEWED = pc.field("is_reviewed")  # The node was labelled in one of this run's reviews.
IS_SKIPPED = pc.field("is_skipped")  # The node was skipped or could not be judged, and still has no label.
TEACHES = pc.field("teaches")  # The student learns from the node's label.
TEACHES_SINCE_LEARN = TEACHES & pc.field("came_by_learn")
CHANGED_THE_STUDENT = TEACHES_SINCE_LEARN | pc.field("was_withdrawn")


@dataclass(frozen=True, eq=False)
class People:
    """All that people have said in one run, and the audits that it has drawn."""

    space: LabelSpace
    rows: pa.Table  # People's annotations, in the order in which they were added.
    draws: dict[int, Draw]  # The audits, by their seeds.

    def with_rows(self, rows: pa.Table) -> "People":
        return replace(self, rows=pa.concat_tables([self.rows, rows]))

    def nodes(self, where: pc.Expression) -> set[int]:
        return set(self.table.filter(where)["node_index"].to_pylist())

    def labels(self, where: pc.Expression = IS_LABELLED, column: str = LABEL) -> dict[int, int]:
        """Return the `LabelSpace.code` of the label of each node that passes the filter, by ascending node."""
        rows = self.table.filter(where)
        return dict(zip(rows["node_index"].to_pylist(), map(self.space.code, rows[column].to_pylist()), strict=True))

    def votes_on(self, where: pc.Expression) -> Votes:
        return {node: self.votes[node] for node in sorted(self.nodes(where))}

    @cached_property
    def table(self) -> pa.Table:
        """A row for each node that anybody has said anything about. The filters above explain its columns."""
        nodes = sorted({row.node_index for row in self.history})
        before_audit = leading_labels(self.votes_before_audit)
        conflicts = {node for node, votes in self.votes.items() if self.differ(votes)}
        reviewed = votes_by_node(row for row in self.learned if row.purpose == REVIEW).keys()
        # The student must not learn a node's label after an audit drew it, or the audit would overrate the student.
        uniform = (draw for draw in self.draws.values() if not draw.of_class)
        held_out = {node for draw in uniform for node in draw.nodes if node not in draw.given} - reviewed
        unlabelled = [row for row in self.learned if not row.label]
        flagged = {
            "in_conflict": conflicts,
            "is_checked": self._answered_when_asked() - conflicts,
            "is_reviewed": reviewed,
            "is_skipped": {row.node_index for row in unlabelled if row.status != WITHDRAWN} - self.votes.keys(),
            "teaches": {node for node, label in before_audit.items() if self.space.code(label) != NO_CLASS} - held_out,
            "came_by_learn": {
                node for node, votes in self.votes_before_audit.items() if any(vote.is_learned for vote in votes)
            },
            "was_withdrawn": {row.node_index for row in unlabelled if row.status == WITHDRAWN and row.purpose != AUDIT},
        }
        labels = {LABEL: leading_labels(self.votes), LABEL_BEFORE_AUDIT: before_audit}
        columns = {name: pa.array(map(by_node.get, nodes), pa.string()) for name, by_node in labels.items()}
        columns |= {name: pa.array([node in marked for node in nodes], pa.bool_()) for name, marked in flagged.items()}
        return pa.table({"node_index": pa.array(nodes, pa.int64()), **columns})

    @cached_property
    def history(self) -> list[Label]:
        """All of `rows`, as `Label` objects."""
        return labels_in(self.rows)

    @cached_property
    def learned(self) -> list[Label]:
        """The annotations that were given to `learn`, as opposed to those from `evidence.labels`."""
        return [row for row in self.history if row.is_learned]

    @cached_property
    def votes(self) -> Votes:
        """The labels that still count."""
        return votes_by_node(self.history)

    @cached_property
    def votes_before_audit(self) -> Votes:
        """The labels that would count if there had been no audit."""
        return votes_by_node(row for row in self.history if row.purpose != AUDIT) if self.audited else self.votes

    @cached_property
    def open_labels(self) -> list[Label]:
        """The leading label of each node that a change of the classes left ambiguous, unless a review settled it."""
        if not any(row.is_open for row in self.history):
            return []
        found = votes_by_node((row for row in self.history if row.purpose != AUDIT), is_open=True)
        return [leader(votes) for node, votes in found.items() if node not in self.votes_before_audit]

    @cached_property
    def audited(self) -> list[Draw]:
        """For each answer to an audit, in order, the draw that it answers."""
        answers = (row for row in self.learned if row.is_answer and not row.settles)
        return [self.draws[row.audit] for row in answers if row.audit is not None]

    @cached_property
    def audit(self) -> Draw | None:
        """The most recently answered audit of all classes. The run's reported accuracy comes from this audit alone."""
        return next((draw for draw in reversed(self.audited) if not draw.of_class), None)

    def rows_of(self, labels: Iterable[Label]) -> pa.Table:
        return rows_at(self.rows, labels)

    def code(self, label: Label) -> int:
        return self.space.code(str(label.label))

    def differ(self, votes: list[Label]) -> bool:
        return len(votes) > 1 and len(set(map(self.code, votes))) > 1

    def _answered_when_asked(self) -> set[int]:
        """Return the nodes with a vote that was given when the run asked, even if it was later repeated unasked."""
        return {
            row.node_index
            for row in self.history
            if row.is_asked
            for vote in self.votes.get(row.node_index, ())
            if (vote.by, vote.label) == (row.by, row.label) and (row.is_learned or row is vote)
        }
