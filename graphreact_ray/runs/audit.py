"""A run judged on a random sample. In the predictions these nodes have the person's label, so the run's own is here."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.runs.levels import Level
from graphreact_ray.runs.parts import probability_matrix, probability_rows
from graphreact_ray.runs.stored_run import Run

AUDITED = "reviews/audit.parquet"
_COLUMNS = ("nodes", "truth", "predicted", "confidence")


@dataclass(frozen=True, eq=False)
class Audit:
    nodes: np.ndarray  # ascending
    truth: np.ndarray  # the person's class
    predicted: np.ndarray  # the run's, or `NO_ANSWER`
    confidence: np.ndarray  # the run's, recalibrated like every other node's
    probabilities: np.ndarray | None = None  # likewise, for every class

    @classmethod
    def read(cls, run: Run) -> "Audit":
        folder = run.current
        if not folder.exists(AUDITED):
            none = np.zeros(0, np.int64)
            return cls(none, none, none, np.zeros(0, np.float32))
        table = folder.read_table(AUDITED)
        columns = {name: np.asarray(table[name]) for name in _COLUMNS}
        if "probabilities" in table.column_names:
            columns["probabilities"] = probability_matrix(table, len(run.manifest.classes))
        return cls(**columns)

    def write(self, run: Run) -> None:
        assert self.probabilities is not None
        columns = {name: getattr(self, name) for name in _COLUMNS}
        run.current.write_table(AUDITED, pa.table(columns | {"probabilities": probability_rows(self.probabilities)}))

    def at_level(self, level: Level) -> "Audit | None":
        """The same audit for the classes' parents, if it holds probabilities to add up."""
        if self.probabilities is None:
            return None
        return Audit(self.nodes, level.above(self.truth), *level.likeliest(self.probabilities))

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def is_right(self) -> np.ndarray:
        return np.asarray(self.truth == self.predicted)

    def summary(self) -> dict[str, Any] | None:
        """The interval is Clopper and Pearson's, which covers at least 95% at any size."""
        if not len(self):
            return None
        from scipy.stats import binomtest

        test = binomtest(int(self.is_right.sum()), len(self))
        interval = [float(end) for end in test.proportion_ci(method="exact")]
        return {"nodes": len(self), "accuracy": float(test.statistic), "accuracy_ci": interval}
