"""What people have said that the guide should learn from. An audit's labels and notes are never among it."""

from dataclasses import dataclass

import numpy as np

from graphreact_ray.labels.annotations import AUDIT, HAS_LABEL, IS_OPEN, OPEN_COLUMNS, aligned, annotated_by
from graphreact_ray.labels.people import IN_CONFLICT, LABEL_BEFORE_AUDIT, TEACHES, People
from graphreact_ray.run.store import ANNOTATIONS
from graphreact_ray.storage import fingerprint
from graphreact_ray.student.learning import Learner


@dataclass(frozen=True)
class Remark:
    """A person's label or note for one node."""

    node: int
    label: str  # It is empty if the person only left a note.
    note: str

    @property
    def digest(self) -> str:
        return fingerprint(self.node, self.label, self.note)


@dataclass(frozen=True)
class Case:
    """A remark, beside what the node got without it."""

    remark: Remark
    answer: str  # The teacher's answer, or the class that the guide alone suggests if the teacher was not asked.
    is_answered: bool
    confused: list[str]  # The classes that the case puts in question. There are none if all agree.


def remarks_of(people: People) -> list[Remark]:
    """Return the labels that teach and that nobody disputes, and the notes, by ascending node."""
    labels = people.labels(TEACHES, LABEL_BEFORE_AUDIT)
    held_out = {node for draw in people.draws.values() if not draw.of_class for node in draw.nodes} - labels.keys()
    before_audit = (row for row in people.history if row.purpose != AUDIT)
    last_rows = {(row.node_index, row.by): row for row in before_audit if row.is_answer or row.note}
    notes = {node: row.note for (node, _), row in last_rows.items() if row.note and node not in held_out}
    disputed = {node for node in people.nodes(IN_CONFLICT) if people.differ(people.votes_before_audit.get(node, []))}
    return [
        Remark(node, people.space.label_of(labels[node]) if node in labels else "", notes.get(node, ""))
        for node in sorted((labels.keys() | notes.keys()) - disputed)
    ]


def cases_of(remarks: list[Remark], learner: Learner, teacher: str) -> list[Case]:
    """Compare each remark with the teacher's answer.

    People mostly label nodes that the teacher was not asked about. The prior, which knows only the guide, then stands
    in for it.
    """
    space, nodes = learner.space, np.array([remark.node for remark in remarks], np.int64)
    rows = learner.store.parts().whole(ANNOTATIONS, ["node_index", "label", "by", *OPEN_COLUMNS])
    answers = aligned(rows.filter(annotated_by(teacher) & HAS_LABEL & ~IS_OPEN), nodes)["label"].to_pylist()
    guesses = space.names(learner.prior_of(nodes).argmax(1)).to_pylist()
    cases = []
    for remark, answer, guess in zip(remarks, answers, guesses, strict=True):
        said = set(space.names_in(answer or guess))
        meant = set(space.names_in(remark.label)) if remark.label else set()
        is_agreed = not meant or (said == meant if answer else said <= meant)  # The prior names only one tag.
        confused = said | meant if remark.note else set() if is_agreed else said ^ meant
        cases.append(Case(remark, answer or guess, bool(answer), sorted(confused & set(space.classes))))
    return cases
