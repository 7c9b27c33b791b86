"""What people's annotations mean for a run: which it ships, which teach, which are certain, and which measure it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.labels.annotations import AUDIT, GIVEN, HAS_LABEL, KNOWN, REVIEW, among, just_now, latest, tabulate
from graphreact_ray.labels.audit import UNANSWERED, Draw
from graphreact_ray.labels.space import NO_CLASS, LabelSpace

LEARNED = (REVIEW, AUDIT, GIVEN)
_IS_LEARNED = pc.field("purpose").isin(LEARNED)


@dataclass(frozen=True)
class Label:
    """One of people's annotations."""

    node_index: int
    label: str | None  # None for a node that the person left out, or that the evidence no longer lists
    purpose: str | None
    audit: int | None = None  # the seed of the draw that it answers
    file: str | None = None
    file_digest: str | None = None  # of the labels in that file, by which a renamed copy is known


@dataclass(frozen=True, eq=False)
class People:
    """In its mappings, a label is a class number or `NO_CLASS`, by node number."""

    space: LabelSpace
    rows: pa.Table  # in the order added
    draws: dict[int, Draw]  # by seed

    def with_rows(self, rows: pa.Table) -> "People":
        return replace(self, rows=pa.concat_tables([self.rows, rows]))

    def with_evidence(self, rows: pa.Table) -> "People":
        """`rows` take the place of all earlier evidence. What differs is added, and what is gone is withdrawn."""
        before = {(row.node_index, row.label, row.purpose) for row in _labels(self._evidence)}
        is_new = [(row.node_index, row.label, row.purpose) not in before for row in _labels(rows)]
        gone = self._evidence.filter(~among(rows["node_index"].to_pylist()))
        withdrawn = tabulate(self.rows.schema, gone, label=None, confidence=None, **just_now(self.space))
        return self.with_rows(rows.filter(pa.array(is_new, pa.bool_()))).with_rows(withdrawn)

    @cached_property
    def standing(self) -> pa.Table:
        """Each node's label: the last that was learned, or else that of the evidence."""
        return latest(pa.concat_tables([self._evidence, self.rows.filter(_IS_LEARNED & HAS_LABEL)]))

    @cached_property
    def labels(self) -> dict[int, int]:
        return self._by_node(_labels(self.standing))

    @cached_property
    def known(self) -> dict[int, int]:
        """Those of the evidence."""
        return self._by_node(_labels(self._evidence))

    @cached_property
    def log(self) -> list[Label]:
        """All that was given to `learn`."""
        return _labels(self.rows.filter(_IS_LEARNED))

    def learned(self, *purposes: str) -> dict[int, int]:
        return self._by_node(row for row in self.log if row.purpose in purposes)

    @property
    def skipped(self) -> list[int]:
        """Nodes that were left out, and have no label since."""
        return list({row.node_index for row in self.log} - self.learned(*LEARNED).keys())

    @cached_property
    def checked(self) -> set[int]:
        """Nodes whose label is a person's answer to a run's question about them. Only those are taken to be right."""
        asked = [row for row in (*_labels(self._evidence), *self.log) if row.purpose not in (KNOWN, GIVEN)]
        return {row.node_index for row in asked if row.label and self.labels[row.node_index] == self._number(row)}

    @cached_property
    def teaching(self) -> dict[int, int]:
        """The student must know a drawn node no better than it did at the draw, or the audit would flatter it."""
        held_out = {node for draw in self.draws.values() for node in self.sample(draw) if node not in draw.given}
        taught = sorted(self._unaudited.items())
        return {node: label for node, label in taught if label != NO_CLASS and node not in held_out}

    @property
    def taught(self) -> int:
        """How many of the labels that teach came through `learn`."""
        return len(self.teaching.keys() & self.learned(REVIEW, GIVEN).keys())

    @cached_property
    def audits(self) -> list[int]:
        """For each answer to an audit, the seed of its draw."""
        return [row.audit for row in self.log if row.label and row.audit is not None]

    @property
    def audit(self) -> Draw | None:
        """The draw that was answered last. It alone speaks for the run."""
        return self.draws[self.audits[-1]] if self.audits else None

    def sample(self, draw: Draw) -> list[int]:
        """The drawn nodes, but for those that a review had been offered before, and has labelled since."""
        reviewed = self.learned(REVIEW)
        return [node for node in draw.nodes if node not in reviewed]

    def answers(self, draw: Draw) -> dict[int, int]:
        """In the order drawn, for every node up to the last that was answered."""
        said = self._by_node(row for row in self.log if row.audit == draw.seed)
        sample = self.sample(draw)
        return {node: said.get(node, UNANSWERED) for node in sample[: reach(sample, said)]}

    def changed_since(self, draw: Draw) -> set[int]:
        """Nodes whose given label has come, gone or changed since the draw. The audit has not seen it."""
        changed = {node for node, _ in self._unaudited.items() ^ draw.given.items()}
        return changed - self.checked - set(draw.outside)

    @cached_property
    def _evidence(self) -> pa.Table:
        return latest(self.rows.filter(~_IS_LEARNED)).filter(HAS_LABEL)

    @cached_property
    def _unaudited(self) -> dict[int, int]:
        return self.known | self.learned(REVIEW, GIVEN)

    def _by_node(self, rows: Iterable[Label]) -> dict[int, int]:
        return {row.node_index: self._number(row) for row in rows if row.label}

    def _number(self, row: Label) -> int:
        return self.space.number_of[str(row.label)]


def reach(order: list[int], nodes: Collection[int]) -> int:
    """How far into the order the last of the nodes lies."""
    return max((place for place, node in enumerate(order, 1) if node in nodes), default=0)


def _labels(rows: pa.Table) -> list[Label]:
    return list(map(Label, *(rows[field.name].to_pylist() for field in fields(Label))))
