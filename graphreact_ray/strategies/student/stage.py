"""From a run's answers and labels to its predictions. Every policy shares this, and it asks no LLM."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import find_nodes
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.runs.answers import CASCADE_FOLDER, IS_ANSWER, Answers
from graphreact_ray.runs.audit import Audit
from graphreact_ray.runs.evidence import Evidence
from graphreact_ray.runs.parts import NO_ANSWER, Part, Parts, probabilities_of
from graphreact_ray.runs.reviews import AUDIT, TEACH, Reviews
from graphreact_ray.runs.stored_run import STUDENT, Run
from graphreact_ray.strategies.student import stored
from graphreact_ray.strategies.student.classifier import LinearClassifier
from graphreact_ray.strategies.student.confidence import Recalibration
from graphreact_ray.strategies.student.constants import CascadeConstants
from graphreact_ray.strategies.student.features import FeatureReader
from graphreact_ray.strategies.student.fitting import fit_student, some_of, with_labels
from graphreact_ray.strategies.student.lessons import Lessons
from graphreact_ray.strategies.student.model import Examples, Features
from graphreact_ray.strategies.student.prior_stage import find_prior, sample_nodes
from graphreact_ray.strategies.student.smoothing import smoothed_store
from graphreact_ray.strategies.student.spreading import Predictor, Spreader
from graphreact_ray.strategies.student.trained import StudentManifest, TrainedStudent
from graphreact_ray.strategies.student.verdict import other_warnings, prior_warnings, teacher_warnings


@dataclass
class StudentStage:
    compute: Compute
    run: Run
    evidence: Evidence
    nodes: np.ndarray  # the selected ones
    summary: dict[str, Any] = field(default_factory=dict)  # what the metrics say of the student
    _other_lessons: Lessons | None = field(default=None, init=False)  # all but people's labels on this graph
    _recalibration: Recalibration = field(default_factory=Recalibration, init=False)

    @property
    def graph(self) -> Graph:
        return self.compute.client.graph

    @property
    def classes(self) -> int:
        return len(self.run.manifest.classes)

    @cached_property
    def constants(self) -> CascadeConstants:
        return stored.read_constants(self.run.folder / CASCADE_FOLDER)

    @cached_property
    def reviews(self) -> Reviews:
        return Reviews.read(self.run)

    @cached_property
    def known(self) -> dict[int, int]:
        """The labels that teach. A node in an audit is never among them."""
        audited = self.reviews.labels(AUDIT)
        labels = self.evidence.labels | self.reviews.labels(TEACH)
        return {node: label for node, label in sorted(labels.items()) if node not in audited}

    @cached_property
    def people(self) -> dict[int, int]:
        """Every label that a person gave."""
        return self.known | self.reviews.labels(AUDIT)

    @cached_property
    def features(self) -> FeatureReader:
        prior = self._prior()
        hops = self.constants.smoothing.hops
        smoothed = smoothed_store(self.compute, self.graph, self.summary["smoothing"], hops, self.run.folder)
        return FeatureReader(self.compute.client, smoothed, prior)

    def _prior(self) -> LinearClassifier:
        run = self.run
        if run.is_predicted:
            inherited = TrainedStudent.load(run.folder / STUDENT)
            self.summary["smoothing"] = inherited.manifest.smoothing
            return inherited.prior
        classes = [name for number, name in enumerate(run.manifest.classes) if number != run.other]
        prior, summary = find_prior(self.compute, classes, self.evidence.descriptions, self.constants, run.folder)
        self.summary |= summary
        return prior if run.other is None else prior.with_unused_class(run.other)

    def store_prior(self) -> None:
        """With its constants, for resuming and for `explain`."""
        folder = self.run.folder / CASCADE_FOLDER
        folder.write_json(stored.CONSTANTS, self.constants.model_dump())
        self.features.prior.save(folder, stored.PRIOR)

    def fit(self, answers: Answers, own: Parts | None = None) -> Predictor:
        """With `own`, a node's own answer in those parts counts beside the student."""
        prior = self.features.prior
        taught = Examples(self.features.read(answers.nodes), answers.probabilities)
        known = self._known_examples(own)
        has_work = len(answers.nodes) or self.known or self.run.other is not None
        sample = self._sample() if has_work else taught.nodes
        student = fit_student(prior, sample, taught, known, self.constants, self.run.other)
        some = some_of(len(answers.nodes))
        self._other_lessons = Lessons.of(self.features, answers.nodes[some], answers.probabilities[some], False)

        named = taught.classes != self.run.other
        weight = student.teacher_weight
        self.summary["llm_trust"] = weight if named.any() else None
        self.summary["warnings"] = [
            *prior_warnings(self.graph.manifest, prior, self.evidence.descriptions),
            *teacher_warnings(self.graph.manifest, taught.classes[named], taught.nodes.prior.argmax(1)[named], weight),
            *other_warnings(self.run, len(self.known)),
        ]
        return Predictor(self.classes, self.features, student, own is not None)

    def inherit(self, trained: TrainedStudent, lessons: Lessons, asked: Part) -> Predictor:
        """Another run's student. Once this run's reviews teach, it learns from them and from its earlier lessons."""
        earlier = lessons.of_people
        absent = earlier.only(find_nodes(self.graph, earlier.ids) == NO_NODE)
        self._other_lessons = lessons.of_teacher + absent
        student = trained.student
        uses_own_answers = trained.manifest.uses_own_answers
        if self.reviews.labels(TEACH):
            known = self._known_examples(asked if uses_own_answers else None, absent)
            answers = lessons.of_teacher.examples(trained.prior)
            student = with_labels(student, self._sample(), answers, known, self.constants)
        else:
            self._recalibration = trained.manifest.recalibration
        return Predictor(self.classes, self.features, student, uses_own_answers)

    def trained(self, predictor: Predictor) -> tuple[TrainedStudent, Lessons]:
        """What `predict` needs of a predictor from `fit` or `inherit`."""
        assert predictor.student and self._other_lessons is not None
        manifest = StudentManifest(
            classes=self.run.manifest.classes,
            embedding=self.graph.manifest.embedding,
            width=self.graph.manifest.width,
            smoothing=self.summary["smoothing"],
            uses_own_answers=predictor.uses_own_answers,
            constants=self.constants,
            recalibration=self._recalibration,
        )
        return TrainedStudent(manifest, predictor.student), self._other_lessons + self._lessons_of(self.people)

    def spread(self, predictor: Predictor, asked: Part | Parts) -> None:
        """Judge the predictor on the audit, store its student, and write the parts that the run lacks."""
        audited = self.reviews.labels(AUDIT)
        if audited:
            self._recalibration = self._judge(predictor, audited, asked)
        if predictor.student:
            for piece in self.trained(predictor):
                piece.save(self.run.current / STUDENT)
        spreader = Spreader(self.compute.client, predictor, self.run.parts(), self.people, self._recalibration)
        spreader.spread(self.compute, self.nodes, asked)

    def _sample(self) -> Features:
        return self.features.read(sample_nodes(self.graph, self.constants.prior))

    def _lessons_of(self, labels: dict[int, int]) -> Lessons:
        one_hot = np.array(list(labels.values()), int)[:, None] == np.arange(self.classes)
        return Lessons.of(self.features, np.array(list(labels), int), one_hot, by_person=True)

    def _known_examples(self, own: Part | Parts | None, absent: Lessons | None = None) -> Examples:
        """With the nodes' `own` answers, if those count. `absent` are labels of nodes that this graph lacks."""
        lessons = self._lessons_of(self.known)
        known = (lessons + absent if absent else lessons).examples(self.features.prior)
        if own is None:
            return known
        nodes = np.array(list(self.known), int)
        answers = np.zeros_like(known.probabilities)
        answers[: len(nodes)] = probabilities_of(nodes, self._rows(own, nodes).filter(IS_ANSWER), self.classes)
        return Examples(replace(known.nodes, answers=answers), known.probabilities)

    def _rows(self, asked: Part | Parts, nodes: np.ndarray) -> pa.Table:
        return asked.rows_of(nodes, self.nodes) if isinstance(asked, Parts) else asked.only(nodes).predictions

    def _judge(self, predictor: Predictor, audited: dict[int, int], asked: Part | Parts) -> Recalibration:
        nodes = np.array(list(audited))
        truth = np.array(list(audited.values()))
        probabilities = predictor(nodes, self._rows(asked, nodes))
        answered = np.asarray(probabilities.any(1))
        predicted = np.where(answered, probabilities.argmax(1), NO_ANSWER)
        recalibration = Recalibration.fit(probabilities.max(1)[answered], (predicted == truth)[answered])
        recalibrated = recalibration(probabilities).astype(np.float32) * answered[:, None]
        Audit(nodes, truth, predicted, recalibrated.max(1), recalibrated).write(self.run)
        return recalibration
