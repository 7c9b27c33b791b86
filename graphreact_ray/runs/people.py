"""What people's labels mean for a run: which it ships, which teach, which are certain, and which measure it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphreact_ray.runs import migrations
from graphreact_ray.runs.draws import Draw, read_draws
from graphreact_ray.runs.evidence import EVIDENCE, Evidence
from graphreact_ray.runs.parts import NO_CLASS, NO_CLASS_NAME
from graphreact_ray.runs.refs import AUDIT, GIVEN, REVIEW
from graphreact_ray.runs.reviews import Reviews
from graphreact_ray.runs.stored_run import Run

UNANSWERED = -3  # in place of a class number, for a drawn node that the person passed over


@dataclass(frozen=True)
class People:
    """Labels are class numbers, or `NO_CLASS`, by node number."""

    run: Run
    evidence: Evidence
    reviews: Reviews

    @classmethod
    def of(cls, run: Run) -> "People":
        reviews = Reviews.read(run)
        if run.folder.exists(EVIDENCE):
            return cls(run, Evidence.load(run.folder), reviews)
        return cls(run, Evidence(labels=migrations.known_labels(run, reviews.log)), reviews)

    @cached_property
    def labels(self) -> dict[int, int]:
        """Each node's last."""
        return dict(sorted((self.evidence.labels | self.learned(REVIEW, AUDIT, GIVEN)).items()))

    @cached_property
    def checked(self) -> set[int]:
        """Nodes whose label is a person's answer to the run's question about them. Only those are taken to be right."""
        answers = {(row.node, self._numbers[row.label]) for row in self.reviews.labelled if row.purpose != GIVEN}
        answers |= {(node, self.evidence.labels[node]) for node in self.evidence.checked}
        return {node for node, label in answers if self.labels[node] == label}

    @cached_property
    def teaching(self) -> dict[int, int]:
        """The student must know a drawn node no better than it did at the draw, or the audit would flatter it."""
        held_out = {node for draw in self.draws.values() for node in self.sample(draw) if node not in draw.given}
        taught = sorted(self._unaudited.items())
        return {node: label for node, label in taught if label != NO_CLASS and node not in held_out}

    @property
    def has_taught(self) -> bool:
        """Whether `learn` has added to what teaches."""
        return not self.teaching.keys().isdisjoint(self.learned(REVIEW, GIVEN))

    def learned(self, *purposes: str) -> dict[int, int]:
        return {row.node: self._numbers[row.label] for row in self.reviews.labelled if row.purpose in purposes}

    @cached_property
    def draws(self) -> dict[int, Draw]:
        return read_draws(self.run, self.reviews.log, self.evidence.labels)

    @cached_property
    def audits(self) -> list[int]:
        """The seeds of the draws that have an answer, in the order of their first."""
        return list(dict.fromkeys(row.audit for row in self.reviews.labelled if row.audit is not None))

    @cached_property
    def audit(self) -> Draw | None:
        """The draw that was answered last. It alone speaks for the run."""
        return next((self.draws[row.audit] for row in self.reviews.labelled[::-1] if row.audit is not None), None)

    def settle_draws(self) -> None:
        """Store an earlier release's draw in today's form."""
        for draw in self.draws.values():
            if not draw.is_stored(self.run):
                draw.save(self.run)

    def sample(self, draw: Draw) -> list[int]:
        """The drawn nodes, but for those that a review had been offered before, and has labelled since."""
        reviewed = self.learned(REVIEW)
        return [node for node in draw.nodes if node not in reviewed]

    def answers(self, draw: Draw) -> dict[int, int]:
        """In the order drawn, for every node up to the last that was answered."""
        said = {row.node: self._numbers[row.label] for row in self.reviews.labelled if row.audit == draw.seed}
        sample = self.sample(draw)
        reached = max((place for place, node in enumerate(sample, 1) if node in said), default=0)
        return {node: said.get(node, UNANSWERED) for node in sample[:reached]}

    def changed_since(self, draw: Draw) -> set[int]:
        """Nodes whose given label has come, gone or changed since the draw. The audit has not seen it."""
        changed = {node for node, _ in self._unaudited.items() ^ draw.given.items()}
        return changed - self.checked - set(draw.outside)

    def drawn(self, count: int, seed: int | None = None) -> tuple[Draw, np.ndarray]:
        """An audit, grown until `count` of its nodes lack an answer, and those nodes. By default it is the last one."""
        if seed is None:
            seed = self.audit.seed if self.audit else self.run.manifest.identity["select.seed"]
        if seed in self.audits:
            draw = self.draws[seed]
        else:
            given = {node: label for node, label in self.labels.items() if node not in self.checked}
            begun = self.draws[seed].nodes if seed in self.draws else []
            draw = Draw(seed, count, sorted(self.checked), given, [node for node in begun if node not in self.checked])
        answers = self.answers(draw)

        def awaited(draw: Draw) -> list[int]:
            return [node for node in self.sample(draw) if answers.get(node, UNANSWERED) == UNANSWERED]

        draw = draw.extended(self.run, count - len(awaited(draw)), self.checked | self.changed_since(draw))
        return draw, np.array(awaited(draw)[:count], np.int64)

    @cached_property
    def _unaudited(self) -> dict[int, int]:
        return self.evidence.labels | self.learned(REVIEW, GIVEN)

    @cached_property
    def _numbers(self) -> dict[str | None, int]:
        no_class = NO_CLASS if self.run.other is None else self.run.other
        return {NO_CLASS_NAME: no_class, **{name: number for number, name in enumerate(self.run.manifest.classes)}}
