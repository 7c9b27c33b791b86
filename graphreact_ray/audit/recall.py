"""Promising a recall: an audit of one class, and the set of nodes that is certified to hold a share of that class.

The ranking of the nodes is stored with the draw, so the promise still holds when the run has learned more.
"""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from graphreact_ray.audit.answers import answered_seeds, audit_number, prefix_length
from graphreact_ray.audit.promise import Marked, Promise, Terms
from graphreact_ray.audit.statistics.precision import LARGEST_AUDIT, RISK, USUAL_AUDIT, Design
from graphreact_ray.audit.statistics.recall import RecallOutcome, drawn, recall_promise
from graphreact_ray.errors import ConfigError, command, logger, nearest
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.annotations import CANNOT_JUDGE
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.people import IN_CONFLICT, IS_CHECKED, People
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.run.store import scores_file
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.student.learning import open_learner
from graphreact_ray.student.saved import stored_student
from graphreact_ray.tables.spreadsheet import meant_name

USUAL_RECALL = 0.8
_TYPICAL_MEMBERS = 4000
_NODES_AT_ONCE = 16_384


def class_named(run: Run, text: str) -> str:
    classes = run.space.classes
    if name := meant_name(str(text), classes):
        return name
    raise ConfigError(f"{run.folder} has no class {text!r}. Did you mean {nearest(str(text), classes)!r}?")


@dataclass
class ClassAudit:
    """An audit of one class, whose sample favours the nodes that are likely to be of that class."""

    run: Run
    people: People
    draw: Draw
    scored: pa.Table  # The nodes that nobody had checked at the draw, with the likeliest members first.

    @classmethod
    def of(
        cls, run: Run, people: People, name: str, seed: int | None = None, graph: Graph | None = None
    ) -> "ClassAudit":
        """Return the class's audit with this seed, by default the last one answered. A new draw needs the `graph`."""
        answered = answered_seeds(people, name)
        base_seed = run.spec.config.select.seed if seed is None else seed
        draw_seed = 2**40 + zlib.crc32(f"{base_seed} {name}".encode())  # Each class gets separate draws.
        draw = people.draws.get(answered[-1] if seed is None and answered else draw_seed)
        if draw:
            return cls(run, people, draw, run.folder.read_table(scores_file(draw)))
        draw = Draw(
            seed=draw_seed, planned=USUAL_AUDIT, outside=sorted(people.nodes(IS_CHECKED)), given={}, of_class=name
        )
        nodes, scores = run.store.probabilities_of([name], Workers())
        ranks = scores + _similarity_to_class(run, people, graph, nodes, scores) if graph else scores
        order = np.argsort(-ranks, kind="stable")
        order = order[~np.isin(nodes[order], draw.outside)]
        return cls(run, people, draw, pa.table({"node_index": nodes[order], "score": scores[order]}))

    @cached_property
    def _order(self) -> np.ndarray:
        return drawn(np.asarray(self.scored["score"]), self.draw.seed) if self.scored else np.zeros(0, int)

    @cached_property
    def is_member(self) -> dict[int, bool]:
        """Whether each node that people have checked, in this audit or elsewhere, is of the class."""
        space, labels = self.people.space, self.people.labels(IS_CHECKED)
        named = space.named(labels.values())
        return dict(zip(labels, (named[:, space.number_of[str(self.draw.of_class)]] > 0).tolist(), strict=True))

    def extend_draw(self, count: int) -> np.ndarray:
        """Return the next nodes that lack a label. This grows the draw to hold them, and stores its ranking."""
        order = np.asarray(self.scored["node_index"])[self._order]
        positions = np.flatnonzero(~np.isin(order, [*self.is_member, *self.people.nodes(IN_CONFLICT)]))[:count]
        self.draw = self.draw.model_copy(
            update={"nodes": order[: max(len(self.draw.nodes), positions.max(initial=-1) + 1)].tolist()}
        )
        self.run.folder.write_table(scores_file(self.draw), self.scored)
        return np.asarray(order[positions])

    @cached_property
    def answers(self) -> np.ndarray:
        """The answers in the order drawn, up to the last one given: 1 for a member, 0 for another, NaN for no label."""
        rows = (row for row in self.people.learned if row.audit == self.draw.seed)
        end = prefix_length(
            self.draw.nodes, {row.node_index for row in rows if row.label or row.status == CANNOT_JUDGE}
        )
        return np.array([self.is_member.get(node, math.nan) for node in self.draw.nodes[:end]], float)

    def promise(self, recall: float) -> RecallOutcome:
        known = sum(self.is_member.get(node, False) for node in self.draw.outside)
        if not self.scored:
            return RecallOutcome(0, 0, known)
        risk = Design(recall, number=audit_number(self.people, self.draw)).risk
        sample = self._order[: len(self.answers)]
        return recall_promise(np.asarray(self.scored["score"]), sample, self.answers, known, recall, risk)

    def shortfall(self, promise: RecallOutcome, recall: float) -> str:
        """Return a message that says how many more labels the promise needs, and how to get them."""
        name, audited = self.draw.of_class, len(self.answers)
        more = min(max(promise.labels - audited, math.ceil(audited / 2)), len(self.scored) - audited)
        audit = command("review", self.run.folder, "--audit", "--class", name, "--out", "audit.html", "--count")
        if skipped := int(np.isnan(self.answers).sum()):
            return f"First label the audit's {skipped:,} skipped nodes, which count against it: {audit} {skipped}"
        state = f"It has {audited:,}, and needs about {more:,} more" if audited else "There is none yet"
        return (
            f"The class has about {promise.members:,.0f} of {self.run.manifest.nodes:,} nodes, so an audit for a "
            f"recall of {100 * recall:g}% takes about {audited + more:,} labels. "
            f"{state}: {audit} {min(more, LARGEST_AUDIT)}"
        )


