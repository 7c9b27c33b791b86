"""The student: the prior, corrected by the LLM's answers as far as they can be trusted, and by known labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from graphreact_ray.strategies.cascade.classifier import LinearClassifier
from graphreact_ray.strategies.cascade.noise import FULL_TRUST, NoiseModel, class_marginal, estimate_noise

_PENALTY = 0.3
_SCALE_SPREAD = 0.5
_CHANCE = 0.08
_HOPEFUL = NoiseModel(0.6, 0.2)
_FOLDS, _MOST_TO_JUDGE = 3, 3000
_STEPS = 60


@dataclass(frozen=True)
class LabelledVectors:
    vectors: np.ndarray
    classes: np.ndarray

    def take(self, rows: np.ndarray) -> "LabelledVectors":
        return LabelledVectors(self.vectors[rows], self.classes[rows])


def fit_student(
    prior: LinearClassifier, vectors: np.ndarray, said: np.ndarray, known: LabelledVectors
) -> tuple[LinearClassifier, NoiseModel | None]:
    """`said` has the LLM's probabilities for the nodes with these vectors.

    `prior.confusion` says which classes are alike. The student's holds the LLM's estimated errors.
    """
    answers = LabelledVectors(vectors, said.argmax(1))
    if not len(answers.classes):
        return (_fit(prior, answers, known, _HOPEFUL) if len(known.classes) else prior), None
    noise = estimate_noise(answers.classes, prior.probabilities(answers.vectors), prior.confusion)
    if noise.right + noise.near < _CHANCE or not prior.linear.any():
        # One of the two knows nothing. It is the prior if answers can be foretold from other nodes' answers.
        consistency = _consistency(prior, answers, known)
        noise = consistency if consistency.right > FULL_TRUST else noise
    noise = noise.capped(said)
    return replace(
        _fit(prior, answers, known, noise), reliability=prior.reliability ** (1 - noise.sample_weight)
    ), noise


def uncertainty(student: LinearClassifier, vectors: np.ndarray) -> np.ndarray:
    """Nodes between two classes teach the most."""
    second, best = np.partition(student.probabilities(vectors), -2, axis=1)[:, -2:].T
    return np.asarray((1 - best + second) ** 2 + 1e-6)


def _consistency(prior: LinearClassifier, answers: LabelledVectors, known: LabelledVectors) -> NoiseModel:
    judged = answers.take(np.random.default_rng(0).permutation(len(answers.classes))[:_MOST_TO_JUDGE])
    folds, expected = np.arange(len(judged.classes)) % _FOLDS, prior.probabilities(judged.vectors)
    for fold in np.unique(folds):
        model = _fit(prior, judged.take(folds != fold), known, _HOPEFUL)
        expected[folds == fold] = model.probabilities(judged.vectors[folds == fold])
    return estimate_noise(judged.classes, expected, prior.confusion)


def _fit(
    prior: LinearClassifier, answers: LabelledVectors, known: LabelledVectors, noise: NoiseModel
) -> LinearClassifier:
    """Logistic regression on top of the prior's scores, by the likelihood of noisy answers."""
    classes = len(prior.bias)
    confusion = noise.confusion(prior.confusion, class_marginal(answers.classes, classes))
    vectors = np.concatenate([answers.vectors, known.vectors])
    likelihoods = np.concatenate([confusion.T[answers.classes], known.classes[:, None] == np.arange(classes)])
    sample_weight = np.append(np.full(len(answers.classes), noise.sample_weight), np.ones(len(known.classes))).astype(
        np.float32
    )[:, None]
    base, features = prior.scores(vectors), np.pad(prior.directions(vectors), ((0, 0), (0, 1)), constant_values=1)

    def unpack(values: np.ndarray) -> tuple[float, np.ndarray]:
        return float(np.exp(_SCALE_SPREAD * values[0])), values[1:].reshape(-1, classes).astype(np.float32)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        scale, weights = unpack(values)
        before = softmax(scale * base + features @ weights, axis=1)
        joint = before * likelihoods
        evidence = joint.sum(1, keepdims=True) + 1e-12
        error = sample_weight * (before - joint / evidence)
        slope = _SCALE_SPREAD * scale * (error * base).sum() + values[0]
        value = (
            -(sample_weight * np.log(evidence)).sum(dtype=np.float64)
            + (_PENALTY * (weights**2).sum() + values[0] ** 2) / 2
        )
        return float(value), np.append(slope, features.T @ error + _PENALTY * weights).astype(np.float64)

    start = np.zeros(1 + features.shape[1] * classes)
    scale, weights = unpack(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}).x)
    linear, angular, bias = scale * prior.linear, scale * prior.angular + weights[:-1], scale * prior.bias + weights[-1]
    return replace(prior, linear=linear, angular=angular, bias=bias, confusion=confusion)
