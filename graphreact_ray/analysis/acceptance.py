"""A run's promise at one precision, and what the user must hear about it."""

import logging
import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.analysis.promise import RISK, Promise, promise, weak_classes
from graphreact_ray.errors import ConfigError
from graphreact_ray.reasoning.trace import KNOWN
from graphreact_ray.runs.audit import Audit
from graphreact_ray.runs.levels import Levels
from graphreact_ray.runs.parts import NO_ANSWER, PREDICTIONS, probabilities_of
from graphreact_ray.runs.reviews import Reviews
from graphreact_ray.runs.stored_run import Run

logger = logging.getLogger(__name__)


class Acceptance:
    def __init__(self, run: Run, precision: float) -> None:
        if not 0 < precision < 1:
            raise ConfigError(f"--precision cannot be {precision:g}. Give a share between 0 and 1, such as 0.9.")
        run.check_finished("nothing can be promised about it")
        self._run = run
        self._precision = precision
        self._audit = Audit.read(run)
        levels = Levels.of(run).all
        self._levels = levels[-1:] if self._audit.probabilities is None else levels  # Parents are judged by their sums.
        self._at_parents = 0
        others = self._top_confidences()
        self._has_others = len(others) > 0
        judged = self._audit.predicted != NO_ANSWER
        audits = [self._audit.at_level(level) or self._audit for level in self._levels[:-1]] + [self._audit]
        confidence = np.array([audit.confidence[judged] for audit in audits])
        is_right = np.array([audit.is_right[judged] for audit in audits])
        self.promise: Promise = promise(np.append(others, confidence[0]), confidence, is_right, precision)

    def applied_to(self, rows: pa.Table) -> tuple[pa.Table, np.ndarray]:
        """The rows, with a parent for a label where only that is promised, and whether each is accepted.

        A person's own labels are taken to be right.
        """
        threshold = math.inf if self.promise.threshold is None else self.promise.threshold
        is_accepted = np.asarray(pc.equal(rows["stop_reason"], KNOWN))
        confidence = np.asarray(rows["confidence"].fill_null(-1)).copy()
        is_accepted = is_accepted | (confidence >= threshold)
        if len(self._levels) == 1:
            return rows, is_accepted
        labels = np.array(rows["label"].to_pylist(), object)
        probabilities = self._probabilities(rows)
        for level in reversed(self._levels[:-1]):
            parents, sums = level.likeliest(probabilities)
            falls_back = ~is_accepted & (sums >= threshold)
            labels[falls_back] = np.array(level.names, object)[parents[falls_back]]
            confidence[falls_back] = sums[falls_back]
            is_accepted |= falls_back
            self._at_parents += int(falls_back.sum())
        for name, values in (("label", labels), ("confidence", pa.array(confidence, mask=confidence < 0))):
            field = rows.schema.field(name)
            rows = rows.set_column(rows.schema.names.index(name), field, pa.array(values, field.type))
        return rows, is_accepted

    def _probabilities(self, rows: pa.Table) -> np.ndarray:
        return probabilities_of(np.asarray(rows["node_index"]), rows, len(self._run.manifest.classes))

    def _top_confidences(self) -> np.ndarray:
        """Of every label that no person gave, at the top level."""
        parts = self._run.parts()
        columns = ["node_index", "stop_reason", "confidence", *["probabilities"] * (len(self._levels) > 1)]

        def of_part(number: int) -> np.ndarray:
            rows = parts.table(PREDICTIONS, number, columns)
            rows = rows.filter((pc.field("stop_reason") != KNOWN) & pc.field("confidence").is_valid())
            if len(self._levels) == 1:
                return np.asarray(rows["confidence"])
            return self._levels[0].likeliest(self._probabilities(rows))[1]

        return np.concatenate([np.zeros(0, np.float32), *parts.map(of_part)])

    def log(self, accepted: int, nodes: int) -> None:
        wanted = f"{100 * self._precision:g}%"
        audit = self._audit
        if self.promise.threshold is None and self._has_others:
            logger.warning(
                "Nothing can be promised at %s, so only people's own labels are accepted. %s", wanted, self._remedy()
            )
            return
        logger.info(
            "Accepted %s of %s labels (%s). With %s confidence, at least %s of them are right.",
            *(f"{accepted:,}", f"{nodes:,}", f"{accepted / nodes:.0%}", f"{1 - RISK:.0%}", wanted),
        )
        if self._at_parents:
            logger.info("Of those, %s name a parent, since their own class is too unsure.", f"{self._at_parents:,}")
        inside = (audit.confidence >= (self.promise.threshold or 0)) & (audit.predicted != NO_ANSWER)
        classes = self._run.manifest.classes
        weak = weak_classes(audit.predicted[inside], audit.is_right[inside], self._precision)
        if weak:
            listed = "; ".join(f"{classes[number]} ({hits} of {count} right)" for number, hits, count in weak)
            logger.warning("The promise is for all accepted labels together. These classes look worse: %s.", listed)
        for warning in Reviews.read(self._run).warnings():
            logger.warning("%s", warning)

    def _remedy(self) -> str:
        audited = len(self._audit)
        more = self.promise.more_labels
        if more is None:
            return (
                f"Among the {audited:,} audited nodes even the most confident labels are too often wrong, so a larger "
                "audit would not help. Ask for a lower precision, or improve the run with `graphreact review`."
            )
        state = f"The audit has {audited:,} nodes, and needs" if audited else "There is no audit. It needs"
        if self._run.is_predicted and not audited:
            state = "The earlier run's audit was a sample of other nodes. This run's own needs"
        return (
            f"{state} about {more:,} more labels, or more still if they show errors: "
            f"graphreact review {self._run.folder} --audit --count {more} --out audit.html"
        )
