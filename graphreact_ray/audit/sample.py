"""An audit's sample: the run's predictions beside a person's labels for the same random nodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.audit.answers import UNANSWERED, WAITING, answers_to
from graphreact_ray.errors import counted
from graphreact_ray.labels.annotations import aligned
from graphreact_ray.labels.people import People
from graphreact_ray.labels.space import NO_CLASS, LabelSpace, as_lists
from graphreact_ray.run.store import Store

# Every audit begins with this many uniformly drawn nodes, of which none is passed over. It is also the smallest sample
# that gives an accuracy while later nodes are waiting for a label.
UNIFORM_START = 50


@dataclass(frozen=True, eq=False)
class Audit:
    """The audited nodes. The stored predictions have the person's label for them, so the run's is kept here."""

    nodes: np.ndarray  # The nodes, in the order drawn.
    truth: np.ndarray  # The person's class, or `NO_CLASS`, `UNANSWERED` or `WAITING`.
    predicted: np.ndarray  # The run's class, or `NO_ANSWER`.
    confidence: np.ndarray  # The run's confidence, recalibrated like every other node's.
    probabilities: np.ndarray  # The run's recalibrated probability for every class.
    named: np.ndarray  # A row for each node, with ones for the classes that the person gave.

    @classmethod
    def of(cls, space: LabelSpace, answers: dict[int, int], probabilities: np.ndarray) -> "Audit":
        """Build an audit. If a person gave several tags, `truth` is the one that the run finds likeliest."""
        named = space.named(answers.values())
        predicted, confidence = space.decide(probabilities)
        no_class = np.array([code if code < 0 else NO_CLASS for code in answers.values()], np.int64)
        truth = np.where(named.any(1), (named * (1 + probabilities)).argmax(1), no_class)
        return cls(np.array(list(answers), np.int64), truth, predicted, confidence, probabilities, named)

    @classmethod
    def stored(cls, store: Store, people: People) -> "Audit":
        """Load the audit that was answered last, which is the only one that counts for the run."""
        space = people.space
        if not (people.audit and (rows := store.audited(people.audit))):
            return cls.empty(space)
        answers = answers_to(people, people.audit)
        return cls.of(space, answers, space.matrix(aligned(rows, list(answers))))

    def save(self, store: Store) -> None:
        columns = {name: getattr(self, name) for name in ("truth", "predicted", "confidence")}
        store.write_audited(
            pa.table({"node_index": self.nodes, **columns, "probabilities": as_lists(self.probabilities)})
        )

    @classmethod
    def empty(cls, space: LabelSpace) -> "Audit":
        return cls.of(space, {}, space.one_hot([]))

    def at(self, level: LabelSpace) -> "Audit":
        """Return the same audit, judged at one level of the class hierarchy."""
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
        """The part that is a uniform sample: the nodes before the first waiting one, or none if those are too few.

        The later answers are biased, since they leave out some kinds of node.
        """
        start = ~np.logical_or.accumulate(self.is_waiting)
        return self.take(start & (start.all() or start.sum() >= UNIFORM_START))

    @property
    def is_right(self) -> np.ndarray:
        return np.asarray(self.truth == self.predicted)

    @property
    def unanswered(self) -> np.ndarray:
        return np.asarray(self.nodes[self.truth == UNANSWERED])

    def summary(self, space: LabelSpace | None = None) -> dict[str, Any] | None:
        """Return the accuracy and its interval, or None if there is no uniform sample.

        A node with no answer counts as wrong, but the interval allows for it being right. The interval is Clopper and
        Pearson's, which covers at least 95% at any size. With a `space` of tags, the accuracy is that of the likeliest
        tag.
        """
        sample = self.uniform
        if not len(sample):
            return None
        from scipy.stats import binomtest

        nodes, right, unanswered = len(sample), int(sample.is_right.sum()), len(sample.unanswered)
        least, most = (binomtest(hits, nodes).proportion_ci(method="exact") for hits in (right, right + unanswered))
        interval = [float(least.low), float(most.high)]
        tags = sample._tag_scores(space) if space else {}
        return {"nodes": nodes, "accuracy": right / nodes, "accuracy_ci": interval, "unanswered": unanswered} | tags

    def _tag_scores(self, space: LabelSpace) -> dict[str, Any]:
        chosen = space.chosen(self.probabilities)
        scores = space.tag_scores(chosen, self.named)
        if scores.get("micro_f1_ci"):
            if_right = space.tag_scores(chosen, np.where((self.truth == UNANSWERED)[:, None], chosen, self.named))
            scores["micro_f1_ci"][1] = if_right["micro_f1_ci"][1]
        return scores

    def warnings(self) -> list[str]:
        if not len(self.unanswered):
            return []
        return [
            f"The audit has no clear answer for {len(self.unanswered):,} of its {counted(len(self.asked), 'node')}, "
            "and counts each of those as an error. `graphreact review RUN --audit` asks again about the skipped ones, "
            "and `--suspects` about those on which auditors disagree."
        ]
