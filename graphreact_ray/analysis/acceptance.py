"""Which of a run's labels can be promised at a precision."""

import math

import numpy as np
import pyarrow as pa

from graphreact_ray.config.schema import APPLY
from graphreact_ray.errors import ConfigError, logger
from graphreact_ray.labels.annotations import tabulate
from graphreact_ray.labels.promise import RISK, Design, Promise, promise, weak_classes
from graphreact_ray.labels.space import NO_ANSWER
from graphreact_ray.runs.store import PREDICTIONS
from graphreact_ray.runs.stored_run import Run


class Acceptance:
    def __init__(self, run: Run, precision: float) -> None:
        if not 0 < precision < 1:
            raise ConfigError(f"--precision cannot be {precision:g}. Give a share between 0 and 1, such as 0.9.")
        run.check_finished("nothing can be promised about it")
        self._run = run
        self._precision = precision
        self._people = people = run.store.people()
        self._audit = audit = run.store.audit(people)
        self._levels = run.space.levels
        self._checked = np.array(sorted(people.checked), np.int64)
        draw = people.audit
        self._changed = people.changed_since(draw) if draw else set()
        # Nodes in the audit are left out too: they have the person's label, or count as wrong.
        self._uncovered = np.union1d([*self._checked, *self._changed, *(draw.outside if draw else ())], audit.nodes)
        others = self._top_confidences()
        self._others = len(others)
        judged = audit.predicted != NO_ANSWER
        audits = list(map(audit.at, self._levels))
        confidence = np.array([level.confidence[judged] for level in audits])
        is_right = np.array([level.is_right[judged] for level in audits])
        design = Design(precision)
        if draw:
            number = list(dict.fromkeys(people.audits)).index(draw.seed) + 1
            design = Design(precision, draw.planned, number, len(self._changed))
        self.promise: Promise = promise(np.append(others, confidence[0]), confidence, is_right, design)

    def applied_to(self, rows: pa.Table) -> tuple[pa.Table, np.ndarray, int]:
        """The rows, with a parent where only that is promised; whether each is accepted; and how many name a parent."""
        threshold = math.inf if self.promise.threshold is None else self.promise.threshold
        confidence = np.asarray(rows["confidence"].fill_null(-1)).copy()
        is_covered = self._is_covered(rows)
        is_checked = np.isin(rows["node_index"], self._checked) & (confidence >= 0)
        is_accepted = is_checked | (is_covered & (confidence >= threshold))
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

    def _is_covered(self, rows: pa.Table) -> np.ndarray:
        return np.asarray(rows["confidence"].is_valid()) & ~np.isin(rows["node_index"], self._uncovered)

    def _top_confidences(self) -> np.ndarray:
        """Of every label that the audit speaks for, at the top level."""
        space = self._run.space
        found = [np.zeros(0, np.float32)]
        columns = ["node_index", "confidence", *["probabilities"] * bool(space.parents)]
        for _, rows in self._run.store.parts().each(PREDICTIONS, columns):
            rows = rows.filter(self._is_covered(rows))
            found.append(space.parents[0].decide(space.matrix(rows))[1] if space.parents else rows["confidence"])
        return np.concatenate(found)

    def log(self, accepted: int, at_parents: int, nodes: int) -> None:
        wanted = f"{100 * self._precision:g}%"
        audit = self._audit
        for warning in audit.warnings():
            logger.warning("%s", warning)
        if self._changed:
            seed = max(self._people.draws) + 1
            logger.warning(
                f"Labels that were given after the audit was drawn are not accepted: {len(self._changed):,}. A fresh "
                f"audit would cover them: graphreact review {self._run.folder} --audit --seed {seed} --out audit.html"
            )
        if self.promise.threshold is None and self._others:
            only = "only reviewed and audited labels are accepted"
            logger.warning(f"Nothing can be promised at {wanted}, so {only}. {self._remedy()}")
            return
        logger.info(
            f"Accepted {accepted:,} of {nodes:,} labels ({accepted / nodes:.0%}). With {1 - RISK:.0%} confidence, "
            f"at least {wanted} of them are right."
        )
        if at_parents:
            logger.info("Of those, %s name a parent, since their own class is too unsure.", f"{at_parents:,}")
        inside = (audit.confidence >= (self.promise.threshold or 0)) & (audit.predicted != NO_ANSWER)
        classes = self._run.manifest.classes
        weak = weak_classes(audit.predicted[inside], audit.is_right[inside], self._precision)
        if weak:
            listed = "; ".join(f"{classes[number]} ({hits} of {count} right)" for number, hits, count in weak)
            logger.warning("The promise is for all accepted labels together. These classes look worse: %s.", listed)

    def _remedy(self) -> str:
        audited = len(self._audit)
        more = self.promise.more_labels
        command = f"graphreact review {self._run.folder} --audit --out audit.html --count"
        if len(self._audit.unanswered):
            return f"First label the nodes that were skipped: {command} {len(self._audit.unanswered)}"
        if more is None:
            return (
                f"Among the {audited:,} audited nodes even the most confident labels are too often wrong, so a larger "
                "audit would not help. Ask for a lower precision, or improve the run with `graphreact review`."
            )
        state = f"The audit has {audited:,} nodes, and needs" if audited else "There is no audit. It needs"
        if self._run.manifest.strategy == APPLY and not audited:
            state = "The earlier run's audit was a sample of other nodes. This run's own needs"
        if more >= self._others:
            return f"{state} a label for each of the {self._others:,} nodes that are left: {command} {self._others}"
        return f"{state} about {more:,} more labels, or more still if they show errors: {command} {more}"
