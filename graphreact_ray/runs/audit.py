"""A run judged on a random sample. In the predictions these nodes have the person's label, so the run's own is here."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.runs.stored_run import Run

AUDITED = "reviews/audit.parquet"


@dataclass(frozen=True, eq=False)
class Audit:
    nodes: np.ndarray  # ascending
    truth: np.ndarray  # the person's class
    predicted: np.ndarray  # the run's, or `NO_ANSWER`
    confidence: np.ndarray  # the run's, recalibrated like every other node's

    @classmethod
    def read(cls, run: Run) -> "Audit":
        folder = run.current
        if not folder.exists(AUDITED):
            none = np.zeros(0, np.int64)
            return cls(none, none, none, np.zeros(0, np.float32))
        table = folder.read_table(AUDITED)
        return cls(*(np.asarray(table[field.name]) for field in fields(cls)))

    def write(self, run: Run) -> None:
        run.current.write_table(AUDITED, pa.table(vars(self)))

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
