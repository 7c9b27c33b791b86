"""The student: the prior, corrected by the LLM's answers as far as they can be trusted, and by known labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from graphreact_ray.strategies.cascade.classifier import LinearClassifier
from graphreact_ray.strategies.cascade.constants import CascadeConstants
from graphreact_ray.strategies.cascade.noise import NoiseModel, class_marginal, estimate_noise


@dataclass(frozen=True)
class LabelledVectors:
    vectors: np.ndarray
    classes: np.ndarray

    def take(self, rows: np.ndarray) -> "LabelledVectors":
        return LabelledVectors(self.vectors[rows], self.classes[rows])


def fit_student(
    prior: LinearClassifier, vectors: np.ndarray, said: np.ndarray, known: LabelledVectors, constants: CascadeConstants
) -> tuple[LinearClassifier, NoiseModel | None]:
    """`said` has the teacher's probabilities for the nodes with these vectors.

    `prior.confusion` says which classes are alike. The student's holds the teacher's estimated errors.
    """
    answers = LabelledVectors(vectors, said.argmax(1))
    if not len(answers.classes):
        student = _fit(prior, answers, known, _hopeful(constants), constants) if len(known.classes) else prior
        return student, None
    noise = estimate_noise(answers.classes, prior.probabilities(answers.vectors), prior.confusion, constants.noise)
    if noise.right + noise.near < constants.noise.chance or not prior.linear.any():
        # One of the two knows nothing. It is the prior if answers can be foretold from other nodes' answers.
        cross_validated = _cross_validated_noise(prior, answers, known, constants)
        if cross_validated.right > constants.noise.full_trust:
            noise = cross_validated
    noise = noise.capped(said, constants.noise)
    student = _fit(prior, answers, known, noise, constants)
    reliability = prior.reliability ** (1 - noise.sample_weight(constants.noise))
    return replace(student, reliability=reliability), noise


def uncertainty(student: LinearClassifier, vectors: np.ndarray) -> np.ndarray:
    """High for a small margin, since nodes between two classes teach the most."""
    second, best = np.partition(student.probabilities(vectors), -2, axis=1)[:, -2:].T
    return np.asarray((1 - best + second) ** 2 + 1e-6)


def _hopeful(constants: CascadeConstants) -> NoiseModel:
    return NoiseModel(constants.noise.hopeful_right, constants.noise.hopeful_near)


def _cross_validated_noise(
    prior: LinearClassifier, answers: LabelledVectors, known: LabelledVectors, constants: CascadeConstants
) -> NoiseModel:
    shuffled = np.random.default_rng(0).permutation(len(answers.classes))
    judged = answers.take(shuffled[: constants.noise.most_to_judge])
    folds = np.arange(len(judged.classes)) % constants.noise.folds
    expected = prior.probabilities(judged.vectors)
    for fold in np.unique(folds):
        model = _fit(prior, judged.take(folds != fold), known, _hopeful(constants), constants)
        expected[folds == fold] = model.probabilities(judged.vectors[folds == fold])
    return estimate_noise(judged.classes, expected, prior.confusion, constants.noise)


def _fit(
    prior: LinearClassifier,
    answers: LabelledVectors,
    known: LabelledVectors,
    noise: NoiseModel,
    constants: CascadeConstants,
) -> LinearClassifier:
    """Logistic regression on top of the prior's scores, by the likelihood of noisy answers: forward correction."""
    classes = len(prior.bias)
    penalty = constants.student.l2_penalty
    scale_spread = constants.student.scale_spread
    confusion = noise.confusion(prior.confusion, class_marginal(answers.classes, classes))
    vectors = np.concatenate([answers.vectors, known.vectors])
    likelihoods = np.concatenate([confusion.T[answers.classes], known.classes[:, None] == np.arange(classes)])
    sample_weights = np.ones((len(vectors), 1), np.float32)
    sample_weights[: len(answers.classes)] = noise.sample_weight(constants.noise)
    prior_scores = prior.scores(vectors)
    features = np.pad(prior.directions(vectors), ((0, 0), (0, 1)), constant_values=1)

    def unpack(values: np.ndarray) -> tuple[float, np.ndarray]:
        """The weight of the prior's scores, and the weights of the correction."""
        return float(np.exp(scale_spread * values[0])), values[1:].reshape(-1, classes).astype(np.float32)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        scale, weights = unpack(values)
        predicted = softmax(scale * prior_scores + features @ weights, axis=1)
        joint = predicted * likelihoods
        evidence = joint.sum(1, keepdims=True) + 1e-12
        loss = -(sample_weights * np.log(evidence)).sum(dtype=np.float64)
        loss += (penalty * (weights**2).sum() + values[0] ** 2) / 2
        error = sample_weights * (predicted - joint / evidence)
        scale_gradient = scale_spread * scale * (error * prior_scores).sum() + values[0]
        weight_gradient = features.T @ error + penalty * weights
        return float(loss), np.append(scale_gradient, weight_gradient).astype(np.float64)

    start = np.zeros(1 + features.shape[1] * classes)
    options = {"maxiter": constants.student.lbfgs_steps}
    scale, weights = unpack(minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x)
    return replace(
        prior,
        linear=scale * prior.linear,
        angular=scale * prior.angular + weights[:-1],
        bias=scale * prior.bias + weights[-1],
        confusion=confusion,
    )
