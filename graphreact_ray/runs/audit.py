"""A run judged on a random sample. In the predictions these nodes have the person's label, so the run's own is here."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.runs.levels import Level
from graphreact_ray.runs.parts import NO_ANSWER, probabilities_of, probability_rows
from graphreact_ray.runs.people import UNANSWERED, People
from graphreact_ray.runs.stored_run import Run

AUDITED = "reviews/audit.parquet"


@dataclass(frozen=True, eq=False)
class Audit:
    nodes: np.ndarray  # in the order drawn
    truth: np.ndarray  # the person's class, `NO_CLASS` or `UNANSWERED`
    predicted: np.ndarray  # the run's, or `NO_ANSWER`
    confidence: np.ndarray  # the run's, recalibrated like every other node's
    probabilities: np.ndarray  # likewise, for every class

    @classmethod
    def of(cls, answers: dict[int, int], probabilities: np.ndarray) -> "Audit":
        predicted = np.where(probabilities.any(1), probabilities.argmax(1), NO_ANSWER)
        nodes, truth = (np.array(list(values), np.int64) for values in (answers, answers.values()))
        return cls(nodes, truth, predicted, probabilities.max(1), probabilities)

    @classmethod
    def read(cls, run: Run) -> "Audit":
        classes = len(run.manifest.classes)
        people = People.of(run) if run.current.exists(AUDITED) else None
        if not (people and people.audit):
            return cls.of({}, np.zeros((0, classes), np.float32))
        answers = people.answers(people.audit)
        rows = run.current.read_table(AUDITED, ["nodes", "probabilities"])
        rows = rows.rename_columns(["node_index", "probabilities"])
        lacking = np.setdiff1d(list(answers), rows["node_index"])
        if len(lacking):  # Release cfef17e left out the nodes with no answer, whose predictions are the run's own.
            selected = np.asarray(run.predictions(["node_index"])["node_index"])
            rows = pa.concat_tables([rows, run.parts().rows_of(lacking, selected).select(rows.column_names)])
        stored = np.sort(rows["node_index"])
        return cls.of(answers, probabilities_of(stored, rows, classes)[np.searchsorted(stored, list(answers))])

    def write(self, run: Run) -> None:
        run.current.write_table(AUDITED, pa.table(vars(self) | {"probabilities": probability_rows(self.probabilities)}))

    def at_level(self, level: Level) -> "Audit":
        """The same audit for the classes' parents."""
        sums = level.summed(self.probabilities)
        return Audit(self.nodes, level.above(self.truth), *level.likeliest(self.probabilities), sums)

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def is_right(self) -> np.ndarray:
        return np.asarray(self.truth == self.predicted)

    @property
    def unanswered(self) -> np.ndarray:
        return np.asarray(self.nodes[self.truth == UNANSWERED])

    def summary(self) -> dict[str, Any] | None:
        """A node with no answer counts as wrong, but the interval allows for it being right.

        The interval is Clopper and Pearson's, which covers at least 95% at any size.
        """
        if not len(self):
            return None
        from scipy.stats import binomtest

        right = int(self.is_right.sum())
        unanswered = len(self.unanswered)
        least, most = (binomtest(hits, len(self)).proportion_ci(method="exact") for hits in (right, right + unanswered))
        interval = [float(least.low), float(most.high)]
        return {"nodes": len(self), "accuracy": right / len(self), "accuracy_ci": interval, "unanswered": unanswered}

    def warnings(self) -> list[str]:
        if not len(self.unanswered):
            return []
        return [
            f"Of the {len(self):,} nodes in the audit, {len(self.unanswered):,} were skipped or are missing. Each "
            "counts as an error until it has a label. The next `review --audit` offers them first."
        ]
