"""Measuring what gave a node its label: its text, its neighbours, or what the student learned from other nodes."""

import itertools
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from scipy.special import softmax

from graphreact_ray.config.schema import RECORDED
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.graph.spread import SpreadReader
from graphreact_ray.graph.versions import find_derived_store, versions_in
from graphreact_ray.labels.annotations import among
from graphreact_ray.labels.people import IN_CONFLICT, IS_LABELLED, TEACHES
from graphreact_ray.labels.space import reordered
from graphreact_ray.labels.verdicts import final_labels
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.student.features import FeatureReader, smoothed_name
from graphreact_ray.student.interface import Features, Student
from graphreact_ray.student.saved import Fitted, stored_student

# At most this many labels, and as many answers, since every exported node is compared with them.
_ANSWERS_SEARCHED = 2000
_SAMPLE = 1024  # nodes on which the stages are put on one scale
_POWERS = np.geomspace(1 / 16, 16, 65)


class Stage(IntEnum):
    """The steps towards a node's label. Each knows one thing more than the one before."""

    TEXT = 0
    NEIGHBOURS = 1
    LEARNED = 2  # from the answers and from people's labels
    FINAL = 3  # with the node's own answers


class Influence(NamedTuple):
    """A node that the student learned from."""

    id: str | int
    node: int
    label: str
    by: str  # who gave the label, in words


class _Taught(NamedTuple):
    """A sample of the nodes that the student learned from."""

    influences: list[Influence]
    nodes: np.ndarray
    directions: np.ndarray
    close: float  # the median cosine between one of them and the nearest other


