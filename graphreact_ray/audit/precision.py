"""Which of a run's labels can be promised at a precision."""

import math

import numpy as np
import pyarrow as pa

from graphreact_ray.audit.statistics.precision import RISK, Design, Goal, Promise, promise, weak_classes
from graphreact_ray.audit.statistics.tags import tag_promise
from graphreact_ray.errors import ConfigError, logger
from graphreact_ray.labels.annotations import tabulate
from graphreact_ray.labels.audit import Audit, Draw
from graphreact_ray.labels.space import NO_ANSWER
from graphreact_ray.run.store import PREDICTIONS
from graphreact_ray.run.stored_run import Run


def check_share(flag: str, value: float, may_be_whole: bool = False) -> None:
    if not (0 < value < 1 or (value == 1 and may_be_whole)):
        raise ConfigError(f"{flag} cannot be {value:g}. Give a share between 0 and 1, such as 0.9.")


def acceptance_of(run: Run, precision: float, share: float = 0.0, draw: Draw | None = None) -> "Acceptance":
    return (TagAcceptance if run.space.multi_label else Acceptance)(run, precision, share, draw)


class Acceptance:
    unit = "nodes"  # of which a share is promised

    def __init__(self, run: Run, precision: float, share: float = 0.0, draw: Draw | None = None) -> None:
        """`share` of all nodes are wanted. The `draw` is by default the one that was answered last."""
        check_share("--precision", precision)
        run.check_finished("nothing can be promised about it")
        self._run = run
        self._precision = precision
        self._people = people = run.store.people()
        draw = draw or people.audit
        is_answered = draw and people.audit and draw.seed == people.audit.seed
        self.audit = audit = run.store.audit(people) if is_answered else Audit.empty(run.space)
        self._levels = run.space.levels
        self._checked = np.array(sorted(people.checked), np.int64)
        self._changed = people.changed_since(draw) if draw else set()
        # Nodes in the audit are left out too: they have the person's label, or count as wrong.
        unsampled = [*self._checked, *self._changed, *people.conflicts, *(draw.outside if draw else ())]
        self._uncovered = np.union1d(unsampled, audit.asked.nodes)
        self._total = run.manifest.nodes
        self._nodes, self._confidence, certain = self._covered()
        judged = audit.take(audit.predicted != NO_ANSWER)
        population = len(self._confidence) + self._count(judged.asked)
        reviewed = np.isin(certain, audit.nodes, invert=True).sum()

        def of_population(of_all: float) -> float:
            return float(np.clip((of_all * self._total - reviewed) / max(1, population), 0, 1))

        design = Design(precision)
        if draw:
            since = len(people.checked.difference(draw.outside, draw.nodes))
            goal = Goal(of_population(draw.share), len(certain), since) if draw.share else None
            design = Design(precision, draw.planned, people.rank(draw), len(self._changed), goal)
        self._goal = design.goal
        self.promise = self._promised(judged, design, of_population(share))
        self._threshold = math.inf if self.promise.threshold is None else self.promise.threshold
        self._accepted = int(len(certain) + (self._confidence >= self._threshold).sum())
        self.share = self._accepted / max(1, self._total)

    def _count(self, audit: Audit) -> int:
        return len(audit)

    def _promised(self, judged: Audit, design: Design, wanted: float) -> Promise:
        confidence = np.array([judged.at(level).confidence for level in self._levels])
        is_right = np.array([judged.at(level).is_right for level in self._levels])
        population = np.append(self._confidence, confidence[0][~judged.is_waiting])
        return promise(population, confidence, is_right, design, judged.is_waiting, wanted)

    @property
    def left(self) -> int:
        """How many nodes the audit could still ask about."""
        return len(np.unique(self._nodes))

    @property
    def needless(self) -> np.ndarray:
        """The nodes that are too unsure to be among those wanted."""
        return np.asarray(self._nodes[self._confidence < self.promise.floor])

    def applied_to(self, rows: pa.Table) -> tuple[pa.Table, np.ndarray, int]:
        """The rows, with a parent where only that is promised; whether each is accepted; and how many name a parent."""
        threshold = self._threshold
        confidence = np.asarray(rows["confidence"].fill_null(-1)).copy()
        is_covered = self._is_among(rows, self._uncovered, invert=True)
        is_accepted = self._is_among(rows, self._checked) | (is_covered & (confidence >= threshold))
        if len(self._levels) == 1:
            return rows, is_accepted, 0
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
        return rows, is_accepted, int(is_accepted.sum()) - at_own_class

    @staticmethod
    def _is_among(rows: pa.Table, nodes: np.ndarray, invert: bool = False) -> np.ndarray:
        """A row with no label never is."""
        return np.asarray(rows["confidence"].is_valid(), bool) & np.isin(rows["node_index"], nodes, invert=invert)

    def _covered(self) -> list[np.ndarray]:
        """The nodes that the audit speaks for, their confidence at the top level, and the nodes that are certain."""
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
        for warning in (*self.audit.warnings(), *self._people.warnings()):
            logger.warning("%s", warning)
        if late := self._changed - self._people.conflicts.keys():
            seed = max(seed for seed, draw in self._people.draws.items() if not draw.of_class) + 1
            logger.warning(
                f"Labels that were given after the audit was drawn are not accepted: {len(late):,}. A fresh "
                f"audit would cover them: graphreact review {self._run.folder} --audit --seed {seed} --out audit.html"
            )
        if self.promise.threshold is None and self.left:
            only = "only reviewed and audited labels are accepted"
            logger.warning(f"Nothing can be promised at {wanted}, so {only}. {self._remedy()}")
            return
        logger.info(
            f"Accepted {self._counted(accepted, nodes)}. With {1 - RISK:.0%} confidence, "
            f"at least {wanted} of them are right{', people having checked some' if self._goal else ''}."
        )
        if at_parents:
            logger.info("Of those, %s name a parent, since their own class is too unsure.", f"{at_parents:,}")
        if waiting := len(self._waiting(self.promise.threshold or 0)):
            logger.info(f"The audit lacks labels for {waiting:,} of those nodes, and may then promise more.")
        classes = self._run.manifest.classes
        if weak := weak_classes(*self._audited(self.audit.asked, self.promise.threshold or 0), self._precision):
            listed = "; ".join(f"{classes[number]} ({hits} of {count} right)" for number, hits, count in weak)
            logger.warning("The promise is for all accepted labels together. These classes look worse: %s.", listed)

    def _counted(self, accepted: int, nodes: int) -> str:
        return f"{accepted:,} of {nodes:,} labels ({accepted / nodes:.0%})"

    def _audited(self, audit: Audit, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """The class of each audited label that reaches the threshold, and whether it is right."""
        inside = (audit.confidence >= threshold) & (audit.predicted != NO_ANSWER)
        return audit.predicted[inside], audit.is_right[inside]

    def _waiting(self, least_confidence: float) -> Audit:
        return self.audit.take(self.audit.is_waiting & (self.audit.confidence >= least_confidence))

    def _remedy(self) -> str:
        audited = len(self.audit.asked)
        more = self.promise.more_labels
        command = f"graphreact review {self._run.folder} --audit --out audit.html"
        if skipped := len(self.audit.unanswered):
            return f"First label the nodes that were skipped: {command} --count {skipped}"
        if len(self._waiting(self.promise.floor)):
            return f"First label the nodes that the audit is waiting for: {command}"
        if more is None:
            return (
                f"Among the {audited:,} audited nodes even the most confident labels are too often wrong, so a larger "
                "audit would not help. Ask for a lower precision, or improve the run with `graphreact review`."
            )
        state = f"The audit has {audited:,} nodes, and needs" if audited else "There is no audit. It needs"
        if more >= self.left:
            return f"{state} a label for each of the {self.left:,} nodes that are left: {command} --count {self.left}"
        return f"{state} about {more:,} more labels, or more still if they show errors: {command} --count {more}"


class TagAcceptance(Acceptance):
    """Its population has an entry for each tag of each node."""

    unit = "tags"

    def applied_to(self, rows: pa.Table) -> tuple[pa.Table, np.ndarray, int]:
        """An accepted row's `labels` are the promised ones, and the new column `unsure_labels` has its others."""
        probabilities = self._run.space.matrix(rows)
        given = self._given(probabilities)
        is_checked = np.isin(rows["node_index"], self._checked)
        is_covered = self._is_among(rows, self._uncovered, invert=True)
        promised = (given >= self._threshold) & is_covered[:, None]
        unsure = (given > 0) & ~promised & promised.any(1, keepdims=True)
        rows = tabulate(rows.schema, rows, labels=self._run.space.lists(probabilities, (given > 0) & ~unsure))
        rows = rows.append_column("unsure_labels", self._run.space.lists(probabilities, unsure))
        return rows, is_checked | promised.any(1), 0

    def _given(self, probabilities: np.ndarray) -> np.ndarray:
        """Zeros for the tags that a node is not given."""
        return np.asarray(probabilities * self._run.space.chosen(probabilities))

    def _covered(self) -> list[np.ndarray]:
        found = []
        for _, rows in self._run.store.parts().each(PREDICTIONS, ["node_index", "probabilities"]):
            given = self._given(self._run.space.matrix(rows))
            found.append((np.asarray(rows["node_index"])[np.nonzero(given)[0]], given[given > 0]))
        nodes, confidence = map(np.concatenate, zip(*found, strict=True))
        self._total = len(nodes)
        is_covered = np.isin(nodes, self._uncovered, invert=True)
        return [nodes[is_covered], confidence[is_covered], nodes[np.isin(nodes, self._checked)]]

    def _count(self, audit: Audit) -> int:
        return int(self._run.space.chosen(audit.probabilities).sum())

    def _promised(self, judged: Audit, design: Design, wanted: float) -> Promise:
        self._goal = None
        given = self._given(judged.probabilities)
        asked = given[~judged.is_waiting]
        owners = np.append(self._nodes, judged.asked.nodes[np.nonzero(asked)[0]])
        population = np.append(self._confidence, asked[asked > 0])
        return tag_promise(owners, population, given, judged.named > 0, design, judged.is_waiting, wanted)

    def _counted(self, accepted: int, nodes: int) -> str:
        return f"{self._accepted:,} of {self._total:,} tags ({self.share:.0%}), on {accepted:,} of {nodes:,} nodes"

    def _audited(self, audit: Audit, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        inside = self._given(audit.probabilities) >= max(threshold, 1e-9)
        return np.nonzero(inside)[1], audit.named[inside] > 0
