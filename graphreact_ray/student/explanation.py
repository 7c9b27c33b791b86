"""Explaining why a run's student gives a node its label."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.config.schema import APPLY
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.graph.spread import SpreadReader
from graphreact_ray.graph.versions import find_derived_store, versions_in
from graphreact_ray.labels.annotations import among
from graphreact_ray.labels.people import IN_CONFLICT, IS_LABELLED, TEACHES
from graphreact_ray.labels.space import NO_ANSWER, LabelSpace, reordered
from graphreact_ray.labels.verdicts import final_labels
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.student.features import FeatureReader, smoothed_name
from graphreact_ray.student.interface import Features
from graphreact_ray.student.saved import Fitted, stored_student

# At most this many labels, and as many answers, since every exported node is compared with them.
_ANSWERS_SEARCHED = 2000
_NEAREST = 5
_BLANK = 1.05  # A prior whose best class has less than this times even odds counts as having no guess.


class Influence(NamedTuple):
    """A node that the student learned from."""

    id: str | int
    node: int
    label: str
    by_person: bool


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

    def guesses(self, nodes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, list[list[Influence]]]:
        """Return each node's class and confidence before any annotation, and its `count` nearest training nodes."""
        odds, directions = self.fitted.student.explain(self.features.read(nodes))
        return *self._decide(odds), self._nearest(nodes, directions, count)

    def for_tasks(self, workers: Workers) -> "Explainer":
        """Return a copy that holds what `clauses` needs of other nodes, so that a task reads only its own shards."""
        reader = SpreadReader(self.features.reader.graph, workers)
        on_workers = replace(self, features=replace(self.features, reader=reader))
        ready = replace(self)
        vars(ready).update(_training_sample=on_workers._training_sample, _labels=self._labels_by(workers))
        return ready

    def _nearest(self, nodes: np.ndarray, directions: np.ndarray, count: int) -> list[list[Influence]]:
        influences, their_nodes, their_directions = self._training_sample
        cosines = np.where(nodes[:, None] == their_nodes, -2, directions @ their_directions.T)
        count = min(count, len(influences))
        best = np.argpartition(-cosines, count - 1, axis=1)[:, :count] if count else np.zeros((len(nodes), 0), int)
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(cosines, best, 1), axis=1), 1)
        return [[influences[at] for at in row if their_nodes[at] != n] for n, row in zip(nodes, best, strict=True)]

    def clauses(self, nodes: np.ndarray, labels: np.ndarray) -> Iterator[str]:
        """Yield, for each node, a clause that says why the student would give it that label."""
        names = self.run.space.classes
        own_vectors, smoothed = self.features.vectors(nodes)
        odds, directions = self.fitted.student.explain(Features.of(self.features.prior, own_vectors, smoothed))
        guesses, confidences = self._decide(odds)
        guesses = np.where(confidences * len(names) >= _BLANK, guesses, NO_ANSWER)
        text_guesses, _ = self._decide(self.fitted.prior.probabilities(own_vectors))
        nearest = iter(self._nearest(nodes[guesses != labels], directions[guesses != labels], _NEAREST))
        alike = self.features.reader.gather("alike", nodes, self._labels).tolist()
        for label, guess, text_guess, (same, degree) in zip(labels, guesses, text_guesses, alike, strict=True):
            if guess != label:
                clause = self._learned_clause(label, guess, next(nearest))
            elif text_guess == label:
                clause = f"its text resembles the class {names[label]}"
            elif degree:
                clause = f"its neighbours' texts turn it from {names[text_guess]} to {names[label]}"
            else:
                clause = f"the class {names[label]} fits it best, with no neighbours to go by"
            yield clause + (_neighbours(same, degree) if self.uses_neighbours and same else "")

    def _learned_clause(self, label: int, guess: int, nearest: list[Influence]) -> str:
        """Explain a label that the class names alone would not have given."""
        names = self.run.space.classes
        name = names[label]
        for other in (other for other in nearest if name in self.run.space.names_in(other.label)):
            who = "a person" if other.by_person else "the teacher"
            return f"it resembles node {other.id}, which {who} called {name}"
        if label == self.run.space.other:
            return f"it resembles no class enough, so it is {name}"
        if nearest:
            before = "" if guess == NO_ANSWER else f" from {names[guess]}"
            return f"the answers for other nodes, taken together, turn it{before} to {name}"
        if self.run.manifest.strategy == APPLY:
            return f"what the student learned on the earlier graph makes it {name}"
        if guess == NO_ANSWER:
            return f"the class names say nothing about it, so {name} is the student's guess"
        return f"the student ranks {name} above {names[guess]}, which the class names suggest"

    def _decide(self, odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        classes = self.run.space.classes
        return LabelSpace(classes).decide(reordered(odds, self.fitted.manifest.classes, classes))

    @cached_property
    def _labels(self) -> np.ndarray:
        return self._labels_by(Workers())

    def _labels_by(self, workers: Workers) -> np.ndarray:
        """Return the label of every node of the graph, with `NO_ANSWER` where the run gave none."""
        rows = self.run.store.decisions(workers)
        labels = np.full(self.features.reader.graph.manifest.nodes, NO_ANSWER, np.int16)
        labels[rows["node"]] = rows["label"]
        return labels

    @cached_property
    def _training_sample(self) -> tuple[list[Influence], np.ndarray, np.ndarray]:
        """Return a sample of the nodes that the student learned from, with their node numbers and unit vectors.

        Where a node has both a person's label and a teacher's answer, only the label is used.
        """
        people = self.run.store.people()
        answers = self.run.answers(["node_index", "label", "one_of"])
        answers = answers.filter(~among(people.nodes(IS_LABELLED)) & pc.field("one_of").is_null())
        rng = np.random.default_rng(0)
        annotated: list[tuple[int, str, bool]] = []
        for by_person, rows in (
            (True, final_labels(people).filter(among(people.nodes(TEACHES & ~IN_CONFLICT)))),
            (False, answers),
        ):
            rows = rows.take(np.sort(rng.permutation(len(rows))[:_ANSWERS_SEARCHED]))
            names = (self.run.space.label_of(self.run.space.code(label)) for label in rows["label"].to_pylist())
            annotated += zip(rows["node_index"].to_pylist(), names, itertools.repeat(by_person), strict=False)
        nodes = np.array([node for node, *_ in annotated], np.int64)
        ids = self.features.reader.ids(nodes).tolist()
        influences = [Influence(name, *row) for name, row in zip(ids, annotated, strict=True)]
        return influences, nodes, self.fitted.student.explain(self.features.read(nodes))[1]


def _neighbours(same: int, degree: int) -> str:
    if degree == 1:
        return ", and its one neighbour has that label"
    return f", and {same:,} of its {degree:,} neighbours {'has' if same == 1 else 'have'} that label"
