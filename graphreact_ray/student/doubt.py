"""Finding which of people's labels are probably wrong. `docs/method.md` gives the formulas.

Several score features each score a node's classes without having seen its label. One likelihood then gives their
weights and each reviewer's error rate, as in Dawid and Skene's model with a classifier in place of the class prior.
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

_ROUNDS = 2  # In the second round, the score features learn less from the labels that the first round doubted.
_COSINE_SCALE = 5.0  # This brings a cosine near the size of a log-probability.
_WEIGHT_PENALTY = 0.01
_MOST_FITTED = 5000  # The score features' weights and the error rates are fitted on at most this many nodes.


@dataclass(frozen=True)
class Doubts:
    """How believable people's labels are. Each array has a row for each node that the student trains on, ascending."""

    nodes: np.ndarray
    labels: np.ndarray
    right: np.ndarray  # the probability that the label is the node's class
    expected: np.ndarray  # the class probabilities that the score features give
    verdicts: dict[int, Verdict]  # by node, for the labels that are not reported as certain
    weights: np.ndarray  # each label's weight in training


@dataclass(frozen=True)
class _Votes:
    """The labels that reviewers gave, as parallel arrays with one entry for each vote."""

    places: np.ndarray  # the position of the vote's node among the labelled nodes
    classes: np.ndarray
    reviewers: np.ndarray

    def likelihoods(self, rates: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Return, for each node and class, the votes' log-likelihood less that for a class that nobody named."""
        found = np.zeros(shape, np.float32)
        np.add.at(found, (self.places, self.classes), (np.log(max(1, shape[1] - 1)) - logit(rates))[self.reviewers])
        return found

    def among(self, places: np.ndarray) -> "_Votes":
        inside = np.isin(self.places, places)
        return _Votes(np.searchsorted(places, self.places[inside]), self.classes[inside], self.reviewers[inside])


def assess(people: People, features: Features, others: list[np.ndarray], constants: DoubtConstants) -> Doubts:
    """Estimate how likely each training label is to be right.

    `features` describes the labelled nodes. `others` are further score features, such as the prior, as probabilities.
    """
    teaching = people.labels(TEACHES, LABEL_BEFORE_AUDIT)
    nodes, labels = (np.array(list(values), int) for values in (teaching, teaching.values()))
    reviewer_numbers: dict[str, int] = {}
    vote_rows = [
        (place, people.code(vote), reviewer_numbers.setdefault(vote.by, len(reviewer_numbers)))
        for place, node in enumerate(teaching)
        for vote in people.votes_before_audit[node]
        if people.code(vote) != NO_CLASS
    ]
    votes = _Votes(*np.array(vote_rows).T)
    named = people.space.one_hot(labels)
    fixed = [np.log(probabilities + 1e-4) for probabilities in others]
    sample = np.sort(np.random.default_rng(0).permutation(len(nodes))[:_MOST_FITTED])
    right = np.ones(len(nodes), np.float32)
    for _ in range(_ROUNDS):
        score_features = np.array(
            [*fixed, *_left_out(features, named, label_weights(right, least=0.02), constants.floor)]
        )
        weights, rates = _fit_weights_and_rates(
            score_features[:, sample].astype(float), votes.among(sample), len(reviewer_numbers), constants
        )
        scores = np.tensordot(weights.astype(np.float32), score_features, 1)
        posterior = softmax(scores + votes.likelihoods(rates, scores.shape), axis=1)
        right = (posterior * named).sum(1)
    least, most = constants.rates
    is_fallible = (least <= rates) & (rates <= most) & (len(nodes) >= constants.fewest)
    is_doubted = np.bincount(votes.places, ~is_fallible[votes.reviewers], len(nodes)) == 0
    is_doubted &= np.array([not any(vote.is_asked for vote in people.votes_before_audit[node]) for node in teaching])
    is_disputed = np.zeros(len(nodes), bool)
    for place in np.flatnonzero(np.bincount(votes.places) > 1).tolist():
        node_votes = people.votes_before_audit[nodes[place]]
        classes = list(map(people.code, node_votes))
        is_disputed[place] = len(set(classes)) > 1
        if node_votes[-1].is_named and NO_CLASS not in classes:
            labels[place] = max(classes, key=posterior[place].__getitem__)
    right = posterior[np.arange(len(nodes)), labels]
    rivals = np.where(people.space.one_hot(labels), -1, posterior).argmax(1)
    confidence = np.where(is_disputed, np.minimum(right, MOST_IN_CONFLICT), right)
    unsure = np.flatnonzero((is_doubted | is_disputed) & (confidence < constants.certain))
    verdicts = {int(nodes[at]): Verdict(int(labels[at]), float(confidence[at]), int(rivals[at])) for at in unsure}
    weights = label_weights(right, is_doubted | is_disputed)
    return Doubts(nodes, labels, right, softmax(scores, axis=1), verdicts, weights)


def _left_out(features: Features, named: np.ndarray, weights: np.ndarray, floor: float) -> list[np.ndarray]:
    """Return three score features, each computed from the other nodes' labels alone.

    They are regressions on a node's own vector and on its smoothed one, and its cosine to the mean of each class.
    """
    if len(named) < 2:
        return [np.zeros_like(named)]
    shares = np.average(named, 0, weights)
    estimates = (
        CentredRidge(vectors, 1.0, weights).left_out(named - shares) + shares
        for vectors in (features.own_directions, features.smoothed_directions)
    )
    weighted_labels = named * weights[:, None]
    sums = weighted_labels.T @ features.vectors
    products, squares = features.vectors @ sums.T, (features.vectors**2).sum(1, keepdims=True)
    lengths = np.sqrt(
        np.maximum((sums**2).sum(1) - 2 * weighted_labels * products + weighted_labels**2 * squares, 0) + 0.5
    )
    cosines = (products - weighted_labels * squares) / lengths
    return [*(np.log(np.maximum(estimate, 0) + floor) for estimate in estimates), _COSINE_SCALE * cosines]


def _fit_weights_and_rates(
    score_features: np.ndarray, votes: _Votes, reviewers: int, constants: DoubtConstants
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the score features' weights and the reviewers' error rates.

    The log-odds of each rate are assumed to be normally distributed around a value that all reviewers share.
    """
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    count = len(score_features)
    usual, strength = constants.usual_errors, constants.usual_labels

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, shared, offsets = values[:count], values[count], values[count + 1 :]
        rates = expit(shared + offsets)
        scores = np.tensordot(weights, score_features, 1)
        joint = scores + votes.likelihoods(rates, scores.shape)
        posterior = softmax(joint, axis=1)
        loss = (logsumexp(scores, 1) - logsumexp(joint, 1)).sum() - np.log(rates)[votes.reviewers].sum()
        loss += _WEIGHT_PENALTY * weights @ weights + offsets @ offsets / 2
        loss += strength * (np.logaddexp(0, shared) - usual * shared)
        by_weight = (score_features * (softmax(scores, axis=1) - posterior)).sum((1, 2)) + 2 * _WEIGHT_PENALTY * weights
        surplus = rates[votes.reviewers] - 1 + posterior[votes.places, votes.classes]
        by_rate = np.bincount(votes.reviewers, surplus, reviewers)
        by_shared = by_rate.sum() + strength * (expit(shared) - usual)
        return loss, np.concatenate([by_weight, [by_shared], by_rate + offsets])

    start = np.concatenate([np.full(count, 0.5), [logit(usual)], np.zeros(reviewers)])
    bounds = [(0, None)] * count + [(-6, 6)] * (1 + reviewers)
    values = minimize(loss_and_gradient, start, jac=True, bounds=bounds).x
    return values[:count], expit(values[count] + values[count + 1 :])


def imitation(answered: Features, answers: np.ndarray, features: Features) -> np.ndarray:
    """Predict a teacher's answers for the nodes in `features`, by a regression on its `answers` for other nodes."""
    ridge, shares = CentredRidge(answered.vectors, 1.0), answers.mean(0)
    return np.asarray((features.vectors - ridge.middle) @ ridge.weights(answers - shares) + shares)
