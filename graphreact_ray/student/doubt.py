"""Which of people's labels are probably wrong. `docs/method.md` gives the formulas.

Witnesses that have not seen a node's label each score its classes. One likelihood then gives the witnesses' weights
and each reviewer's error rate, as in Dawid and Skene's model with a classifier in place of the class prior.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, softmax

from graphreact_ray.labels.people import LABEL_BEFORE_AUDIT, TEACHES, People
from graphreact_ray.labels.space import NO_CLASS
from graphreact_ray.labels.verdicts import MOST_IN_CONFLICT, Verdict
from graphreact_ray.student.constants import DoubtConstants
from graphreact_ray.student.interface import Features
from graphreact_ray.student.regression import CentredRidge
from graphreact_ray.student.weights import label_weights

_ROUNDS = 2  # In the second, the labels that the first doubted teach the witnesses less.
_COSINE_SCALE = 5.0  # brings a cosine near the size of a log-probability
_WEIGHT_PENALTY = 0.01


@dataclass(frozen=True)
class Doubts:
    """For the nodes whose labels teach, in ascending order."""

    nodes: np.ndarray
    labels: np.ndarray
    right: np.ndarray  # the probability that the label is the node's class
    expected: np.ndarray  # the witnesses' probabilities of each class
    verdicts: dict[int, Verdict]  # for the labels that are not shipped as certain
    weights: np.ndarray  # with which the labels teach


@dataclass(frozen=True)
class _Votes:
    places: np.ndarray  # of their nodes
    classes: np.ndarray
    reviewers: np.ndarray

    def likelihoods(self, rates: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Logarithms of how much likelier the votes are for each class than for one that nobody named."""
        found = np.zeros(shape, np.float32)
        np.add.at(found, (self.places, self.classes), (np.log(max(1, shape[1] - 1)) - logit(rates))[self.reviewers])
        return found

    def among(self, places: np.ndarray) -> "_Votes":
        inside = np.isin(self.places, places)
        return _Votes(np.searchsorted(places, self.places[inside]), self.classes[inside], self.reviewers[inside])


def assess(people: People, features: Features, others: list[np.ndarray], constants: DoubtConstants) -> Doubts:
    """`features` are of the nodes that teach. `others` are further witnesses, as probabilities, such as the prior."""
    teaching = people.labels(TEACHES, LABEL_BEFORE_AUDIT)
    nodes, labels = (np.array(list(values), int) for values in (teaching, teaching.values()))
    names: dict[str, int] = {}
    said = [
        (place, people.code(vote), names.setdefault(vote.by, len(names)))
        for place, node in enumerate(teaching)
        for vote in people.votes_before_audit[node]
        if people.code(vote) != NO_CLASS
    ]
    votes = _Votes(*np.array(said).T)
    named = people.space.one_hot(labels)
    fixed = [np.log(probabilities + 1e-4) for probabilities in others]
    some = np.sort(np.random.default_rng(0).permutation(len(nodes))[: constants.most_fitted])
    right = np.ones(len(nodes), np.float32)
    for _ in range(_ROUNDS):
        witnesses = np.array([*fixed, *_left_out(features, named, label_weights(right, least=0.02), constants.floor)])
        weights, rates = _fitted(witnesses[:, some].astype(float), votes.among(some), len(names), constants)
        scores = np.tensordot(weights.astype(np.float32), witnesses, 1)
        posterior = softmax(scores + votes.likelihoods(rates, scores.shape), axis=1)
        right = (posterior * named).sum(1)
    least, most = constants.rates
    is_fallible = (least <= rates) & (rates <= most) & (len(nodes) >= constants.fewest)
    is_doubted = np.bincount(votes.places, ~is_fallible[votes.reviewers], len(nodes)) == 0
    is_doubted &= np.array([not any(vote.is_asked for vote in people.votes_before_audit[node]) for node in teaching])
    is_disputed = np.zeros(len(nodes), bool)
    for place in np.flatnonzero(np.bincount(votes.places) > 1).tolist():
        own = people.votes_before_audit[nodes[place]]
        classes = list(map(people.code, own))
        is_disputed[place] = len(set(classes)) > 1
        if own[-1].is_named and NO_CLASS not in classes:
            labels[place] = max(classes, key=posterior[place].__getitem__)
    right = posterior[np.arange(len(nodes)), labels]
    rivals = np.where(people.space.one_hot(labels), -1, posterior).argmax(1)
    confidence = np.where(is_disputed, np.minimum(right, MOST_IN_CONFLICT), right)
    unsure = np.flatnonzero((is_doubted | is_disputed) & (confidence < constants.certain))
    verdicts = {int(nodes[at]): Verdict(int(labels[at]), float(confidence[at]), int(rivals[at])) for at in unsure}
    weights = label_weights(right, is_doubted | is_disputed)
    return Doubts(nodes, labels, right, softmax(scores, axis=1), verdicts, weights)


