"""How much each teacher's answers weigh. `docs/method.md` gives the idea.

An answer stands until there is evidence against it. `trust.py` has the evidence that needs no person.

Keeping an answer risks one node, and bending the student to a teacher risks many. So the second takes proof, which is
stronger evidence than trust. Models make the same mistakes, so several answers for one node share the weight of the
best.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from graphreact_ray.labels.reliability import Reliability, TeacherAnswers, best_trust, mixed, pooled
from graphreact_ray.labels.space import LabelSpace, likeliest
from graphreact_ray.student.bias import swayed_share
from graphreact_ray.student.constants import WeighingConstants
from graphreact_ray.student.doubt import imitation
from graphreact_ray.student.interface import Examples, Features, some_of
from graphreact_ray.student.prior import Prior
from graphreact_ray.student.regression import CentredRidge, normalised
from graphreact_ray.student.trust import FEWEST_ANSWERS, from_edges, from_names, from_regularity, from_stated_doubt
from graphreact_ray.student.weights import label_weights

NEARLY_ALWAYS = 0.9  # A teacher that names one class this often is warned of, and that class is no umbrella.


@dataclass(frozen=True)
class Answers:
    """The answers of one teacher."""

    places: np.ndarray  # each answer's position among all the answered nodes
    probabilities: np.ndarray
    named: np.ndarray  # each answer's one vote, shared among the classes that it names (`LabelSpace.shares`)

    @property
    def classes(self) -> np.ndarray:
        return likeliest(self.probabilities)

    @cached_property
    def sample(self) -> "Answers":
        rows = some_of(len(self.places))
        return Answers(self.places[rows], self.probabilities[rows], self.named[rows])


@dataclass(frozen=True)
class WeighedAnswers:
    teachers: dict[str, Reliability]
    examples: Examples  # one answer for each node, pooled from all teachers

    @property
    def trust(self) -> float:
        return best_trust(self.teachers)


@dataclass
class AnsweredNodes:
    """The nodes that teachers have answered for, with those answers and the evidence by which to judge them."""

    space: LabelSpace
    prior: Prior
    numbers: np.ndarray  # the nodes' numbers in the graph, ascending
    nodes: Features
    answers: dict[str, Answers]
    labels: Examples  # people's labels, also of nodes that no teacher answered for
    truth: np.ndarray  # for each answered node, ones for the classes that a person gave it
    constants: WeighingConstants
    usual_prior: Callable[[], np.ndarray]  # returns the mean of the prior over the whole graph

    @cached_property
    def weighed(self) -> WeighedAnswers:
        teachers, votes = {}, []
        guesses = self._left_out()
        for by, answers in self.answers.items():
            teachers[by], corrected = self._judge(answers, *guesses)
            odds = teachers[by].odds_of(self.space.classes)
            votes.append((answers.places, corrected, np.full(len(corrected), max(odds.max(), 1e-3))))
        probabilities, odds = pooled(self.nodes.prior.shape, votes)
        right = odds / (1 + odds)
        weights = label_weights(right / right.max(initial=1e-6), least=2 * self.constants.answer_weights[0])
        return WeighedAnswers(teachers, Examples(self.nodes, probabilities, weights=weights))

    def unweighed(self) -> WeighedAnswers:
        """Return the answers with equal weights. This is for a run whose one teacher answers for every node."""
        votes = [(each.places, each.probabilities, np.ones(len(each.places))) for each in self.answers.values()]
        return WeighedAnswers({}, Examples(self.nodes, pooled(self.nodes.prior.shape, votes)[0]))

    def assessed(self, student: np.ndarray) -> dict[str, Reliability]:
        """Return each teacher's reliability, completed from the `student`'s probabilities for the answered nodes.

        A teacher's accuracy is estimated as the mean probability that the run gives to its answers.
        """
        teachers = self.weighed.teachers
        votes: list[TeacherAnswers] = [
            (answers.places, answers.probabilities, answers.named @ teachers[by].odds_of(self.space.classes))
            for by, answers in self.answers.items()
        ]
        final = np.where(self.truth.any(1, keepdims=True), self.truth, mixed(student, votes))
        return {
            by: teachers[by].model_copy(
                update={
                    "accuracy": float((final[each.places] * each.named).sum(1).mean()),
                    "differing": int((~_agrees(each.named, student[each.places])).sum()),
                    "gain": teachers[by].trust * self._gain(each.sample),
                }
            )
            for by, each in self.answers.items()
        }

    def teacher_and_prior_classes(self) -> np.ndarray:
        """Return two rows: the class of every answer that names one, and the prior's class for the same node."""
        pairs = [np.stack([each.classes, likeliest(self.nodes.prior[each.places])]) for each in self.answers.values()]
        both = np.hstack([np.zeros((2, 0), int), *pairs])
        return both[:, both[0] != self.space.other]

    def _left_out(self) -> list[np.ndarray]:
        """Predict each node's answer from the other nodes' answers: by its own vector, its smoothed one, and both."""
        shape = self.nodes.prior.shape
        guesses = [np.zeros(shape, np.float32) for _ in range(3)]
        if len(self.nodes) >= FEWEST_ANSWERS:
            rows = np.unique(np.concatenate([each.sample.places for each in self.answers.values()]))
            votes = [(each.places, each.named, np.ones(len(each.places))) for each in self.answers.values()]
            targets, nodes = pooled(shape, votes)[0][rows], self.nodes.take(rows)
            for guess, vectors in zip(
                guesses, (nodes.own_directions, nodes.smoothed_directions, nodes.vectors), strict=True
            ):
                guess[rows] = _predict_left_out(vectors, targets)
        return guesses

    def _judge(
        self, answers: Answers, own: np.ndarray, smoothed: np.ndarray, both: np.ndarray
    ) -> tuple[Reliability, np.ndarray]:
        """Return one teacher's reliability, and its answers as the student should learn them."""
        constants = self.constants
        sample = answers.sample
        named, expected, prior = sample.named, both[sample.places], self.nodes.prior[sample.places]
        # The teacher is also compared with itself, so that another teacher's errors are not held against it.
        has_rivals = len(self.answers) > 1 and len(named) >= FEWEST_ANSWERS
        alone = _predict_left_out(self.nodes.vectors[sample.places], named) if has_rivals else expected
        stated = from_stated_doubt(sample.probabilities, _agrees(named, alone), constants)
        if self.space.multi_label:
            evidence = stated + from_names(named, prior, constants)
        else:
            evidence = stated + from_edges(named, own[sample.places], smoothed[sample.places], constants)
        evidence -= constants.swayed_slope * swayed_share(sample.probabilities, named)
        # Edges seem to confirm random answers, since smoothing averages them. So nothing makes up for that finding.
        regularity = from_regularity(named, [expected, alone, prior], self.usual_prior(), constants)
        evidence = min(evidence, regularity, constants.stated_doubt)  # The cap lets people's labels overturn it.
        evidence += self._from_people(answers, likeliest(both[answers.places]))
        return self._by_class(answers, expected, float(expit(constants.presumed + evidence)), stated)

    def _from_people(self, answers: Answers, rivals: np.ndarray) -> float:
        """Return log-odds from people's labels, on the nodes where the teacher's answer differs from its rival.

        `rivals` has the class that the other nodes' answers predict for each answered node.
        """
        verdicts = (self.truth[answers.places] * answers.named).sum(1) - self.truth[answers.places, rivals]
        return self.constants.verdict * float(verdicts.sum())

    def _by_class(
        self, answers: Answers, expected: np.ndarray, trust: float, stated: float
    ) -> tuple[Reliability, np.ndarray]:
        """Turn the trust in a teacher into a weight for each class that it names, and correct its umbrella classes."""
        constants = self.constants
        sample = answers.sample
        named = sample.named
        imitated = self._imitated(sample, named)
        right = np.interp(trust, (0, 1), constants.answer_weights) * self._unrefuted_share(named, expected, imitated)
        corrected, disputed = answers.probabilities, []
        for umbrella in [] if self.space.multi_label else self._umbrellas(sample, expected):
            kept = float(
                expit(constants.umbrella_odds + stated + constants.verdict * self._net_support(imitated, umbrella))
            )
            corrected = self._reassigned(answers, corrected, umbrella, kept)
            right[umbrella] *= kept
            disputed += [self.space.classes[umbrella]] * bool(abs(logit(kept)) < constants.presumed)
        odds = dict(zip(self.space.classes, (right / (1 - right)).tolist(), strict=True))
        is_settled = abs(logit(trust)) >= constants.presumed - 1e-6
        return Reliability(trust=trust, odds=odds, disputed=disputed, is_settled=is_settled), corrected

    def _umbrellas(self, answers: Answers, expected: np.ndarray) -> list[int]:
        """Return the classes that the teacher may be using as an umbrella for others.

        Such a class takes many nodes that the prior confidently puts elsewhere, and its own boundary is not a clean
        one.
        """
        guessed = self.prior.shrunk(self.nodes.prior[answers.places])
        named, predicted = answers.named, self.space.one_hot(likeliest(expected))
        surplus = guessed.max(1) @ (named - self.space.one_hot(guessed.argmax(1)))
        overlap = (named * predicted).sum(0) / (np.maximum(named, predicted).sum(0) + 2)
        found = ((surplus + 1.5) / len(named) > self.constants.umbrella) & (overlap < self.constants.clean)
        found &= (named.mean(0) < NEARLY_ALWAYS) & (len(named) >= FEWEST_ANSWERS)
        return [number for number in np.flatnonzero(found).tolist() if number != self.space.other]

    def _imitated(self, answers: Answers, named: np.ndarray) -> np.ndarray:
        """Predict the teacher's answers for the nodes that people labelled, since it was asked about few of them."""
        if not len(self.labels.nodes):
            return named[:0]
        return imitation(self.nodes.take(answers.places), named, self.labels.nodes)

    def _unrefuted_share(self, named: np.ndarray, expected: np.ndarray, imitated: np.ndarray) -> np.ndarray:
        """Return, by class, the share of the teacher's conflicts with the student that labels do not blame on it.

        People's labels contradict a confident imitation of the teacher now and then, as its own answers do. Any
        contradictions beyond that rate are the teacher's confusions.
        """
        sure, would_answer = expected > self.constants.sure, imitated > self.constants.sure
        usual = (sure * (1 - named)).sum(0) / (sure.sum(0) + 1)
        excess = (would_answer * (1 - self.labels.probabilities - usual)).sum(0) - 1
        confused = np.maximum(excess, 0) / (would_answer.sum(0) + 2)
        conflicts = ((named * (1 - self.space.one_hot(expected.argmax(1)))).sum(0) + 1) / (named.sum(0) + 1)
        return np.asarray(conflicts / (conflicts + confused))

    def _net_support(self, imitated: np.ndarray, umbrella: int) -> int:
        """Count the labels for the teacher less those against, where it names `umbrella` and the prior does not."""
        truth = self.labels.classes[(imitated.argmax(1) == umbrella) & (self.labels.nodes.prior.argmax(1) != umbrella)]
        return int(2 * (truth == umbrella).sum() - len(truth))

    def _reassigned(self, answers: Answers, probabilities: np.ndarray, umbrella: int, kept: float) -> np.ndarray:
        """Move the answers that name `umbrella` to Dawid and Skene's posterior, with the prior as the other rater.

        `kept` is the probability that the teacher is right about that class.
        """
        guessed, is_named = self.nodes.prior[answers.places], answers.classes == umbrella
        confusion = (guessed[is_named].sum(0) + 0.5) / (guessed.sum(0) + 1)
        posterior = kept * probabilities + (1 - kept) * normalised(guessed * confusion)
        return np.where(is_named[:, None], posterior, probabilities).astype(np.float32)

    def _gain(self, answers: Answers) -> float:
        """Return how much doubling the answers helps: leave-one-out accuracy on all, less that within each half."""
        if len(answers.places) < 2 * FEWEST_ANSWERS:
            return 0.0
        vectors, named = self.nodes.vectors[answers.places], answers.named
        whole, *halves = (
            _agrees(named[part], _predict_left_out(vectors[part], named[part])).mean()
            for part in (slice(None), slice(0, None, 2), slice(1, None, 2))
        )
        return max(0.0, float(whole - np.mean(halves)))


def _agrees(named: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Whether each answer names the class with the highest score."""
    return np.asarray(named[np.arange(len(named)), scores.argmax(1)] > 0)


def _predict_left_out(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.asarray(CentredRidge(vectors, 1.0).left_out(targets - targets.mean(0)) + targets.mean(0))
