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
from graphreact_ray.runs.parts import NO_ANSWER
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
        rows = run.predictions(["confidence", "stop_reason"]).filter(pc.field("stop_reason") != KNOWN)
        self._has_others = len(rows) > 0
        judged = self._audit.predicted != NO_ANSWER
        confidence = self._audit.confidence[judged]
        population = np.concatenate([np.asarray(rows["confidence"].drop_null()), confidence])
        self.promise: Promise = promise(population, confidence, self._audit.is_right[judged], precision)

    def accepts(self, rows: pa.Table) -> np.ndarray:
        """A person's own labels are taken to be right."""
        threshold = math.inf if self.promise.threshold is None else self.promise.threshold
        confidence = np.asarray(rows["confidence"].fill_null(-1))
        return np.asarray((confidence >= threshold) | np.asarray(pc.equal(rows["stop_reason"], KNOWN)))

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
        return (
            f"{state} about {more:,} more labels, or more still if they show errors: "
            f"graphreact review {self._run.folder} --audit --count {more} --out audit.html"
        )
