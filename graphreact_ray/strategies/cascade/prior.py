"""A first guess for every node, with no LLM and no labels. It is fitted on a sample."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from graphreact_ray.strategies.cascade.classifier import LinearClassifier

_CENTRING = 0.6  # the share of a class's mean score that is taken for bias; the rest is taken for its frequency
_WORD_WEIGHT = 0.35
_RIDGE = 0.3
_SHARPNESS, _CLUSTER_WEIGHT, _FREQUENCY_WEIGHT, _REFITS = 3.0, 0.15, 0.7, 4
_MOST_LEAD = 1.8  # Self-training breeds confidence. This caps the median log-odds of the best class against the next.
_RARITY = 0.25
_MOST_SMOOTHING = 0.9
_NO_AGREEMENT, _FULL_AGREEMENT = 0.05, 0.3


@dataclass(frozen=True)
class TextScores:
    """Class scores from a node's own vector: `(vector - centre) @ weights + bias`."""

    centre: np.ndarray
    weights: np.ndarray
    bias: np.ndarray


def text_scores(vectors: np.ndarray, names: np.ndarray | None, matches: np.ndarray) -> TextScores:
    """Word matches are regressed on the vectors, which extends them to texts that use other words."""
    centre = vectors.mean(0)
    centred = vectors - centre
    matches = matches - matches.mean(1, keepdims=True)
    matches = _scaled(matches - _CENTRING * matches.mean(0))
    weights = _solve(centred.T @ centred, centred.T @ matches)
    weights *= matches.std(0).mean() / max((centred @ weights).std(), 1e-6)
    weights, bias = _WORD_WEIGHT * weights, _WORD_WEIGHT * matches.mean(0)
    if names is not None:
        meaning = (names - names.mean(0)).T
        offset = (1 - _CENTRING) * centre @ meaning
        spread = max((centred @ meaning + offset).std(), 1e-6)
        weights, bias = weights + meaning / spread, bias + offset / spread
    return TextScores(centre, weights, bias)


def edge_agreement(text: TextScores, own: np.ndarray, neighbours: np.ndarray) -> float:
    """The correlation between nodes' scores and their neighbours' mean scores. It is 0 for random edges."""
    if len(own) < 2:
        return 0.0
    ours, theirs = (v @ text.weights if text.weights.any() else v for v in (own, neighbours))
    return float((_scaled(ours - ours.mean(0)) * _scaled(theirs - theirs.mean(0))).mean())


def smoothing_for(agreement: float) -> float:
    """The weight of the neighbours. It is rounded so that runs can share their smoothed vectors."""
    share = np.clip((agreement - _NO_AGREEMENT) / (_FULL_AGREEMENT - _NO_AGREEMENT), 0, 1)
    return round(float(_MOST_SMOOTHING * share), 1)


def fit_prior(text: TextScores, smoothed: np.ndarray, confusion: np.ndarray) -> LinearClassifier:
    """Self-training: linear discriminants on the model's own guesses move each boundary into a gap in the data."""
    model = LinearClassifier(
        text.centre, text.weights, np.zeros_like(text.weights), text.bias, confusion, np.ones_like(text.bias)
    )
    scale = _SHARPNESS / max(float(model.scores(smoothed).std()), 1e-6)
    model = anchor = replace(model, linear=scale * text.weights, bias=scale * text.bias)
    directions = model.directions(smoothed)
    middle = directions.mean(0)
    directions -= middle
    total = directions.T @ directions / len(directions)
    for _ in range(_REFITS):
        guesses = softmax(model.scores(smoothed), axis=1)
        sizes = guesses.sum(0) + 1e-3
        means = guesses.T @ directions / (sizes[:, None] + 3)
        weights = _solve(total - (means.T * sizes / len(directions)) @ means, means.T)
        offset = -middle @ weights - (means * weights.T).sum(1) / 2
        bias = anchor.bias + _CLUSTER_WEIGHT * offset + _FREQUENCY_WEIGHT * np.log(sizes)
        model = replace(anchor, angular=_CLUSTER_WEIGHT * weights, bias=bias)
    scores = model.scores(smoothed)
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    wins = np.bincount(scores.argmax(1), minlength=len(model.bias)) + 1
    scale = 1 / max(_SHARPNESS, float(np.median(best - second)) / _MOST_LEAD)
    linear, angular, bias = (scale * (w - w.mean(-1, keepdims=True)) for w in (model.linear, model.angular, model.bias))
    return replace(model, linear=linear, angular=angular, bias=bias, reliability=(wins / wins.max()) ** _RARITY)


def _scaled(values: np.ndarray) -> np.ndarray:
    return values / spread if (spread := values.std()) > 1e-5 else np.zeros_like(values)


def _solve(gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    ridge = _RIDGE * np.trace(gram) / len(gram) + 1e-6
    return np.linalg.solve(gram + ridge * np.eye(len(gram)), targets).astype(np.float32)
