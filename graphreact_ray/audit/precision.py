"""Promising a precision: which of a run's labels its audit can certify, and which nodes to audit next."""

import math
from typing import Self

import numpy as np
import pyarrow as pa

from graphreact_ray.audit.answers import UNANSWERED, audit_number, changed_since, uncovered_warnings
from graphreact_ray.audit.drawing import draw_for_seed, extend_draw, unlabelled_nodes
from graphreact_ray.audit.promise import Marked, Promise, Terms
from graphreact_ray.audit.sample import Audit
from graphreact_ray.audit.statistics.precision import RISK, Design, Goal, Outcome, promise, usual_size, weak_classes
from graphreact_ray.errors import command, counted, logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.annotations import tabulate
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.people import IN_CONFLICT, IS_CHECKED
from graphreact_ray.labels.space import NO_ANSWER, LabelSpace
from graphreact_ray.run.store import PREDICTIONS
from graphreact_ray.run.stored_run import Run

USUAL_SHARE = 0.9
_FIRST_BATCH = 0.4  # The first batch is this share of the usual audit size, since few promises are settled sooner.
# A later batch is this share of the usual size, or of the audit so far if that is larger. Batches are small because
# labels are wasted once the promise is settled.
_LATER_BATCH = 0.1


class PrecisionPromise(Promise):
    """The promise that a given share of the accepted labels is right. It accepts the most confident labels."""

    unit = "nodes"  # Messages use this word for what is counted.

    def __init__(self, run: Run, precision: float, share: float = 0.0, draw: Draw | None = None) -> None:
        """`share` is the share of all nodes that the user wants accepted. `draw` defaults to the last one answered."""
        self._run = run
        self._precision = precision
        self._people = people = run.store.people()
        draw = draw or people.audit
        is_answered = draw and people.audit and draw.seed == people.audit.seed
        self.audit = audit = Audit.stored(run.store, people) if is_answered else Audit.empty(run.space)
        self._levels = run.space.levels
        checked = people.nodes(IS_CHECKED)
        self._checked = np.array(sorted(checked), np.int64)
        self._changed = changed_since(people, draw) if draw else set()
        # Audited nodes are outside the tested set too: they have the person's label, or count as wrong.
        unsampled = [*self._checked, *self._changed, *people.nodes(IN_CONFLICT), *(draw.outside if draw else ())]
        self._uncovered = np.union1d(unsampled, audit.asked.nodes)
        self._total = run.manifest.nodes
        self._nodes, self._confidence, certain = self._covered()
        judged = audit.take(audit.predicted != NO_ANSWER)
        population = len(self._confidence) + self._count(judged.asked)
        reviewed = np.isin(certain, audit.nodes, invert=True).sum()

        def share_of_population(share_of_all: float) -> float:
            return float(np.clip((share_of_all * self._total - reviewed) / max(1, population), 0, 1))

        design = Design(precision)
        if draw:
            checked_since_draw = len(checked.difference(draw.outside, draw.nodes))
            goal = Goal(share_of_population(draw.share), len(certain), checked_since_draw) if draw.share else None
            design = Design(precision, draw.planned, audit_number(people, draw), len(self._changed), goal)
        self._goal = design.goal
        self.outcome = self._promised(judged, design, share_of_population(share))
        self._threshold = math.inf if self.outcome.threshold is None else self.outcome.threshold
        self._accepted = int(len(certain) + (self._confidence >= self._threshold).sum())
        self.share = self._accepted / max(1, self._total)

    @staticmethod
    def fits(terms: Terms, space: LabelSpace) -> bool:
        return terms.precision is not None

    @classmethod
    def of(cls, run: Run, terms: Terms) -> Self:
        assert terms.precision
        return cls(run, terms.precision)

    @classmethod
    def next_nodes(
        cls, run: Run, graph: Graph, terms: Terms, count: int | None, seed: int | None
    ) -> tuple[Draw, np.ndarray] | None:
        """Return a small batch, since labels past the point where the promise is settled are wasted."""
        assert terms.precision
        people, size = run.store.people(), usual_size(terms.precision)
        draw = draw_for_seed(run.store, people, seed, size, terms.share or USUAL_SHARE)
        share = terms.share or draw.share or USUAL_SHARE
        so_far = cls(run, terms.precision, share, draw)
        missing = unlabelled_nodes(people, draw)
        skipped = sum(state == UNANSWERED for state in missing.values())
        if so_far._is_settled(share, skipped):
            return None
        waiting = len(np.setdiff1d(list(missing), so_far.needless))
        batch = math.ceil(_LATER_BATCH * max(size, len(so_far.audit.asked))) + skipped
        batch = waiting if waiting > skipped else batch if len(so_far.audit) else math.ceil(_FIRST_BATCH * size)
        return extend_draw(run.store, people, draw, count or batch, so_far.needless)

    def _is_settled(self, share: float, skipped: int) -> bool:
        """Return whether the promise holds for `share` of the nodes or is out of reach, and log which is the case."""
        wanted = f"{100 * self._precision:g}% precision for {100 * share:g}% of the {self.unit}"
        export = command("export", self._run.folder, "--out", "labels.csv", "--precision", f"{self._precision:g}")
        if self.outcome.more_labels == 0 or self.share >= share:
            logger.info(f"The audit is complete: it promises {wanted}. Now: {export}")
            return True
        if self.outcome.is_refuted or self.left == len(self.needless):
            about_skipped = (
                f" Its {skipped:,} nodes with no label count as errors; without --precision, they come first."
            )
            logger.warning(
                f"This audit cannot promise {wanted}, and more labels are unlikely to change that. It promises that "
                f"for {self.share:.0%}: {export}. For more, improve the run with `graphreact review`, or start a fresh "
                f"audit with --seed and a smaller --share.{about_skipped if skipped else ''}"
            )
            return True
        logger.info(
            f"The audit needs more labels before it can promise {wanted}. Label these nodes, give them to "
            "`graphreact learn`, and then give this command again."
        )
        return False

    def _count(self, audit: Audit) -> int:
        """Return the number of labels that the run gave to the audit's nodes."""
        return len(audit)

    def _promised(self, judged: Audit, design: Design, wanted: float) -> Outcome:
        """Run the statistical test. `wanted` is the share of the population that should be accepted."""
        confidence = np.array([judged.at(level).confidence for level in self._levels])
        is_right = np.array([judged.at(level).is_right for level in self._levels])
        population = np.append(self._confidence, confidence[0][~judged.is_waiting])
        return promise(population, confidence, is_right, design, judged.is_waiting, wanted)

    @property
    def left(self) -> int:
        """The number of nodes that the audit could still ask about."""
        return len(np.unique(self._nodes))

    @property
    def needless(self) -> np.ndarray:
        """The nodes whose confidence is too low for the wanted share, so that auditing them would not help."""
        return np.asarray(self._nodes[self._confidence < self.outcome.floor])

    def mark(self, rows: pa.Table) -> Marked:
        """Mark the accepted rows. With class levels, a row gets a parent class if only the parent can be promised."""
        threshold = self._threshold
        confidence = np.asarray(rows["confidence"].fill_null(-1)).copy()
        is_covered = self._is_among(rows, self._uncovered, invert=True)
        is_accepted = self._is_among(rows, self._checked) | (is_covered & (confidence >= threshold))
        if len(self._levels) == 1:
            return Marked(rows, is_accepted)
        at_own_class = int(is_accepted.sum())
        labels = np.array(rows["label"].to_pylist(), object)
        probabilities = self._run.space.matrix(rows)
        for level in reversed(self._levels[:-1]):
            parents, sums = level.decide(probabilities)
            falls_back = is_covered & ~is_accepted & (sums >= threshold)
            labels[falls_back] = np.array(level.classes, object)[parents[falls_back]]
            confidence[falls_back] = sums[falls_back]
            is_accepted |= falls_back
        rows = tabulate(rows.schema, rows, label=labels, confidence=pa.array(confidence, mask=confidence < 0))
        return Marked(rows, is_accepted, int(is_accepted.sum()) - at_own_class)

    @staticmethod
    def _is_among(rows: pa.Table, nodes: np.ndarray, invert: bool = False) -> np.ndarray:
        """Return whether each row's node is in `nodes`, or with `invert` is not. A row with no label gives False."""
        return np.asarray(rows["confidence"].is_valid(), bool) & np.isin(rows["node_index"], nodes, invert=invert)

    def _covered(self) -> list[np.ndarray]:
        """Return the nodes that the audit covers, their top-level confidence, and the nodes that people checked."""
        space = self._run.space
        found = [(np.zeros(0, np.int64), np.zeros(0, np.float32), np.zeros(0, np.int64))]
        columns = ["node_index", "confidence", *["probabilities"] * bool(space.parents)]
        for _, rows in self._run.store.parts().each(PREDICTIONS, columns):
            certain = rows["node_index"].filter(self._is_among(rows, self._checked))
            rows = rows.filter(self._is_among(rows, self._uncovered, invert=True))
            confidence = space.parents[0].decide(space.matrix(rows))[1] if space.parents else rows["confidence"]
            found.append((np.asarray(rows["node_index"]), np.asarray(confidence), np.asarray(certain)))
        return list(map(np.concatenate, zip(*found, strict=True)))

    def log(self, accepted: int, at_parents: int, nodes: int) -> None:
        wanted = f"{100 * self._precision:g}%"
        for warning in (*self.audit.warnings(), *uncovered_warnings(self._people)):
            logger.warning("%s", warning)
        if late := self._changed - self._people.nodes(IN_CONFLICT):
            seed = max(seed for seed, draw in self._people.draws.items() if not draw.of_class) + 1
            fresh = command("review", self._run.folder, "--audit", "--seed", seed, "--out", "audit.html")
            logger.warning(
                f"The promise leaves out {counted(len(late), 'label')} that came after the audit was drawn. A fresh "
                f"audit would cover those: {fresh}"
            )
        if self.outcome.threshold is None and self.left:
            only = "only reviewed and audited labels are accepted"
            logger.warning(f"Nothing can be promised at {wanted}, so {only}. {self._remedy()}")
            return
        logger.info(
            f"Accepted {self._counted(accepted, nodes)}. With {1 - RISK:.0%} confidence, "
            f"at least {wanted} of them are right{', people having checked some' if self._goal else ''}."
        )
        if at_parents:
            logger.info("Of those, %s name a parent category, since their own is too unsure.", f"{at_parents:,}")
        if waiting := len(self._waiting(self.outcome.threshold or 0)):
            logger.info(f"The audit is waiting for labels for {waiting:,} nodes. With those it may promise more.")
        classes = self._run.manifest.classes
        if weak := weak_classes(*self._audited(self.audit.asked, self.outcome.threshold or 0), self._precision):
            listed = "; ".join(f"{classes[number]} ({hits} of {count} right)" for number, hits, count in weak)
            logger.warning("The promise is for all accepted labels together. These categories look worse: %s.", listed)

    def _counted(self, accepted: int, nodes: int) -> str:
        return f"{accepted:,} of {nodes:,} labels ({accepted / nodes:.0%})"

    def _audited(self, audit: Audit, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the class of each audited label that reaches the threshold, and whether the label is right."""
        inside = (audit.confidence >= threshold) & (audit.predicted != NO_ANSWER)
        return audit.predicted[inside], audit.is_right[inside]

    def _waiting(self, least_confidence: float) -> Audit:
        return self.audit.take(self.audit.is_waiting & (self.audit.confidence >= least_confidence))

    def _remedy(self) -> str:
        """Return advice on what to do when nothing can be promised."""
        audited = len(self.audit.asked)
        more = self.outcome.more_labels
        audit = command("review", self._run.folder, "--audit", "--out", "audit.html")
        if skipped := len(self.audit.unanswered):
            return f"First label the nodes that were skipped: {audit} --count {skipped}"
        if len(self._waiting(self.outcome.floor)):
            return f"First label the nodes that the audit is waiting for: {audit}"
        if more is None:
            return (
                f"Among the {audited:,} audited nodes even the most confident labels are too often wrong, so a larger "
                "audit would not help. Ask for a lower precision, or improve the run with `graphreact review`."
            )
        state = f"The audit has {audited:,} nodes, and needs" if audited else "There is no audit. It needs"
        if more >= self.left:
            return f"{state} a label for each of the {self.left:,} nodes that are left: {audit} --count {self.left}"
        return f"{state} about {more:,} more labels, or more still if they show errors: {audit} --count {more}"
