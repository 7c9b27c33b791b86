"""Fitting a run's student to its annotations. It asks no LLM."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.format import NO_NODE
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.audit import Recalibration
from graphreact_ray.labels.people import People
from graphreact_ray.labels.space import likeliest, reordered
from graphreact_ray.runs.parts import ANNOTATIONS
from graphreact_ray.runs.store import Store
from graphreact_ray.students.constants import CascadeConstants
from graphreact_ray.students.features import FeatureReader, find_prior, sample_nodes, smoothed_store
from graphreact_ray.students.interface import Examples, TrainingSet, some_of
from graphreact_ray.students.linear.student import LinearStudent
from graphreact_ray.students.memory import people_in, recall, remember
from graphreact_ray.students.saved import STUDENTS, Fitted, StudentManifest, stored_student
from graphreact_ray.students.warnings import other_warnings, prior_warnings, teacher_warnings


@dataclass
class Learner:
    compute: Compute
    store: Store
    nodes: np.ndarray  # the selected ones
    people: People
    start: Fitted | None = None  # a student whose prior and order of classes are kept

    def __post_init__(self) -> None:
        self.space = self.people.space
        stored = self.start or stored_student(self.store, or_prior=True)
        self._constants = stored.manifest.constants if stored else CascadeConstants()
        self._classes = self.start.manifest.classes if self.start else self.space.classes
        self.summary: dict[str, Any] = {}  # what the metrics say of the student
        self.sample = cache(lambda: self.features.read(sample_nodes(self.compute.graph, self._constants.prior)))

    @cached_property
    def features(self) -> FeatureReader:
        folder = self.store.folder
        if self.start:
            prior, self.summary = self.start.prior, {"smoothing": self.start.manifest.smoothing}
        else:
            prior, self.summary = find_prior(
                self.compute, self.space, self.store.descriptions(), self._constants, folder
            )
        smoothed = smoothed_store(self.compute, self.summary["smoothing"], self._constants.smoothing.hops, folder)
        return FeatureReader(GraphReader(self.compute.graph), smoothed, prior)

    def fit(self, answers: pa.Table, uses_own_answers: bool) -> tuple[Fitted, pa.Table]:
        """A new student, and its memory. `answers` has one annotation a node, in node order."""
        nodes = np.asarray(answers["node_index"])
        graph = self.compute.graph.manifest
        prior = self.features.prior
        taught = Examples(self.features.read(nodes), self.space.matrix(answers))
        name = self.store.manifest.identity["policy.student"]
        student = STUDENTS.find(name, "policy.student")(prior, self._constants)
        student.fit(TrainingSet(taught, self._labels(uses_own_answers), self.sample, self.space.other))
        named = taught.take(taught.classes != self.space.other)
        self.summary["llm_trust"] = student.trust if len(named.nodes) else None
        self.summary["warnings"] = [
            *prior_warnings(graph, prior, self.store.descriptions()),
            *teacher_warnings(graph, named.classes, likeliest(named.nodes.prior), student.trust),
            *other_warnings(self.space, len(self.people.teaching)),
        ]
        manifest = StudentManifest(
            student=name,
            classes=self._classes,
            embedding=graph.embedding,
            width=graph.width,
            smoothing=self.summary["smoothing"],
            uses_own_answers=uses_own_answers,
            constants=self._constants,
        )
        some = some_of(len(nodes))
        memory = remember(self.features, nodes[some], taught.probabilities[some], by_person=False)
        return Fitted(manifest, prior, student), self._with_people(memory)

    def adapt(self, memory: pa.Table) -> tuple[Fitted, pa.Table]:
        """`start` stays as it came until this run's reviews teach. Then it learns from all of people's labels."""
        fitted = self.start
        assert fitted
        memory = memory.filter(people_in(memory, self.compute.graph) == NO_NODE)
        if self.people.taught:
            labels = self._labels(fitted.manifest.uses_own_answers) + recall(memory, fitted.prior, by_person=True)
            other = None if self.space.other is None else self._classes.index(self.space.classes[self.space.other])
            fitted.student.refit(TrainingSet(recall(memory, fitted.prior, by_person=False), labels, self.sample, other))
            fitted.manifest.recalibration = Recalibration()
        return fitted, self._with_people(memory)

    def class_shares(self) -> np.ndarray:
        """Of the whole graph, as the built-in student guesses them before any annotation."""
        nothing = Examples(self.sample().take(np.arange(0)), self.space.one_hot([]))
        student = LinearStudent(self.features.prior, self._constants)
        student.fit(TrainingSet(nothing, nothing, self.sample, self.space.other))
        return np.asarray(student.probabilities(self.sample()).mean(0))

    def _labels(self, with_own_answers: bool) -> Examples:
        teaching = self.people.teaching
        nodes = np.array(list(teaching), int)
        features = self.features.read(nodes)
        if with_own_answers:
            answers = self.space.matrix(self.store.parts().rows_of(ANNOTATIONS, nodes, self.nodes))
            features = replace(features, answers=reordered(answers, self.space.classes, self._classes))
        asked = len(teaching.keys() & self.people.checked) - len(self.people.skipped)
        return Examples(features, self._one_hot(teaching), max(0, asked))

    def _with_people(self, memory: pa.Table) -> pa.Table:
        labels = self.people.labels
        people = remember(self.features, np.array(list(labels), int), self._one_hot(labels), by_person=True)
        return pa.concat_tables([memory, people])

    def _one_hot(self, labels: dict[int, int]) -> np.ndarray:
        return reordered(self.space.one_hot(labels.values()), self.space.classes, self._classes)
