"""An audit of one class, and the set of nodes that it can promise a recall for.

The scores are stored with the draw, so the promise still holds when the run has learned more.
"""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from graphreact_ray.errors import ConfigError, logger, nearest
from graphreact_ray.labels.annotations import CANNOT_JUDGE
from graphreact_ray.labels.audit import Draw
from graphreact_ray.labels.people import People, reach
from graphreact_ray.labels.promise import LARGEST_AUDIT, RISK, USUAL_AUDIT, Design
from graphreact_ray.labels.recall import RecallPromise, drawn, recall_promise
from graphreact_ray.runs.store import PREDICTIONS, scores_file
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.tables.spreadsheet import meant_name

USUAL_RECALL = 0.8


def class_named(run: Run, text: str) -> str:
    classes = run.space.classes
    if name := meant_name(str(text), classes):
        return name
    raise ConfigError(f"{run.folder} has no class {text!r}. Did you mean {nearest(str(text), classes)!r}?")


@dataclass
class ClassAudit:
    run: Run
    people: People
    draw: Draw

    @classmethod
    def of(cls, run: Run, people: People, name: str, seed: int | None = None) -> "ClassAudit":
        """By default the class's last. One that has no answer yet begins now, unless its nodes are out already."""
        answered = people.audits(name)
        if seed is None and answered:
            return cls(run, people, people.draws[answered[-1]])
        seed = run.manifest.identity["select.seed"] if seed is None else seed
        number = 2**40 + zlib.crc32(f"{seed} {name}".encode())  # so that each class has draws of its own
        fresh = Draw(seed=number, planned=USUAL_AUDIT, outside=sorted(people.checked), given={}, of_class=name)
        return cls(run, people, people.draws.get(number, fresh))

    @cached_property
    def scored(self) -> pa.Table:
        """The nodes that nobody had checked, from the highest score down."""
        if self.draw.seed in self.people.draws:
            return self.run.folder.read_table(scores_file(self.draw))
        space = self.run.space
        column = space.number_of[str(self.draw.of_class)]
        parts = self.run.store.parts().each(PREDICTIONS, ["node_index", "probabilities"])
        found = [(np.asarray(rows["node_index"]), space.matrix(rows)[:, column].copy()) for _, rows in parts]
        nodes, scores = map(np.concatenate, zip(*found, strict=True))
        rows = pa.table({"node_index": nodes, "score": scores}).filter(~np.isin(nodes, self.draw.outside))
        return rows.sort_by([("score", "descending")])

    @cached_property
    def _order(self) -> np.ndarray:
        return drawn(np.asarray(self.scored["score"]), self.draw.seed) if self.scored else np.zeros(0, int)

    @cached_property
    def is_member(self) -> dict[int, bool]:
        """For the nodes that people have checked, in this audit or elsewhere."""
        people, nodes = self.people, list(self.people.checked)
        named = people.space.named(people.labels[node] for node in nodes)
        return dict(zip(nodes, (named[:, people.space.number_of[str(self.draw.of_class)]] > 0).tolist(), strict=True))

    def extended(self, count: int) -> np.ndarray:
        """The next nodes that lack a label. The draw grows to hold them, and is stored."""
        order = np.asarray(self.scored["node_index"])[self._order]
        places = np.flatnonzero(~np.isin(order, [*self.is_member, *self.people.conflicts]))[:count]
        self.draw = self.draw.model_copy(
            update={"nodes": order[: max(len(self.draw.nodes), places.max(initial=-1) + 1)].tolist()}
        )
        self.run.folder.write_table(scores_file(self.draw), self.scored)
        self.run.store.write_draw(self.draw)
        return np.asarray(order[places])

    @cached_property
    def answers(self) -> np.ndarray:
        """In the order drawn, up to the last that was answered. NaN stands for a node with no label."""
        rows = (row for row in self.people.log if row.audit == self.draw.seed)
        end = reach(self.draw.nodes, {row.node_index for row in rows if row.label or row.status == CANNOT_JUDGE})
        return np.array([self.is_member.get(node, math.nan) for node in self.draw.nodes[:end]], float)

    def promise(self, recall: float) -> RecallPromise:
        known = sum(self.is_member.get(node, False) for node in self.draw.outside)
        if not self.scored:
            return RecallPromise(0, 0, known)
        risk = Design(recall, number=self.people.rank(self.draw)).risk
        sample = self._order[: len(self.answers)]
        return recall_promise(np.asarray(self.scored["score"]), sample, self.answers, known, recall, risk)

    def shortfall(self, promise: RecallPromise, recall: float) -> str:
        """How many labels the promise would take."""
        name, audited = self.draw.of_class, len(self.answers)
        more = min(max(promise.labels - audited, math.ceil(audited / 2)), len(self.scored) - audited)
        command = f"graphreact review {self.run.folder} --audit --class {name!r} --out audit.html --count"
        if skipped := int(np.isnan(self.answers).sum()):
            return f"First label the audit's {skipped:,} skipped nodes, which count against it: {command} {skipped}"
        state = f"It has {audited:,}, and needs about {more:,} more" if audited else "There is none yet"
        return (
            f"The class has about {promise.members:,.0f} of {self.run.manifest.nodes:,} nodes, so an audit for a "
            f"recall of {100 * recall:g}% takes about {audited + more:,} labels. "
            f"{state}: {command} {min(more, LARGEST_AUDIT)}"
        )


class RecallAcceptance:
    """With too small an audit the set is nearly all nodes, so that the promise is true all the same."""

    def __init__(self, run: Run, name: str, recall: float) -> None:
        run.check_finished("nothing can be promised about it")
        self._recall = recall
        audit = ClassAudit.of(run, run.store.people(), class_named(run, name))
        promise = audit.promise(recall)
        self._name = audit.draw.of_class
        self._is_wide = promise.size > (len(audit.scored) + promise.members) / 2
        self._remedy = audit.shortfall(promise, recall)
        members, others = ([node for node, said in audit.is_member.items() if said == is_in] for is_in in (True, False))
        unchecked = [node for node in audit.draw.outside if node not in audit.is_member]
        scored = np.asarray(audit.scored["node_index"])[: promise.size]
        self._nodes = np.setdiff1d(np.concatenate([scored, members, unchecked]), others)

    def applied_to(self, rows: pa.Table) -> tuple[pa.Table, np.ndarray, int]:
        return rows, np.isin(rows["node_index"], self._nodes), 0

    def log(self, accepted: int, _: int, nodes: int) -> None:
        wanted = f"{100 * self._recall:g}% of the nodes of {self._name}"
        counted = f"Accepted {accepted:,} of {nodes:,} nodes."
        if self._is_wide:
            logger.warning(f"{counted} No smaller set can be promised to hold {wanted}. {self._remedy}")
        else:
            logger.info(f"{counted} With {1 - RISK:.0%} confidence, they hold at least {wanted}.")