def _left_out(features: Features, named: np.ndarray, weights: np.ndarray, floor: float) -> list[np.ndarray]:
    """From the other nodes' labels: regressions on a node's own and smoothed vectors, and its cosine to each class."""
    if len(named) < 2:
        return [np.zeros_like(named)]
    shares = np.average(named, 0, weights)
    estimates = (
        CentredRidge(vectors, 1.0, weights).left_out(named - shares) + shares
        for vectors in (features.own_directions, features.smoothed_directions)
    )
    own = named * weights[:, None]
    sums = own.T @ features.vectors
    products, squares = features.vectors @ sums.T, (features.vectors**2).sum(1, keepdims=True)
    lengths = np.sqrt(np.maximum((sums**2).sum(1) - 2 * own * products + own**2 * squares, 0) + 0.5)
    cosines = (products - own * squares) / lengths
    return [*(np.log(np.maximum(estimate, 0) + floor) for estimate in estimates), _COSINE_SCALE * cosines]


def _fitted(
    witnesses: np.ndarray, votes: _Votes, reviewers: int, constants: DoubtConstants
) -> tuple[np.ndarray, np.ndarray]:
    """The witnesses' weights and the reviewers' error rates. Each rate's log-odds are normal around a shared one."""
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    count = len(witnesses)
    usual, strength = constants.usual_errors, constants.usual_labels

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, shared, offsets = values[:count], values[count], values[count + 1 :]
        rates = expit(shared + offsets)
        scores = np.tensordot(weights, witnesses, 1)
        joint = scores + votes.likelihoods(rates, scores.shape)
        posterior = softmax(joint, axis=1)
        loss = (logsumexp(scores, 1) - logsumexp(joint, 1)).sum() - np.log(rates)[votes.reviewers].sum()
        loss += _WEIGHT_PENALTY * weights @ weights + offsets @ offsets / 2
        loss += strength * (np.logaddexp(0, shared) - usual * shared)
        by_weight = (witnesses * (softmax(scores, axis=1) - posterior)).sum((1, 2)) + 2 * _WEIGHT_PENALTY * weights
        surplus = rates[votes.reviewers] - 1 + posterior[votes.places, votes.classes]
        by_rate = np.bincount(votes.reviewers, surplus, reviewers)
        by_shared = by_rate.sum() + strength * (expit(shared) - usual)
        return loss, np.concatenate([by_weight, [by_shared], by_rate + offsets])

    start = np.concatenate([np.full(count, 0.5), [logit(usual)], np.zeros(reviewers)])
    bounds = [(0, None)] * count + [(-6, 6)] * (1 + reviewers)
    values = minimize(loss_and_gradient, start, jac=True, bounds=bounds).x
    return values[:count], expit(values[count] + values[count + 1 :])


def imitation(answered: Features, answers: np.ndarray, features: Features) -> np.ndarray:
    """What a teacher would probably say of the nodes."""
    ridge, shares = CentredRidge(answered.vectors, 1.0), answers.mean(0)
    return np.asarray((features.vectors - ridge.middle) @ ridge.weights(answers - shares) + shares)
