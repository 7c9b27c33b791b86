"""The prior: a first guess at every node's class, with no LLM and no labels. It is fitted on a sample of the graph."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from graphreact_ray.graph.format import unit_rows
from graphreact_ray.student.constants import PriorConstants, SmoothingConstants
from graphreact_ray.student.regression import discriminants, solve_ridge

_SAME_VECTOR = 0.995  # This cosine allows for rounding, and for another CPU.
_NEVER = -1e4  # the score of a class that must never be predicted


@dataclass(frozen=True)
class Prior:
    """A linear classifier over smoothed vectors."""

    centre: np.ndarray  # the mean text vector
    linear: np.ndarray  # weights on the centred vector, which is longer where the neighbours agree
    angular: np.ndarray  # weights on the centred vector's direction alone
    bias: np.ndarray
    reliability: np.ndarray  # One value for each class, since a class that is rarely guessed is more often wrong.
    # After classes are merged, the weights stay with the old classes. This matrix sums those into the new ones.
    members: np.ndarray | None = None
    described: np.ndarray | None = None  # One number: the share of the classes that are more than a name.
    blank: np.ndarray | None = None  # The vector of an empty text. It is None where the vectors were supplied.

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if array is not None}

    @property
    def width(self) -> int:
        """The number of classes."""
        return len(self.reliability)

    @property
    def described_share(self) -> float:
        return 0.0 if self.described is None else float(self.described[0])

    def own_guess(self, vectors: np.ndarray) -> np.ndarray:
        """Return, for each vector, the class that the names alone suggest."""
        best = ((vectors - self.centre) @ self.linear).argmax(1)
        return np.asarray(best if self.members is None else self.members.argmax(1)[best])

    @property
    def name_weights(self) -> np.ndarray:
        """The weights `linear`, averaged over merged classes so that each current class has one column."""
        return (
            self.linear if self.members is None else self.linear @ (self.members / np.maximum(self.members.sum(0), 1))
        )

    def is_blank(self, smoothed: np.ndarray) -> np.ndarray:
        """Whether each smoothed vector is that of an empty text, with no neighbour's text mixed in."""
        return np.zeros(len(smoothed), bool) if self.blank is None else smoothed @ self.blank > _SAME_VECTOR

    def directions(self, vectors: np.ndarray) -> np.ndarray:
        return unit_rows(vectors - self.centre)

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        scores = (vectors - self.centre) @ self.linear + self.directions(vectors) @ self.angular + self.bias
        return np.asarray(scores, dtype=np.float32)

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        probabilities = softmax(self.scores(vectors), axis=1)
        return np.asarray(probabilities if self.members is None else probabilities @ self.members)

    def shrunk(self, probabilities: np.ndarray, weight: float = 1) -> np.ndarray:
        """Move the probabilities towards even odds as far as the best class is unreliable. The ranking is kept.

        `weight` is the prior's share in the probabilities.
        """
        kept = self.reliability[probabilities.argmax(1), None] ** weight
        return np.asarray(kept * probabilities + (1 - kept) / probabilities.shape[1])

    def with_unused_class(self, column: int) -> "Prior":
        """Return a prior with one more class, at `column`, which it never predicts."""
        linear, angular = (np.insert(weights, column, 0, axis=1) for weights in (self.linear, self.angular))
        bias = np.insert(self.bias, column, _NEVER)
        return replace(
            self, linear=linear, angular=angular, bias=bias, reliability=np.insert(self.reliability, column, 1)
        )

    def merged(self, classes: np.ndarray) -> "Prior":
        """Return a prior whose classes are merged. `classes` gives the new class of each present one."""
        members = np.asarray(classes[:, None] == np.arange(classes.max() + 1), np.float32)
        return replace(self, members=members, reliability=(members * self.reliability[:, None]).max(0))


@dataclass(frozen=True)
class TextScores:
    """Class scores from a node's own vector: `(vector - centre) @ weights + bias`."""

    centre: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    blank: np.ndarray | None = None  # the vector of an empty text


