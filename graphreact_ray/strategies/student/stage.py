"""From a run's answers and labels to its predictions. Every policy shares this, and it asks no LLM."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.format import Graph
from graphreact_ray.runs.answers import CASCADE_FOLDER, IS_ANSWER, Answers
from graphreact_ray.runs.audit import Audit
from graphreact_ray.runs.draws import Draw
from graphreact_ray.runs.evidence import Evidence
from graphreact_ray.runs.parts import NO_ANSWER, Part, Parts, probabilities_of
from graphreact_ray.runs.people import People
from graphreact_ray.runs.reviews import Reviews
from graphreact_ray.runs.stored_run import STUDENT, Run
from graphreact_ray.strategies.student import stored
from graphreact_ray.strategies.student.classifier import LinearClassifier
from graphreact_ray.strategies.student.confidence import Recalibration
from graphreact_ray.strategies.student.constants import CascadeConstants
from graphreact_ray.strategies.student.features import FeatureReader
from graphreact_ray.strategies.student.fitting import fit_student, some_of
from graphreact_ray.strategies.student.lessons import Lessons
from graphreact_ray.strategies.student.model import Examples, Features
from graphreact_ray.strategies.student.prior_stage import find_prior, sample_nodes
from graphreact_ray.strategies.student.smoothing import smoothed_store
from graphreact_ray.strategies.student.spreading import Predictor, Spreader
from graphreact_ray.strategies.student.trained import StudentManifest, TrainedStudent
from graphreact_ray.strategies.student.verdict import other_warnings, prior_warnings, teacher_warnings


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    lessons: Lessons = field(default_factory=Lessons)  # all but people's labels on this graph
    recalibration: Recalibration = field(default_factory=Recalibration)  # until an audit gives another


@dataclass
class StudentStage:
    compute: Compute
    run: Run
    evidence: Evidence
    nodes: np.ndarray  # the selected ones
    summary: dict[str, Any] = field(default_factory=dict)  # what the metrics say of the student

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
    def people(self) -> People:
        return People(self.run, self.evidence, Reviews.read(self.run))

    @property
    def known(self) -> dict[int, int]:
        """The labels that teach."""
        return self.people.teaching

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

    def fit(self, answers: Answers, own: Parts | None = None) -> Fitted:
        """With `own`, a node's own answer in those parts counts beside the student."""
        prior = self.features.prior
        taught = Examples(self.features.read(answers.nodes), answers.probabilities)
        known = self.known_examples(own)
        has_work = len(answers.nodes) or self.known or self.run.other is not None
        sample = self.sample() if has_work else taught.nodes
        student = fit_student(prior, sample, taught, known, self.constants, self.run.other)
        some = some_of(len(answers.nodes))
        lessons = Lessons.of(self.features, answers.nodes[some], answers.probabilities[some], by_person=False)

        named = taught.classes != self.run.other
        weight = student.teacher_weight
        self.summary["llm_trust"] = weight if named.any() else None
        self.summary["warnings"] = [
            *prior_warnings(self.graph.manifest, prior, self.evidence.descriptions),
            *teacher_warnings(self.graph.manifest, taught.classes[named], taught.nodes.prior.argmax(1)[named], weight),
            *other_warnings(self.run, len(self.known)),
        ]
        return Fitted(Predictor(self.classes, self.features, student, own is not None), lessons)

    def class_shares(self) -> np.ndarray:
        """Of the whole graph, as the student guesses them before any answer or label."""
        sample = self.sample()
        nothing = Examples(sample.take(np.arange(0)), self._one_hot([]))
        student = fit_student(self.features.prior, sample, nothing, nothing, self.constants, self.run.other)
        return np.asarray(student.probabilities(sample).mean(0))

    def sample(self) -> Features:
        return self.features.read(sample_nodes(self.graph, self.constants.prior))

    def known_examples(self, own: Part | Parts | None) -> Examples:
        """With the nodes' `own` answers, if those count."""
        nodes = np.array(list(self.known), int)
        features = self.features.read(nodes)
        if own:
            rows = self._rows(own, nodes).filter(IS_ANSWER)
            features = replace(features, answers=probabilities_of(nodes, rows, self.classes))
        asked = len(self.known.keys() & self.people.checked) - len(self.people.reviews.skipped)
        return Examples(features, self._one_hot(self.known.values()), max(0, asked))

    def trained(self, fitted: Fitted) -> tuple[TrainedStudent, Lessons]:
        """What `predict` needs."""
        assert fitted.predictor.student
        manifest = StudentManifest(
            classes=self.run.manifest.classes,
            embedding=self.graph.manifest.embedding,
            width=self.graph.manifest.width,
            smoothing=self.summary["smoothing"],
            uses_own_answers=fitted.predictor.uses_own_answers,
            constants=self.constants,
            recalibration=fitted.recalibration,
        )
        labels = self.people.labels
        people = Lessons.of(self.features, np.array(list(labels), int), self._one_hot(labels.values()), by_person=True)
        return TrainedStudent(manifest, fitted.predictor.student), fitted.lessons + people

    def spread(self, fitted: Fitted, asked: Part | Parts) -> None:
        """Judge the predictor on the audit, store its student, and write the parts that the run lacks."""
        predictor = fitted.predictor
        if self.people.audit:
            fitted = replace(fitted, recalibration=self._judge(predictor, self.people.audit, asked))
        if predictor.student:
            for piece in self.trained(fitted):
                piece.save(self.run.current / STUDENT)
        spreader = Spreader(self.compute.client, predictor, self.run.parts(), self.people.labels, fitted.recalibration)
        spreader.spread(self.compute, self.nodes, asked)

    def _one_hot(self, labels: Iterable[int]) -> np.ndarray:
        """`NO_CLASS` becomes a row of zeros."""
        return np.asarray(np.array(list(labels), int)[:, None] == np.arange(self.classes), dtype=np.float32)

    def _rows(self, asked: Part | Parts, nodes: np.ndarray) -> pa.Table:
        return asked.rows_of(nodes, self.nodes) if isinstance(asked, Parts) else asked.only(nodes).predictions

    def _judge(self, predictor: Predictor, draw: Draw, asked: Part | Parts) -> Recalibration:
        """A node that had a given label at the draw is judged by that label."""
        answers = self.people.answers(draw)
        nodes = np.array(sorted(answers), int)
        own = Audit.of(answers, predictor(nodes, self._rows(asked, nodes))[np.searchsorted(nodes, list(answers))])
        is_given = np.isin(own.nodes, list(draw.given))
        has_class = own.predicted != NO_ANSWER
        recalibration = Recalibration.fit(own.confidence[has_class & ~is_given], own.is_right[has_class & ~is_given])
        probabilities = recalibration(own.probabilities).astype(np.float32) * has_class[:, None]
        probabilities[is_given] = self._one_hot(draw.given[node] for node in own.nodes[is_given].tolist())
        Audit.of(answers, probabilities).write(self.run)
        return recalibration
