"""Fitting a run's student to its annotations, and its memory of them, by which it goes on learning on another graph."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.execution.session import Compute
from graphreact_ray.graph.format import NO_NODE, Graph
from graphreact_ray.graph.keys import DIGEST
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import HAS_LABEL, aligned, by_teacher, latest, said_by
from graphreact_ray.labels.audit import Recalibration
from graphreact_ray.labels.people import People, Verdict
from graphreact_ray.labels.space import NO_ANSWER, as_lists, as_matrix, likeliest, reordered
from graphreact_ray.runs.store import ANNOTATIONS, Store
from graphreact_ray.runtime.tasks import send_with_its_module
from graphreact_ray.storage import Folder
from graphreact_ray.students.constants import CascadeConstants
from graphreact_ray.students.doubt import Doubts, assess, imitation
from graphreact_ray.students.features import FeatureReader, find_prior, sample_nodes, smoothed_store
from graphreact_ray.students.interface import Examples, Features, Student, TrainingSet, some_of
from graphreact_ray.students.linear.student import LinearStudent
from graphreact_ray.students.prior import Prior
from graphreact_ray.students.saved import STUDENTS, Fitted, StudentManifest, stored_student
from graphreact_ray.students.warnings import dispute_warnings, other_warnings, prior_warnings, teacher_warnings
from graphreact_ray.students.weighing import Answers, Panel, Weighed

Result = TypeVar("Result")
MEMORY = "lessons.parquet"
_MOST_VECTORS = 5000  # Further rows have none, so that a long list of known labels stays a small file.
_SCHEMA = pa.schema(
    {"id": pa.string(), "by_person": pa.bool_(), "digest": DIGEST}
    | dict.fromkeys(("probabilities", "own", "smoothed"), pa.list_(pa.float32()))
)


@dataclass
class Learner:
    compute: Compute
    store: Store
    nodes: np.ndarray  # the selected ones
    people: People
    start: Fitted | None = None  # a student whose prior and order of classes are kept

    def __post_init__(self) -> None:
        self.space = self.people.space
        stored = self.start or stored_student(self.store)
        self._constants = stored.manifest.constants if stored else CascadeConstants()
        self._classes = self.start.manifest.classes if self.start else self.space.classes
        self.summary: dict[str, Any] = {}  # what the metrics say of the student
        self._sample: Features | None = None

    @cached_property
    def _kind(self) -> type[Student]:
        return STUDENTS.find(self.store.manifest.identity["policy.student"], "policy.student")

    def in_task(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call it with this learner and the arguments. On a large graph that takes the work off the driver."""
        _ = self.features, self._doubts  # They are found once, here.
        send_with_its_module(type(self.start.student) if self.start else self._kind)
        result, self.summary = self.compute.workers.call(lambda: (function(self, *arguments), self.summary))
        return cast(Result, result)

    def sample(self) -> Features:
        if self._sample is None:
            self._sample = self.features.read(sample_nodes(self.compute.graph, self._constants.prior))
        return self._sample

    @cached_property
    def features(self) -> FeatureReader:
        folder = self.store.folder
        if self.start:
            prior, self.summary = self.start.prior, {"smoothing": self.start.manifest.smoothing}
        else:
            descriptions = self.store.descriptions()
            prior, self.summary = find_prior(self.compute, self.space, descriptions, self._constants, folder)
        smoothed = smoothed_store(self.compute, self.summary["smoothing"], self._constants.smoothing.hops, folder)
        return FeatureReader(self.compute.reader, smoothed, prior)

    def student(self, weighed: Weighed, uses_own_answers: bool = False) -> Fitted:
        """A new one."""
        graph = self.compute.graph.manifest
        prior = self.features.prior
        name = self.store.manifest.identity["policy.student"]
        student = self._kind(prior, self._constants)
        labels = self._labels(uses_own_answers)
        student.fit(TrainingSet(weighed.examples, labels, self.sample, self.space.other, weighed.trust))
        manifest = StudentManifest(
            student=name,
            classes=self._classes,
            embedding=graph.embedding,
            width=graph.width,
            smoothing=self.summary["smoothing"],
            uses_own_answers=uses_own_answers,
            constants=self._constants,
            teachers=weighed.teachers,
        )
        return Fitted(manifest, prior, student)

    def fit(self, answers: pa.Table, uses_own_answers: bool) -> tuple[Fitted, pa.Table]:
        """The run's last student, with its warnings and its memory."""
        panel = self.panel(answers)
        weighed = panel.as_they_stand() if uses_own_answers else panel.weighed
        fitted = self.student(weighed, uses_own_answers)
        graph, manifest, student = self.compute.graph.manifest, fitted.manifest, fitted.student
        if weighed.teachers:
            manifest.teachers = panel.assessed(fitted.probabilities(panel.nodes, self.space.classes))
        said, expected = panel.beside_the_prior()
        self.summary["llm_trust"] = student.trust if len(said) else None
        self.summary["warnings"] = [
            *prior_warnings(graph, fitted.prior, self.store.descriptions()),
            # The answers of a trusted teacher count by themselves, whatever its weight in the student.
            *teacher_warnings(graph, said, expected, None if weighed.trust > 0.5 else student.trust),
            *dispute_warnings(manifest.teachers, len(self.nodes)),
            *other_warnings(self.space, len(self.people.teaching)),
        ]
        some = some_of(len(panel.numbers))
        memory = remember(self.features, panel.numbers[some], weighed.examples.probabilities[some], by_person=False)
        return fitted, self._with_people(memory)

    def panel(self, answers: pa.Table) -> Panel:
        """`answers` has models' annotations, the oldest first."""
        nodes = np.unique(answers.filter(HAS_LABEL)["node_index"])
        said = {
            by: Answers(np.searchsorted(nodes, rows["node_index"]), self.space.matrix(rows))
            for by, rows in by_teacher(answers).items()
        }
        teaching = self.people.teaching
        truth = np.array([teaching.get(node, NO_ANSWER) for node in nodes.tolist()], int)
        judges = (self._labels(False), truth, self._constants.weighing)
        return Panel(self.space, self.features.prior, nodes, self.features.read(nodes), said, *judges)

    def adapt(self, memory: pa.Table) -> tuple[Fitted, pa.Table]:
        """`start` stays as it came until this run's reviews teach. Then it learns from all of people's labels."""
        fitted = self.start
        assert fitted
        memory = memory.filter(people_in(memory, self.compute.graph) == NO_NODE)
        if self.people.has_taught:
            labels = self._labels(fitted.manifest.uses_own_answers) + recall(memory, fitted.prior, by_person=True)
            other = None if self.space.other is None else self._classes.index(self.space.classes[self.space.other])
            fitted.student.refit(TrainingSet(recall(memory, fitted.prior, by_person=False), labels, self.sample, other))
            fitted.manifest.recalibration = Recalibration()
        return fitted, self._with_people(memory)

    def contested(self) -> np.ndarray:
        """Answered nodes on which a person's label would tell whether a teacher of `start` is right."""
        found = [np.zeros(0, np.int64)]
        if not self.start:
            return found[0]
        answers = self.store.parts().whole(ANNOTATIONS, ["node_index", "label", "by"])
        for by, teacher in self.start.manifest.teachers.items():
            if teacher.disputed or not teacher.is_settled:
                rows = answers.filter(said_by(by) & pc.field("label").isin(teacher.disputed or self.space.classes))
                rows = rows.take(some_of(len(rows)))
                nodes = np.asarray(rows["node_index"])
                rivals = self.start.probabilities(self.features.read(nodes), self.space.classes)
                found.append(nodes[likeliest(rivals) != self.space.numbers(rows["label"])])
        return np.concatenate(found)

    @property
    def verdicts(self) -> dict[int, Verdict]:
        """For people's labels that are not certain."""
        return self._doubts.verdicts if self._doubts else {}

    def doubts(self, with_teachers: bool) -> Doubts:
        """Of the labels that teach, of which there must be some."""
        nodes = np.array(list(self.people.teaching), int)
        features = self.features.read(nodes)
        prior = reordered(features.prior, self._classes, self.space.classes).copy()
        if self.space.other is not None:  # The class names say nothing about it.
            prior[:, self.space.other] = 1 / len(self.space)
        witnesses = [prior]
        if with_teachers and (rows := self.store.parts().whole(ANNOTATIONS, ["node_index", "label"]).filter(HAS_LABEL)):
            some = latest(rows)
            some = some.take(some_of(len(some)))
            answers = self.space.one_hot(self.space.numbers(some["label"]))
            witnesses.append(imitation(self.features.read(np.asarray(some["node_index"])), answers, features))
            witnesses.append(self.space.one_hot(self.space.numbers(aligned(rows, nodes)["label"])))
            witnesses[1:] = [np.maximum(each, 0) + self._constants.doubt.floor for each in witnesses[1:]]
        return assess(self.people, features, witnesses, self._constants.doubt)

    @cached_property
    def _doubts(self) -> Doubts | None:
        """Without the teachers, so that a round of questions does not depend on when its run was resumed."""
        votes = (self.people.unaudited[node] for node in self.people.teaching)
        if all(len(each) == 1 and each[0].is_asked for each in votes):
            return None
        _ = self.features
        return cast(Doubts, self.compute.workers.call(self.doubts, False))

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
        if not self._doubts:
            return Examples(features, self._one_hot(teaching.values()), max(0, asked))
        return Examples(features, self._one_hot(self._doubts.labels), max(0, asked), self._doubts.weights)

    def _with_people(self, memory: pa.Table) -> pa.Table:
        labels = self.people.labels
        people = remember(self.features, np.array(list(labels), int), self._one_hot(labels.values()), by_person=True)
        return pa.concat_tables([memory, people])

    def _one_hot(self, labels: Iterable[int]) -> np.ndarray:
        return reordered(self.space.one_hot(labels), self.space.classes, self._classes)


