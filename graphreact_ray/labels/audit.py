"""A run judged on a random sample of its nodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel

from graphreact_ray.labels.space import LabelSpace

UNANSWERED = -3  # in place of a class number, for a drawn node that the person passed over


class Draw(BaseModel):
    """The start of a random order of the selected nodes, and how things stood when it was begun."""

    seed: int
    planned: int  # the size first asked for, at which the test of a promise is strongest
    outside: list[int]  # nodes that a person had checked already; it does not speak for them
    given: dict[int, int]  # labels that nobody had checked; they are judged like the student's
    nodes: list[int] = []  # in the order drawn


@dataclass(frozen=True, eq=False)
class Audit:
    """In the predictions these nodes have the person's label, so the run's own is kept here."""

    nodes: np.ndarray  # in the order drawn
    truth: np.ndarray  # the person's class, `NO_CLASS` or `UNANSWERED`
    predicted: np.ndarray  # the run's, or `NO_ANSWER`
    confidence: np.ndarray  # the run's, recalibrated like every other node's
    probabilities: np.ndarray  # likewise, for every class

    @classmethod
    def of(cls, space: LabelSpace, answers: dict[int, int], probabilities: np.ndarray) -> "Audit":
        nodes, truth = (np.array(list(values), np.int64) for values in (answers, answers.values()))
        return cls(nodes, truth, *space.decide(probabilities), probabilities)

    def at(self, level: LabelSpace) -> "Audit":
        return Audit(self.nodes, level.above(self.truth), *level.decide(self.probabilities), self.probabilities)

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
