"""The student for several labels a node. `docs/method.md` gives the idea.

Most tags have too few labelled nodes for a classifier of their own. So a few score features each score every pair of a
node and a tag, and one logistic regression over all the pairs weighs them. Every score feature is linear, and so is
their sum.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from graphreact_ray.student.interface import Examples, Features, Student, TrainingSet, some_of
from graphreact_ray.student.regression import CentredRidge

_LEAST = 1e-4  # This keeps probabilities away from 0 and 1, where log-odds are infinite.
_SAMPLE = 4000
_SCALINGS = 50
_MOST_PAIRS = 400_000


@dataclass(frozen=True)
class _Scores:
    """A score feature: a linear function that gives log-odds for each node and tag."""

    prior: float  # the weight of the prior's log-probabilities
    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, nodes: Features) -> np.ndarray:
        return np.asarray(self.prior * np.log(nodes.prior + _LEAST) + nodes.vectors @ self.weights + self.bias)

    @staticmethod
    def sum(score_features: "list[_Scores]", weights: Any) -> "_Scores":
        columns = zip(*(vars(score_feature).values() for score_feature in score_features), strict=True)
        prior, *arrays = (
            np.tensordot(np.asarray(weights, np.float32), np.array(each, np.float32), 1) for each in columns
        )
        return _Scores(float(prior), *arrays)


class TagStudent(Student):
    scores: _Scores
    left_out: np.ndarray  # After `fit`, this has each labelled node's probabilities as predicted without its own label.
    own_share = 1.0  # the weight of the teacher's answer for a node, if every node was asked about

    def fit(self, data: TrainingSet) -> None:
        sample = data.read_sample()
        sample = sample.take(np.arange(min(len(sample), _SAMPLE)))
        score_features, weights = self._untaught(sample)
        self.trust = 0.0
        if answered := len(data.answers.nodes):
            answers = data.answers.take(some_of(answered))
            resized = _resized(answers.probabilities, expit(_Scores.sum(score_features, weights)(sample)).mean(0))
            answers = replace(answers, probabilities=data.trust * answers.probabilities + (1 - data.trust) * resized)
            taught, _ = self._stacked(score_features, weights, answers, sample)
            self.trust = min((1 + data.trust) / 2, answered / (answered + self._constants.student.even_answers))
            score_features, weights = [*score_features, taught], [*((1 - self.trust) * np.array(weights)), self.trust]
        self.scores, self.left_out = self._stacked(score_features, weights, data.labels, sample)
        self.own_share = 1.0
        # The estimate of `own_share` is drawn towards 1, about as strongly as by one label.
        if (node_answers := data.labels.nodes.answers) is not None:
            change = (self.left_out - node_answers) * node_answers.any(1, keepdims=True)
            moved = (change * (data.labels.probabilities - node_answers)).sum() / ((change**2).sum() + 1)
            self.own_share = float(1 - np.clip(moved, 0, 1))

    def probabilities(self, nodes: Features) -> np.ndarray:
        found = expit(self.scores(nodes))
        if nodes.answers is not None:
            found += self.own_share * nodes.answers.any(1, keepdims=True) * (nodes.answers - found)
        return np.asarray(found, np.float32)

    def save(self) -> dict[str, Any]:
        return {f"scores.{name}": value for name, value in vars(self.scores).items()} | {"own_share": self.own_share}

    def load(self, values: dict[str, Any]) -> None:
        self.scores = _Scores(*(values[f"scores.{name}"] for name in ("prior", "weights", "bias")))
        self.own_share = values["own_share"]

    def _untaught(self, sample: Features) -> tuple[list[_Scores], list[float]]:
        """Return the score features that need no annotation, and their weights.

        They are the prior, the match of a node's own text with the tag names, and a constant that gives the expected
        number of tags.
        """
        from scipy.optimize import brentq

        constants = self._constants.tags
        names = np.vstack([np.zeros_like(self._prior.name_weights), self._prior.name_weights])
        nothing = _Scores(0, np.zeros_like(names), np.zeros(self._prior.width))
        score_features = [
            replace(nothing, prior=1),
            replace(nothing, weights=names / max((sample.vectors @ names).std(), 1e-6)),
        ]
        weights = [constants.prior, constants.names]
        scores = _Scores.sum(score_features, weights)(sample)
        usual = min(constants.usual_tags, self._prior.width / 2)
        offset = brentq(lambda shift: expit(scores + shift).sum(1).mean() - usual, -50, 50, xtol=1e-3)
        return [*score_features, replace(nothing, bias=nothing.bias + 1)], [*weights, offset]

    def _stacked(
        self, score_features: list[_Scores], weights: list[float], examples: Examples, sample: Features
    ) -> tuple[_Scores, np.ndarray]:
        """Add score features that are learned from the examples, and fit the weights of all.

        Returns their weighted sum, and each example's probabilities had it been left out.
        """
        constants = self._constants.tags
        nodes, targets = examples.nodes, examples.probabilities
        start = _Scores.sum(score_features, weights)
        if len(nodes) < 2:
            return start, expit(start(nodes))
        columns = [score_feature(nodes) for score_feature in score_features]
        counts = examples.weights @ targets
        expected = expit(start(sample)).mean(0)
        expected *= counts.sum() / expected.sum()

        def sizes(found: np.ndarray) -> np.ndarray:
            return np.asarray(np.log((found + constants.size_pseudo_count) / (expected + constants.size_pseudo_count)))

        score_features = [*score_features, _Scores(0, np.zeros_like(start.weights), sizes(counts))]
        columns.append(sizes(np.maximum(counts - examples.weights[:, None] * targets, 0)))
        departures = targets - counts / examples.weights.sum()
        for is_own in (True, False):
            mask = np.sqrt(2, dtype=np.float32) * np.repeat([not is_own, is_own], nodes.vectors.shape[1] // 2)
            ridge = CentredRidge(nodes.vectors * mask, self._constants.student.ridge, examples.weights)
            found = ridge.weights(departures)
            score_features.append(_Scores(0, mask[:, None] * found, -ridge.middle @ found))
            columns.append(ridge.left_out(departures))
        rows = np.random.default_rng(0).permutation(len(nodes))[: max(2, _MOST_PAIRS // targets.shape[1])]
        usual = np.array([*weights, constants.size, *constants.regressions])
        fitted = _logistic(np.array(columns)[:, rows], targets[rows], usual, constants.pull)
        return _Scores.sum(score_features, fitted), expit(np.tensordot(fitted, columns, 1))


def _resized(answers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Scale each tag's odds until its mean probability is the one in `sizes`.

    A weak teacher ranks the nodes well enough, but favours a few tags.
    """
    odds = logit(answers.clip(_LEAST, 1 - _LEAST))
    for _ in range(_SCALINGS):
        odds += logit(sizes) - logit(expit(odds).mean(0).clip(_LEAST, 1 - _LEAST))
    return np.asarray(expit(odds), np.float32)


def _logistic(score_features: np.ndarray, targets: np.ndarray, usual: np.ndarray, pull: float) -> np.ndarray:
    from scipy.optimize import minimize

    inputs, wanted = score_features.reshape(len(score_features), -1).T.astype(float), targets.ravel()

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = inputs @ weights
        loss = (np.logaddexp(0, scores) - wanted * scores).sum() + pull * ((weights - usual) ** 2).sum() / 2
        return loss, inputs.T @ (expit(scores) - wanted) + pull * (weights - usual)

    return np.asarray(minimize(loss_and_gradient, usual, jac=True, method="L-BFGS-B").x)