def text_scores(
    vectors: np.ndarray, names: np.ndarray | None, matches: np.ndarray, constants: PriorConstants
) -> TextScores:
    """Fit linear class scores from the vectors of the class names and from word matches.

    Word matches are regressed on the text vectors, which extends them to texts that use other words.
    """
    centre = vectors.mean(0)
    centred = vectors - centre
    matches = matches - matches.mean(1, keepdims=True)
    matches = _scaled(matches - constants.centring * matches.mean(0))
    weights = solve_ridge(centred.T @ centred, centred.T @ matches, constants.ridge)
    weights *= matches.std(0).mean() / max((centred @ weights).std(), 1e-6)
    weights = constants.word_weight * weights
    bias = constants.word_weight * matches.mean(0)
    if names is not None:
        meaning = (names - names.mean(0)).T
        offset = (1 - constants.centring) * centre @ meaning
        deviation = max((centred @ meaning + offset).std(), 1e-6)
        weights = weights + meaning / deviation
        bias = bias + offset / deviation
    return TextScores(centre, weights, bias)


def edge_agreement(text: TextScores | None, own: np.ndarray, neighbours: np.ndarray) -> float:
    """Return the correlation between nodes' scores and their neighbours' mean scores. It is 0 for random edges."""
    if len(own) < 2:
        return 0.0
    if text and text.weights.any():  # Otherwise the names say nothing, and the vectors stand in for scores.
        own = own @ text.weights
        neighbours = neighbours @ text.weights
    return float((_scaled(own - own.mean(0)) * _scaled(neighbours - neighbours.mean(0))).mean())


def smoothing_for(agreement: float, constants: SmoothingConstants) -> float:
    """Return the neighbours' weight in smoothing. It is rounded so that runs can share their smoothed vectors."""
    share = (agreement - constants.no_agreement) / (constants.full_agreement - constants.no_agreement)
    return round(float(constants.max_weight * np.clip(share, 0, 1)), 1)


def fit_prior(text: TextScores, smoothed: np.ndarray, constants: PriorConstants) -> Prior:
    unscaled = Prior(text.centre, text.weights, np.zeros_like(text.weights), text.bias, np.ones_like(text.bias))
    scale = constants.inverse_temperature / max(float(unscaled.scores(smoothed).std()), 1e-6)
    zero_shot = replace(unscaled, linear=scale * text.weights, bias=scale * text.bias)
    return replace(_tempered(_self_trained(zero_shot, smoothed, constants), smoothed, constants), blank=text.blank)


def _self_trained(zero_shot: Prior, vectors: np.ndarray, constants: PriorConstants) -> Prior:
    """Fit linear discriminants to the model's own pseudo-labels, which moves each boundary into a gap in the data."""
    directions = zero_shot.directions(vectors)
    model = zero_shot
    for _ in range(constants.self_training_rounds):
        pseudo_labels = model.probabilities(vectors)
        sizes = pseudo_labels.sum(0) + 1e-3
        found = discriminants(directions, pseudo_labels, constants.ridge)
        bias = zero_shot.bias + constants.discriminant_weight * found.bias + np.log(sizes)
        model = replace(zero_shot, angular=constants.discriminant_weight * found.weights, bias=bias)
    return model


def _tempered(model: Prior, vectors: np.ndarray, constants: PriorConstants) -> Prior:
    """Remove the overconfidence that self-training causes. The ranking of classes is kept."""
    scores = model.scores(vectors)
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    scale = 1 / max(constants.inverse_temperature, float(np.median(best - second)) / constants.max_median_margin)
    wins = np.bincount(scores.argmax(1), minlength=len(model.bias)) + 1

    def rescaled(weights: np.ndarray) -> np.ndarray:
        return np.asarray(scale * (weights - weights.mean(-1, keepdims=True)))

    reliability = (wins / wins.max()) ** constants.rarity_exponent
    return Prior(model.centre, rescaled(model.linear), rescaled(model.angular), rescaled(model.bias), reliability)


def _scaled(values: np.ndarray) -> np.ndarray:
    deviation = values.std()
    return values / deviation if deviation > 1e-5 else np.zeros_like(values)