def remember(features: FeatureReader, nodes: np.ndarray, probabilities: np.ndarray, by_person: bool) -> pa.Table:
    places = np.random.default_rng(0).permutation(len(nodes))
    rows = pa.array(places, mask=places >= _MOST_VECTORS)
    vectors = [as_lists(matrix).take(rows) for matrix in features.vectors(nodes[np.argsort(places)[:_MOST_VECTORS]])]
    ids = list(map(str, features.reader.ids(nodes)))
    columns = [ids, [by_person] * len(nodes), features.reader.digests(nodes), as_lists(probabilities), *vectors]
    return pa.table(columns, schema=_SCHEMA)


def read_memory(folder: Folder) -> pa.Table:
    return folder.read_table(MEMORY).cast(_SCHEMA)


def people_in(memory: pa.Table, graph: Graph) -> np.ndarray:
    """For each row its node, or `NO_NODE` unless it is a person's and the graph has its id with the same text."""
    nodes = np.where(memory["by_person"], graph.find(memory["id"].to_pylist()), NO_NODE)
    found = np.flatnonzero(nodes != NO_NODE)
    nodes[found[np.asarray(memory["digest"].take(found)) != GraphReader(graph).digests(nodes[found])]] = NO_NODE
    return nodes


def recall(memory: pa.Table, prior: Prior, by_person: bool) -> Examples:
    """Of the rows that have vectors and a class."""
    rows = memory.filter((pc.field("by_person") == by_person) & pc.field("own").is_valid())
    own, smoothed = (as_matrix(rows[name], len(prior.centre)) for name in ("own", "smoothed"))
    probabilities = as_matrix(rows["probabilities"], len(prior.bias))
    return Examples(Features.of(prior, own, smoothed), probabilities).take(probabilities.sum(1) > 0)