@dataclass(frozen=True, eq=False)
class Explainer:
    run: Run
    fitted: Fitted
    features: FeatureReader

    @classmethod
    def of(cls, run: Run, graph: Graph) -> "Explainer | None":
        """Return the run's explainer, or None if it has no student or its smoothed vectors have been deleted."""
        fitted = stored_student(run.store)
        if not fitted:
            return None
        if not fitted.manifest.smoothing:
            return cls(run, fitted, FeatureReader(GraphReader(graph), graph.text_space, fitted.prior))
        name = smoothed_name(fitted.manifest.smoothing, fitted.manifest.constants.smoothing.hops)
        # The smoothed vectors may be stored with an earlier version that differs only in its true labels or its shards.
        for version in itertools.chain([graph], versions_in(graph.folder)):
            is_same = version.manifest.fingerprint == graph.manifest.fingerprint
            if is_same and (smoothed := find_derived_store(version, name, run.folder)):
                return cls(run, fitted, FeatureReader(GraphReader(version), smoothed, fitted.prior))
        return None

    @property
    def uses_neighbours(self) -> bool:
        return bool(self.fitted.manifest.smoothing)

    @property
    def has_student(self) -> bool:
        """False where the prior stands in for the student, as for a user's student that has not been imported."""
        return type(self.fitted.student) is not Student

    @property
    def has_learned(self) -> bool:
        """Whether the run holds any answer or label that the student learned from."""
        return bool(self._taught.influences)

    def for_tasks(self, workers: Workers) -> "Explainer":
        """Return a copy that holds what it needs of other nodes, so that a task reads only its own shards."""
        reader = SpreadReader(self.features.reader.graph, workers)
        on_workers = replace(self, features=replace(self.features, reader=reader))
        ready = replace(self)
        vars(ready).update(_taught=on_workers._taught, _power=on_workers._power)
        return ready

    def stages(self, nodes: np.ndarray, final: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities by `Stage`, node and class, and the cosines that `nearest` and `closest` take."""
        own, smoothed = self.features.vectors(nodes)
        features = Features.of(self.features.prior, own, smoothed)
        mixed, directions = self.fitted.student.explain(features)
        alone = mixed
        if self.uses_neighbours:
            alone, _ = self.fitted.student.explain(Features.of(self.features.prior, own, own))
        classes = self.run.space.classes
        untaught = [reordered(each, self.fitted.manifest.classes, classes) for each in (alone, mixed)]
        learned = self.fitted.probabilities(features, classes) if self.has_student else final
        return np.array([*untaught, learned, final], np.float32), self._cosines(nodes, directions)

    def on_one_scale(self, stages: np.ndarray) -> np.ndarray:
        """Return the stages' probabilities, made as sure on average as the student's, and with a sum of 1."""
        return np.concatenate([_raised(stages[: Stage.LEARNED], self._power), _raised(stages[Stage.LEARNED :], 1)])

    def causes(
        self, shares: np.ndarray, chosen: np.ndarray, is_linked: np.ndarray, is_answered: np.ndarray
    ) -> np.ndarray:
        """Return, for each node, the `Stage` that added most to its label's lead over the best rival.

        `shares` come from `on_one_scale`, and `chosen` marks the classes that are no rivals, since the label has them.
        A stage counts only if the label leads from there on, since a later stage was otherwise needed.
        """
        labels = np.where(chosen, shares[Stage.FINAL], 0).argmax(1)
        leads = shares[:, np.arange(len(labels)), labels] - (shares * ~chosen).max(2)
        leads[Stage.TEXT] = np.where(is_linked, leads[Stage.TEXT], leads[Stage.NEIGHBOURS])
        added = np.diff(leads, axis=0, prepend=0)
        counts = np.logical_and.accumulate(leads[::-1] > 0)[::-1]
        counts[Stage.FINAL] &= is_answered
        if not (self.has_student and self.has_learned):  # The stage then counts only where it turns the label.
            counts[Stage.LEARNED] &= ~counts[Stage.NEIGHBOURS]
        best = np.where(counts, added, -np.inf).argmax(0)
        return np.where(counts.any(0), best, np.where(is_answered, Stage.FINAL, Stage.LEARNED))

    def nearest(self, nodes: np.ndarray, cosines: np.ndarray, count: int) -> list[list[Influence]]:
        """Return, for each node, the `count` most similar other nodes that the student learned from."""
        influences = self._taught.influences
        count = min(count, len(influences))
        best = np.argpartition(-cosines, count - 1, axis=1)[:, :count] if count else np.zeros((len(nodes), 0), int)
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(cosines, best, 1), axis=1), 1)
        pairs = zip(nodes.tolist(), best.tolist(), strict=True)
        return [[influences[at] for at in row if influences[at].node != node] for node, row in pairs]

    def closest(self, cosines: np.ndarray) -> list[Influence | None]:
        """Return the first of `nearest` for each node, if it is as close as those nodes usually are to each other."""
        if len(self._taught.nodes) < 2:
            return [None] * len(cosines)
        pairs = zip(cosines.argmax(1).tolist(), (cosines.max(1) >= self._taught.close).tolist(), strict=True)
        return [self._taught.influences[at] if is_close else None for at, is_close in pairs]

    def _cosines(self, nodes: np.ndarray, directions: np.ndarray) -> np.ndarray:
        cosines = np.asarray(directions @ self._taught.directions.T)
        _, rows, columns = np.intersect1d(nodes, self._taught.nodes, return_indices=True)
        cosines[rows, columns] = -2
        return cosines

    @cached_property
    def _power(self) -> float:
        """The power that makes the probabilities before any learning as sure, on average, as the student's.

        A student is surer than its prior of every node alike. That decides no label, so it must not count as learning.
        """
        count = self.features.reader.graph.manifest.nodes
        features = self.features.read(np.random.default_rng(0).choice(count, min(count, _SAMPLE), replace=False))
        wanted = _raised(self.fitted.probabilities(features, self.run.space.classes), 1).max(1).mean()
        before, _ = self.fitted.student.explain(features)
        return float(min(_POWERS, key=lambda power: abs(_raised(before, power).max(1).mean() - wanted)))

    @cached_property
    def _taught(self) -> _Taught:
        """Where a node has both a person's label and a teacher's answer, only the label is used."""
        space, people = self.run.space, self.run.store.people()
        answers = self.run.answers(["node_index", "label", "one_of", "by", "purpose"])
        answers = answers.filter(~among(people.nodes(IS_LABELLED)) & pc.field("one_of").is_null())
        labels = final_labels(people).filter(among(people.nodes(TEACHES & ~IN_CONFLICT)) & pc.field("one_of").is_null())
        rng = np.random.default_rng(0)
        annotated: list[tuple[int, str, str]] = []
        for rows in (labels, answers):
            some = rows.take(np.sort(rng.permutation(len(rows))[:_ANSWERS_SEARCHED]))
            for row in some.select(["node_index", "label", "by", "purpose"]).to_pylist():
                who = "a person" if rows is labels else teacher_in_words(self.run, row["by"], row["purpose"])
                annotated.append((row["node_index"], space.label_of(space.code(row["label"])), who))
        nodes = np.array([node for node, *_ in annotated], np.int64)
        ids = self.features.reader.ids(nodes).tolist()
        influences = [Influence(name, *row) for name, row in zip(ids, annotated, strict=True)]
        _, directions = self.fitted.student.explain(self.features.read(nodes))
        cosines = directions @ directions.T
        np.fill_diagonal(cosines, -2)
        return _Taught(influences, nodes, directions, float(np.median(cosines.max(1))) if len(nodes) else 1.0)


def teacher_in_words(run: Run, by: str, purpose: str) -> str:
    return "a recorded answer" if purpose == RECORDED else "the LLM" if by in run.manifest.teachers else by


def _raised(probabilities: np.ndarray, power: float) -> np.ndarray:
    """Raise the probabilities to a power, and scale each node's to a sum of 1."""
    return np.asarray(softmax(np.float32(power) * np.log(np.maximum(probabilities, 1e-30)), axis=-1))
