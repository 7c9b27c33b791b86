"""A run judged on a random sample of its nodes, and confidence that means what the sample found."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel
from scipy.special import expit, logit

from graphreact_ray.labels.space import NO_CLASS, LabelSpace, likeliest
from graphreact_ray.labels.tag_scores import tag_scores

UNANSWERED = -3  # in place of a class number, for a drawn node that the person passed over
WAITING = -4  # and for one that nobody has been asked about yet
UNIFORM_START = 50  # nodes with which every audit begins, and the fewest that give an accuracy while others wait
_PULL = 1.0  # towards no change; a normal prior on both numbers, which a few dozen nodes outweigh
_LEAST_SLOPE = 0.05  # above 0, so that the order of the nodes does not depend on the audit
_LEAST_LEAD = 0.01  # the share of its lead over even odds that the likeliest class always keeps
_EDGE = 1e-4


class Draw(BaseModel):
    """The start of a random order of the selected nodes, and how things stood when it was begun."""

    seed: int
    planned: int  # the size first asked for, at which the test of a promise is strongest
    outside: list[int]  # nodes that people had checked, disputed or been offered already; it does not speak for them
    given: dict[int, int]  # labels that nobody had checked; they are judged like the student's
    nodes: list[int] = []  # in the order drawn
    waiting: list[int] = []  # those that joined the graph later, or were too unsure to matter for a promise
    share: float | None = None  # of all nodes, if it was begun to promise that many
    earlier: int = 0  # audits of earlier runs that came before it
    of_class: str | None = None  # whose recall it is for; its order then favours the nodes that may be of that class


@dataclass(frozen=True, eq=False)
class Audit:
    """In the predictions these nodes have the person's label, so the run's own is kept here."""

    nodes: np.ndarray  # in the order drawn
    truth: np.ndarray  # the person's class, `NO_CLASS`, `UNANSWERED` or `WAITING`
    predicted: np.ndarray  # the run's, or `NO_ANSWER`
    confidence: np.ndarray  # the run's, recalibrated like every other node's
    probabilities: np.ndarray  # likewise, for every class
    named: np.ndarray  # ones for the classes that the person gave

    @classmethod
    def of(cls, space: LabelSpace, answers: dict[int, int], probabilities: np.ndarray) -> "Audit":
        """Of a person's several tags, `truth` is the one that the run finds likeliest."""
        named = space.named(answers.values())
        predicted, confidence = space.decide(probabilities)
        no_class = np.array([code if code < 0 else NO_CLASS for code in answers.values()], np.int64)
        truth = np.where(named.any(1), (named * (1 + probabilities)).argmax(1), no_class)
        return cls(np.array(list(answers), np.int64), truth, predicted, confidence, probabilities, named)

    @classmethod
    def empty(cls, space: LabelSpace) -> "Audit":
        return cls.of(space, {}, space.one_hot([]))

    def at(self, level: LabelSpace) -> "Audit":
        decided = level.decide(self.probabilities)
        return Audit(self.nodes, level.above(self.truth), *decided, self.probabilities, self.named)

    def __len__(self) -> int:
        return len(self.nodes)

    def take(self, rows: np.ndarray) -> "Audit":
        return Audit(*(values[rows] for values in vars(self).values()))

    @property
    def is_waiting(self) -> np.ndarray:
        return np.asarray(self.truth == WAITING)

    @property
    def asked(self) -> "Audit":
        return self.take(~self.is_waiting)

    @property
    def uniform(self) -> "Audit":
        """Up to the first node that is waiting. The rest leave out some kinds of node."""
        start = ~np.logical_or.accumulate(self.is_waiting)
        return self.take(start & (start.all() or start.sum() >= UNIFORM_START))

    @property
    def is_right(self) -> np.ndarray:
        return np.asarray(self.truth == self.predicted)

    @property
    def unanswered(self) -> np.ndarray:
        return np.asarray(self.nodes[self.truth == UNANSWERED])

    def summary(self, space: LabelSpace | None = None) -> dict[str, Any] | None:
        """A node with no answer counts as wrong, but the interval allows for it being right.

        The interval is Clopper and Pearson's, which covers at least 95% at any size. With a `space` of tags, the
        accuracy is that of the likeliest tag.
        """
        sample = self.uniform
        if not len(sample):
            return None
        from scipy.stats import binomtest

        nodes, right, unanswered = len(sample), int(sample.is_right.sum()), len(sample.unanswered)
        least, most = (binomtest(hits, nodes).proportion_ci(method="exact") for hits in (right, right + unanswered))
        interval = [float(least.low), float(most.high)]
        tags = sample._tag_scores(space) if space and space.multi_label else {}
        return {"nodes": nodes, "accuracy": right / nodes, "accuracy_ci": interval, "unanswered": unanswered} | tags

    def _tag_scores(self, space: LabelSpace) -> dict[str, Any]:
        chosen = space.chosen(self.probabilities)
        scores = tag_scores(chosen, self.named)
        if scores["micro_f1_ci"]:
            if_right = tag_scores(chosen, np.where((self.truth == UNANSWERED)[:, None], chosen, self.named))
            scores["micro_f1_ci"][1] = if_right["micro_f1_ci"][1]
        return scores

    def warnings(self) -> list[str]:
        if not len(self.unanswered):
            return []
        return [
            f"Of the {len(self.asked):,} nodes in the audit, {len(self.unanswered):,} were skipped, could not be "
            "judged or are disputed. Each counts as an error until it has a label. The next `review --audit` offers "
            "them first, and `review --suspects` the disputed ones."
        ]


@dataclass(frozen=True)
class Recalibration:
    """Platt scaling of the likeliest class's probability."""

    slope: float = 1.0
    shift: float = 0.0

    @classmethod
    def fit(cls, confidence: np.ndarray, is_right: np.ndarray) -> "Recalibration":
        if not len(confidence):
            return cls()
        from scipy.optimize import minimize

        inputs = np.column_stack([_log_odds(confidence), np.ones(len(confidence))]).astype(float)
        start = np.array([1.0, 0.0])

        def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            scores = inputs @ weights
            loss = (np.logaddexp(0, scores) - is_right * scores).sum() + _PULL * ((weights - start) ** 2).sum() / 2
            return loss, inputs.T @ (expit(scores) - is_right) + _PULL * (weights - start)

        fitted = minimize(loss_and_gradient, start, jac=True, bounds=[(_LEAST_SLOPE, None), (None, None)])
        return cls(*fitted.x.tolist())

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        """A row moves towards certainty or towards even odds, so its classes keep their order. Zeros stay."""
        classes = probabilities.shape[1]
        if self == Recalibration() or classes == 1:
            return probabilities
        best = probabilities.max(1, keepdims=True)
        even = 1 / classes
        wanted = expit(self.slope * _log_odds(best) + self.shift)
        wanted = np.maximum(wanted, even + _LEAST_LEAD * (best - even))
        is_best = np.arange(classes) == likeliest(probabilities)[:, None]
        surer = np.where(is_best, wanted, probabilities * (1 - wanted) / np.maximum(1 - best, 1e-9))
        flatter = even + (probabilities - even) * (wanted - even) / np.maximum(best - even, 1e-9)
        return (np.where(wanted > best, surer, flatter) * (best > 0)).astype(np.float32)


def _log_odds(confidence: np.ndarray) -> np.ndarray:
    return np.asarray(logit(_EDGE + (1 - 2 * _EDGE) * np.minimum(confidence, 1)))
