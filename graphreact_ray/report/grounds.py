"""What speaks for a node's label and what speaks against it, as clauses for its reason."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphreact_ray.config.schema import APPLY
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.space import NO_ANSWER
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.student.explanation import Explainer, Influence, Stage

_NODES_AT_ONCE = 2048
_NAMED = 2  # the most nodes that a clause names
_NEAREST = 5  # An answer is named as a cause only if it is among so many of the most similar.
_BLANK = 1.05  # A text whose best class has less than this times even odds suggests nothing.


@dataclass(slots=True)
class Grounds:
    support: str = ""  # what gave the label its lead
    cause: Stage | None = None  # None if the run has no student to measure
    objections: list[str] = field(default_factory=list)


class _Neighbours(NamedTuple):
    """Those of a node's neighbours that have something in common."""

    size: int
    ids: list[str | int]  # of the first few


class GroundsFinder:
    def __init__(self, run: Run, graph: Graph) -> None:
        self._run = run
        self._space = run.space
        self._reader = GraphReader(graph)
        self.explainer = Explainer.of(run, graph)

    def prepare_for_tasks(self, workers: Workers) -> None:
        """Read what is needed of other nodes now, so that a task reads only its own shards."""
        self.explainer = self.explainer and self.explainer.for_tasks(workers)
        vars(self).update(_labels=self._labels_by(workers), _ids=self._ids)

    def of(self, rows: pa.Table, is_answered: np.ndarray) -> Iterator[Grounds]:
        """Yield the grounds of each prediction. A row with no label has none."""
        for at in range(0, len(rows), _NODES_AT_ONCE):
            block = slice(at, at + _NODES_AT_ONCE)
            yield from self._of_block(rows[block], is_answered[block])

    def _of_block(self, rows: pa.Table, is_answered: np.ndarray) -> Iterator[Grounds]:
        space = self._space
        nodes, labels = np.asarray(rows["node_index"]), space.numbers(rows["label"])
        tally = self._reader.gather("tally", nodes, self._labels, len(space), _NAMED)
        linked, agreeing, differing = (self._neighbours(each) for each in tally.swapaxes(0, 1))
        rivals = self._labels[tally[:, 2, 1]].tolist()
        found = [Grounds() for _ in nodes]
        if self.explainer:
            self._add_stages(self.explainer, found, rows, is_answered, linked, agreeing)
        for at, grounds in enumerate(found):
            # Among tags, another tag is no rival.
            if differing[at].size > agreeing[at].size and not space.multi_label:
                grounds.objections.insert(0, self._have(differing[at], linked[at], space.classes[rivals[at]]))
            yield grounds if labels[at] >= 0 else Grounds()

    def _add_stages(
        self,
        explainer: Explainer,
        found: list[Grounds],
        rows: pa.Table,
        is_answered: np.ndarray,
        linked: list[_Neighbours],
        agreeing: list[_Neighbours],
    ) -> None:
        """Add what the student's stages show: each label's cause, and any text or close answer that is against it."""
        space, manifest = self._space, self._reader.graph.manifest
        nodes, final = np.asarray(rows["node_index"]), space.matrix(rows)
        stages, cosines = explainer.stages(nodes, final)
        shares, chosen = explainer.on_one_scale(stages), space.chosen(final)
        causes = explainer.causes(shares, chosen, np.array([each.size > 0 for each in linked]), is_answered)
        is_learned = causes == Stage.LEARNED
        nearest = iter(explainer.nearest(nodes[is_learned], cosines[is_learned], _NEAREST))
        closest = explainer.closest(cosines)

        # A node with no text has a vector all the same. It means something only if the user supplied it.
        has_text = self._reader.gather("has_text", nodes)
        suggests = (stages[Stage.TEXT].max(1) * len(space) >= _BLANK) & (has_text | (not manifest.embedder))
        guesses = stages[Stage.TEXT].argmax(1)
        # A text speaks against the label only if it makes one other class likelier than all the rest together.
        is_against = suggests & (shares[Stage.TEXT].max(1) > 1 / 2) & ~chosen[np.arange(len(nodes)), guesses]

        labels = final.argmax(1).tolist()
        for at, (grounds, label, cause) in enumerate(zip(found, labels, causes.tolist(), strict=True)):
            name, own = space.classes[label], "its text" if has_text[at] else "its vector"
            grounds.cause = Stage(cause)
            if cause == Stage.TEXT and suggests[at]:
                grounds.support = f"{own} alone suggests {name}"
                if agreeing[at].size:
                    grounds.support += f", and {self._have(_Neighbours(agreeing[at].size, []), linked[at])}"
            elif cause == Stage.TEXT:
                lack = "its text suggests no category" if has_text[at] else "it has no text"
                grounds.support = f"{lack}, so the classifier only guesses {name}"
            elif cause == Stage.NEIGHBOURS and agreeing[at].size:
                grounds.support = f"the nodes around it suggest {name}, and {self._have(agreeing[at], linked[at])}"
            elif cause == Stage.NEIGHBOURS:
                grounds.support = f"the nodes around it, such as {listed(linked[at].ids)}, together suggest {name}"
            elif cause == Stage.LEARNED:
                grounds.support = self._learned(explainer, label, next(nearest))
            else:
                grounds.support = f"its answers and the classifier, weighed together, give {name}"
            if (other := closest[at]) and name not in space.names_in(other.label):
                grounds.objections.append(f"{other.by} called the similar node {other.id} {other.label}")
            if is_against[at] and label != space.other:  # The class names never suggest `policy.other`.
                grounds.objections.append(f"{own} alone suggests {space.classes[guesses[at]]}")

    def _learned(self, explainer: Explainer, label: int, nearest: list[Influence]) -> str:
        name = self._space.classes[label]
        if agreeing := [other for other in nearest if name in self._space.names_in(other.label)]:
            who = agreeing[0].by
            ids = [other.id for other in agreeing if other.by == who][:_NAMED]
            return f"the classifier learned this from nodes such as {listed(ids)}, which {who} called {name}"
        if label == self._space.other:
            return f"it resembles no category enough, so it is {name}"
        if self._run.manifest.strategy == APPLY:
            return f"what the classifier learned on the earlier graph makes it {name}"
        if explainer.has_learned:
            return f"what the classifier learned from all the labelled nodes together makes it {name}"
        return f"the classifier ranks {name} first"

    def _have(self, some: _Neighbours, linked: _Neighbours, label: str = "") -> str:
        """Say that some of a node's neighbours have its label, or another."""
        what = f"the label {label}" if label else "that label"
        what = "that as the likeliest tag" if self._space.multi_label else what
        named = f" ({'such as ' * (some.size > len(some.ids))}{listed(some.ids)})" if some.ids else ""
        if linked.size == 1:
            return f"its one neighbour{named} has {what}"
        return f"{some.size:,} of its {linked.size:,} neighbours{named} {'has' if some.size == 1 else 'have'} {what}"

    def _neighbours(self, tally: np.ndarray) -> list[_Neighbours]:
        first = tally[:, 1:]
        ids = iter(self._ids.take(first[first != NO_NODE]).to_pylist())
        return [_Neighbours(size, [next(ids) for _ in range(min(size, _NAMED))]) for size in tally[:, 0].tolist()]

    @cached_property
    def _ids(self) -> pa.Array:
        return self._reader.graph.column("id").combine_chunks()

    @cached_property
    def _labels(self) -> np.ndarray:
        return self._labels_by(Workers())

    def _labels_by(self, workers: Workers) -> np.ndarray:
        """Return the label of every node of the graph, with `NO_ANSWER` where the run gave none."""
        rows = self._run.store.decisions(workers)
        labels = np.full(self._reader.graph.manifest.nodes, NO_ANSWER, np.int16)
        labels[rows["node"]] = rows["label"]
        return labels


def listed(items: Iterable[object]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last
