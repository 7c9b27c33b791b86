"""Fitting a run's student to its annotations.

An annotation is *open* if the classes have changed since it was made, so that it no longer settles its node's class.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.execution.compute import Compute
from graphreact_ray.execution.session import open_session
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.labels.annotations import (
    GIVEN,
    HAS_LABEL,
    IS_OPEN,
    KNOWN,
    OPEN_COLUMNS,
    aligned,
    annotated_by,
    by_teacher,
    latest,
)
from graphreact_ray.labels.change import are_open, filled_in_probabilities
from graphreact_ray.labels.people import (
    CHANGED_THE_STUDENT,
    IS_CHECKED,
    IS_SKIPPED,
    LABEL_BEFORE_AUDIT,
    TEACHES,
    People,
)
from graphreact_ray.labels.recalibration import Recalibration
from graphreact_ray.labels.reliability import Reliability, best_trust
from graphreact_ray.labels.space import NO_ANSWER, likeliest, reordered
from graphreact_ray.labels.verdicts import Verdict
from graphreact_ray.run.class_history import Wording
from graphreact_ray.run.guide import wordings_of
from graphreact_ray.run.settings import compute_settings
from graphreact_ray.run.store import ANNOTATIONS, Store
from graphreact_ray.runtime.tasks import send_with_its_module
from graphreact_ray.student.doubt import Doubts, assess, imitation
from graphreact_ray.student.features import FeatureReader, find_prior, sample_nodes, smoothed_store
from graphreact_ray.student.interface import Examples, Features, Student, TrainingSet, some_of
from graphreact_ray.student.linear.student import LinearStudent
from graphreact_ray.student.saved import STUDENTS, Fitted, StudentManifest, stored_constants, student_name
from graphreact_ray.student.tags import TagStudent
from graphreact_ray.student.training_set import examples_in, peoples_nodes, training_rows
from graphreact_ray.student.trust import proof_of
from graphreact_ray.student.warnings import dispute_warnings, other_warnings, prior_warnings, teacher_warnings
from graphreact_ray.student.weighing import AnsweredNodes, Answers, WeighedAnswers
from graphreact_ray.student.weights import UNJUDGED_ANSWER, label_weights

Result = TypeVar("Result")


@dataclass
class Learner:
    compute: Compute
    store: Store
    nodes: np.ndarray  # the nodes that the run has selected
    people: People
    start: Fitted | None = None  # an earlier student, whose prior and order of classes are kept

    def __post_init__(self) -> None:
        self.space = self.people.space
        self._constants = self.start.manifest.constants if self.start else stored_constants(self.store)
        self._classes = self.start.manifest.classes if self.start else self.space.classes
        self.summary: dict[str, Any] = {}  # the student's entries in `metrics.json`
        self._sample: Features | None = None
        self._training_labels = self.people.labels(TEACHES, LABEL_BEFORE_AUDIT)
        self._name = student_name(self.store.spec.config.policy.student, self.space)

    @cached_property
    def _student_class(self) -> type[Student]:
        return STUDENTS.find(self._name, "policy.student")

    @cached_property
    def _wordings(self) -> list[list[Wording]]:
        return wordings_of(self.store)

    def in_task(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call `function` with this learner and the arguments. On a large graph it runs in a task, off the driver."""
        _ = self.features, self._doubts  # Both are cached here first, so that no task computes them again.
        send_with_its_module(type(self.start.student) if self.start else self._student_class)
        result, self.summary = self.compute.workers.call(lambda: (function(self, *arguments), self.summary))
        return cast(Result, result)

    def is_proven(self, teacher: Reliability) -> bool:
        return proof_of(teacher.trust, self._constants.weighing) > 0.5

    def prior_of(self, nodes: np.ndarray) -> np.ndarray:
        return self.features.read(nodes).prior

    def sample(self) -> Features:
        if self._sample is None:
            self._sample = self.features.read(sample_nodes(self.compute.graph, len(self.space)))
        return self._sample

    @cached_property
    def features(self) -> FeatureReader:
        folder = self.store.folder
        if self.start:
            prior, self.summary = self.start.prior, {"smoothing": self.start.manifest.smoothing}
        else:
            prior, self.summary = find_prior(self.compute, self.space, self._wordings, self._constants, folder)
        smoothed = smoothed_store(self.compute, self.summary["smoothing"], self._constants.smoothing.hops, folder)
        return FeatureReader(self.compute.reader, smoothed, prior)

    def student(self, weighed: WeighedAnswers, uses_own_answers: bool = False) -> Fitted:
        """Fit a new student to the weighed answers and to people's labels."""
        graph = self.compute.graph.manifest
        prior = self.features.prior
        student = self._student_class(prior, self._constants)
        labels = self._labels(uses_own_answers)
        student.fit(self._training_set(weighed.examples, labels, weighed.trust))
        manifest = StudentManifest(
            student=self._name,
            classes=self._classes,
            multi_label=self.space.multi_label,
            embedding=graph.embedding,
            width=graph.width,
            text_layout=graph.text_layout,
            smoothing=self.summary["smoothing"],
            uses_own_answers=uses_own_answers,
            constants=self._constants,
            teachers=weighed.teachers,
        )
        return Fitted(manifest, prior, student)

    def fit(
        self, answers: pa.Table, uses_own_answers: bool, shares: Mapping[str, float] | None = None
    ) -> tuple[Fitted, pa.Table]:
        """Fit the run's final student, and return it with the training set to store. Warnings go into `summary`.

        If the `answers` are a sample, `shares` has the share of each teacher's answers that is in it.
        """
        answered = self.answered_nodes(answers)
        weighed = answered.unweighed() if uses_own_answers else answered.weighed
        fitted = self.student(weighed, uses_own_answers)
        manifest, student = fitted.manifest, fitted.student
        if weighed.teachers:
            manifest.teachers = answered.assessed(fitted.probabilities(answered.nodes, self.space.classes))
            for by, teacher in manifest.teachers.items():
                teacher.differing = round(teacher.differing / (shares or {}).get(by, 1))
        teacher_classes, prior_classes = answered.teacher_and_prior_classes()
        self.summary["llm_trust"] = student.trust if len(teacher_classes) else None
        self.summary["warnings"] = [
            *prior_warnings(fitted.prior, [wording for of_class in self._wordings for wording in of_class]),
            # The answers of a trusted teacher count by themselves, whatever its weight in the student.
            *teacher_warnings(
                self.space.classes, teacher_classes, prior_classes, None if weighed.trust > 0.5 else student.trust
            ),
            *dispute_warnings(manifest.teachers, len(self.nodes)),
            *other_warnings(self.space, len(self._training_labels) + len(answered.numbers) * (weighed.trust > 0.5)),
        ]
        sample = some_of(len(answered.numbers))
        training_set = training_rows(
            self.features, answered.numbers[sample], weighed.examples.probabilities[sample], by_person=False
        )
        return fitted, self._with_people(training_set)

    def answered_nodes(self, answers: pa.Table) -> AnsweredNodes:
        """Gather what is needed to judge the teachers. `answers` has the models' annotations, the oldest first."""
        # An answer whose class has been dropped has an empty `one_of`, and is left out.
        answers = answers.filter(pc.list_value_length(answers["one_of"]).fill_null(1).to_numpy() > 0)
        nodes = np.unique(answers.filter(HAS_LABEL)["node_index"])
        teacher_answers = {}
        for by, rows in by_teacher(answers).items():
            found = self._filled_in(rows)
            teacher_answers[by] = Answers(np.searchsorted(nodes, rows["node_index"]), found, self.space.shares(found))
        teaching = self._training_labels
        truth = self.space.named(teaching.get(node, NO_ANSWER) for node in nodes.tolist())
        judges = (self._labels(False), truth, self._constants.weighing, lambda: self.sample().prior.mean(0))
        return AnsweredNodes(
            self.space, self.features.prior, nodes, self.features.read(nodes), teacher_answers, *judges
        )

    def adapt(self, training_set: pa.Table) -> tuple[Fitted, pa.Table]:
        """Return the earlier student, `start`, for use on this graph, with its updated training set.

        It is unchanged until this run's reviews add or withdraw a training label. It is then refitted on all of
        people's labels.
        """
        fitted = self.start
        assert fitted
        training_set = training_set.filter(peoples_nodes(training_set, self.compute.graph) == NO_NODE)
        if self.people.nodes(CHANGED_THE_STUDENT):
            labels = self._labels(fitted.manifest.uses_own_answers) + examples_in(
                training_set, fitted.prior, by_person=True
            )
            answers = examples_in(training_set, fitted.prior, by_person=False)
            fitted.student.refit(self._training_set(answers, labels, best_trust(fitted.manifest.teachers)))
            fitted.manifest.recalibration = Recalibration()
        return fitted, self._with_people(training_set)

    def contested(self) -> np.ndarray:
        """Return the answered nodes on which a person's label would tell whether a teacher of `start` is right."""
        found = [np.zeros(0, np.int64)]
        if not self.start or self.space.multi_label:
            return found[0]
        answers = self.store.parts().whole(ANNOTATIONS, ["node_index", "label", "by", *OPEN_COLUMNS]).filter(~IS_OPEN)
        for by, teacher in self.start.manifest.teachers.items():
            if teacher.disputed or not teacher.is_settled:
                rows = answers.filter(annotated_by(by) & pc.field("label").isin(teacher.disputed or self.space.classes))
                rows = rows.take(some_of(len(rows)))
                nodes = np.asarray(rows["node_index"])
                rivals = self.start.probabilities(self.features.read(nodes), self.space.classes)
                found.append(nodes[likeliest(rivals) != self.space.numbers(rows["label"])])
        return np.concatenate(found)

    @property
    def verdicts(self) -> dict[int, Verdict]:
        """The verdicts on those of people's labels that are not certain, by node."""
        return self._doubts.verdicts if self._doubts else {}

    def doubts(self, with_teachers: bool) -> Doubts:
        """Estimate how likely each of people's training labels is to be right. There must be at least one."""
        nodes = np.array(list(self._training_labels), int)
        features = self.features.read(nodes)
        if self.space.multi_label:
            return self._doubted_tags(nodes, features)
        prior = reordered(features.prior, self._classes, self.space.classes).copy()
        if self.space.other is not None:  # The class names say nothing about `policy.other`.
            prior[:, self.space.other] = 1 / len(self.space)
        score_features = [prior]
        if with_teachers and (rows := self.store.parts().whole(ANNOTATIONS, ["node_index", "label"]).filter(HAS_LABEL)):
            some = latest(rows)
            some = some.take(some_of(len(some)))
            answers = self.space.one_hot(self.space.numbers(some["label"]))
            score_features.append(imitation(self.features.read(np.asarray(some["node_index"])), answers, features))
            score_features.append(self.space.one_hot(self.space.numbers(aligned(rows, nodes)["label"])))
            score_features[1:] = [np.maximum(each, 0) + self._constants.doubt.floor for each in score_features[1:]]
        return assess(self.people, features, score_features, self._constants.doubt)

    @cached_property
    def _doubts(self) -> Doubts | None:
        """The doubts about people's labels, or None where labels are not judged.

        Teachers' answers are left out, so that a round of questions does not depend on when its run was resumed.
        """
        votes = (self.people.votes_before_audit[node] for node in self._training_labels)
        if self.space.multi_label or all(len(each) == 1 and each[0].is_asked for each in votes):
            return None
        _ = self.features
        return cast(Doubts, self.compute.workers.call(self.doubts, False))

    def class_shares(self) -> np.ndarray:
        """Return each class's share of the whole graph, as the built-in student guesses it before any annotation."""
        return np.asarray(self._plain_student(None).probabilities(self.sample()).mean(0))

    def _plain_student(self, labels: Examples | None) -> Student:
        """Fit a built-in student to `labels` alone, with no teacher."""
        nothing = Examples(self.sample().take(np.arange(0)), self.space.one_hot([]))
        student = (TagStudent if self.space.multi_label else LinearStudent)(self.features.prior, self._constants)
        student.fit(self._training_set(nothing, labels or nothing))
        return student

    def _training_set(self, answers: Examples, labels: Examples, trust: float = 0.0) -> TrainingSet:
        other = None if self.space.other is None else self._classes.index(self.space.classes[self.space.other])
        return TrainingSet(answers, labels, self.sample, other, trust, self.space.multi_label)

    def _doubted_tags(self, nodes: np.ndarray, features: Features) -> Doubts:
        """Return doubts about people's tags. They only rank the suspect labels, and change no weight in training."""
        labels = Examples(features, self._one_hot(self._training_labels.values()))
        expected = cast(TagStudent, self._plain_student(labels)).left_out
        right = 1 - abs(expected - labels.probabilities).max(1)
        return Doubts(nodes, labels.classes, right, reordered(expected, self._classes, self.space.classes), {}, right)

    @cached_property
    def _settled_student(self) -> Student:
        """The student that guesses what open annotations meant.

        It learns only from annotations that are not open, since it would otherwise learn the old classes.
        """
        if self.start:
            return self.start.student
        rows = latest(self.store.parts().whole(ANNOTATIONS, ["node_index", "label", *OPEN_COLUMNS]).filter(HAS_LABEL))
        nodes = np.asarray(rows.filter(~IS_OPEN)["node_index"])
        nodes = nodes[some_of(len(nodes))]
        answers = self.space.matrix(self.store.parts().rows_of(ANNOTATIONS, nodes, self.nodes))
        labels = self._settled_labels() + Examples(
            self.features.read(nodes), answers, len(nodes), label_weights(UNJUDGED_ANSWER)
        )
        return self._plain_student(labels)

    def _filled_in(self, rows: pa.Table) -> np.ndarray:
        """Return the annotations' probabilities, with a guess filled in for whatever they leave open."""
        guess = np.zeros((len(rows), len(self.space)), np.float32)
        if (is_open := are_open(rows)).any():
            found = self._settled_student.probabilities(
                self.features.read(np.asarray(rows["node_index"].filter(is_open)))
            )
            guess[is_open] = reordered(found, self._classes, self.space.classes)
        return filled_in_probabilities(self.space, rows, guess)

    def _labels(self, with_own_answers: bool) -> Examples:
        """Return people's labels as training examples. An open label counts as the class that it most likely means."""
        labels, rows = self._settled_labels(), self.people.rows_of(self.people.open_labels)
        nodes = np.array(list(self._training_labels), int)
        if rows:
            found = reordered(self._filled_in(rows), self.space.classes, self._classes)
            weights = label_weights(found.max(1), is_in_doubt=not self.space.multi_label)
            targets = found if self.space.multi_label else self.space.one_hot(likeliest(found))
            asked = len(rows.filter(~pc.field("purpose").isin([GIVEN, KNOWN])))
            more = np.asarray(rows["node_index"])
            labels += Examples(self.features.read(more), targets, asked, weights).take(weights > 0)
            nodes = np.append(nodes, more[weights > 0])
        if not with_own_answers:
            return labels
        answers = self._filled_in(self.store.parts().rows_of(ANNOTATIONS, nodes, self.nodes))
        return replace(
            labels, nodes=replace(labels.nodes, answers=reordered(answers, self.space.classes, self._classes))
        )

    def _settled_labels(self) -> Examples:
        teaching = self._training_labels
        features = self.features.read(np.array(list(teaching), int))
        asked = len(self.people.nodes(TEACHES & IS_CHECKED)) - len(self.people.nodes(IS_SKIPPED))
        if not self._doubts:
            return Examples(features, self._one_hot(teaching.values()), max(0, asked))
        return Examples(features, self._one_hot(self._doubts.labels), max(0, asked), self._doubts.weights)

    def _with_people(self, training_set: pa.Table) -> pa.Table:
        labels = self.people.labels()
        people = training_rows(
            self.features, np.array(list(labels), int), self._one_hot(labels.values()), by_person=True
        )
        return pa.concat_tables([training_set, people])

    def _one_hot(self, labels: Iterable[int]) -> np.ndarray:
        return reordered(self.space.named(labels), self.space.classes, self._classes)


@contextmanager
def open_learner(store: Store, graph: Graph, people: People) -> Iterator[Learner]:
    """Open a learner for a finished run. A large graph's work goes to Ray, as it did in the run."""
    with open_session(compute_settings(store)) as session:
        yield Learner(session.compute(graph), store, store.selected(), people)