def _similarity_to_class(run: Run, people: People, graph: Graph, nodes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the dot product of each node's vector with the mean vector of the class's likely members.

    This orders the nodes to which the student gives almost no probability.
    """
    weights = scores.astype(float) + 1e-12
    typical = np.sort(np.random.default_rng(0).choice(nodes, _TYPICAL_MEMBERS, p=weights / weights.sum()))
    with open_learner(run.store, graph, people) as learner:
        features, workers = replace(learner, start=stored_student(run.store)).features, learner.compute.workers
        mean, here = features.read(typical).vectors.mean(0), features.here()
        blocks = zip(np.array_split(nodes, 1 + len(nodes) // _NODES_AT_ONCE))
        return np.concatenate(list(workers.map(lambda block: here.read(block).vectors @ mean, blocks, in_order=True)))


class RecallPromise(Promise):
    """The promise that the accepted nodes hold a given share of one class.

    If the audit is too small, nearly all nodes are accepted, so that the promise is still true.
    """

    def __init__(self, run: Run, name: str, recall: float) -> None:
        self._recall = recall
        audit = ClassAudit.of(run, run.store.people(), class_named(run, name))
        promise = audit.promise(recall)
        self._name = audit.draw.of_class
        self._is_wide = promise.size > (len(audit.scored) + promise.members) / 2
        self._remedy = audit.shortfall(promise, recall)
        members, others = (
            [node for node, answer in audit.is_member.items() if answer == is_in] for is_in in (True, False)
        )
        unchecked = [node for node in audit.draw.outside if node not in audit.is_member]
        scored = np.asarray(audit.scored["node_index"])[: promise.size]
        self._nodes = np.setdiff1d(np.concatenate([scored, members, unchecked]), others)

    @staticmethod
    def fits(terms: Terms, space: LabelSpace) -> bool:
        return terms.class_name is not None

    @classmethod
    def of(cls, run: Run, terms: Terms) -> Self:
        return cls(run, str(terms.class_name), terms.recall or USUAL_RECALL)

    @classmethod
    def next_nodes(
        cls, run: Run, graph: Graph, terms: Terms, count: int | None, seed: int | None
    ) -> tuple[Draw, np.ndarray]:
        """Return the next nodes. With a recall and no `count`, they are as many as the promise is expected to need."""
        recall = terms.recall or USUAL_RECALL
        audit = ClassAudit.of(run, run.store.people(), class_named(run, str(terms.class_name)), seed, graph)
        outcome = audit.promise(recall)
        needed = outcome.labels - len(audit.answers)
        count = count or (min(needed, LARGEST_AUDIT) if terms.recall and needed > 0 else USUAL_AUDIT)
        if needed > count:
            logger.warning("%s", f"{count:,} labels are probably too few. {audit.shortfall(outcome, recall)}")
        nodes = audit.extend_draw(count)
        return audit.draw, nodes

    def mark(self, rows: pa.Table) -> Marked:
        return Marked(rows, np.isin(rows["node_index"], self._nodes))

    def log(self, accepted: int, at_parents: int, nodes: int) -> None:
        wanted = f"{100 * self._recall:g}% of the nodes of {self._name}"
        counted = f"Accepted {accepted:,} of {nodes:,} nodes."
        if self._is_wide:
            logger.warning(f"{counted} No smaller set can be promised to hold {wanted}. {self._remedy}")
        else:
            logger.info(f"{counted} With {1 - RISK:.0%} confidence, they hold at least {wanted}.")
