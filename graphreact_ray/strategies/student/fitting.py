"""Fitting the student: the teacher first, and known labels have the last word."""

from dataclasses import replace

import numpy as np

from graphreact_ray.strategies.student.classifier import LinearClassifier
from graphreact_ray.strategies.student.constants import CascadeConstants, StudentConstants
from graphreact_ray.strategies.student.linear import Ridge
from graphreact_ray.strategies.student.model import Examples, Features, Student, Taught, sharpened
from graphreact_ray.strategies.student.teaching import teach

_EXPONENTS = (1.0, 1.25, 1.5, 2.0)


def fit_student(
    prior: LinearClassifier, sample: Features, answers: Examples, known: Examples, constants: CascadeConstants
) -> Student:
    untaught = Taught(prior, constants.student, constants.student.prior_inverse_temperature)
    student = Student(untaught, teach(untaught, sample, answers, constants))
    return _corrected(student, sample, known, constants.student) if len(known.nodes) else student


def _corrected(student: Student, sample: Features, known: Examples, constants: StudentConstants) -> Student:
    """A Gaussian process on the errors. Its likelihood also says how much of the teaching to undo.

    That share has a prior at 0, about as strong as one label.
    """
    inertia = constants.label_inertia * sample.vectors.T @ sample.vectors / len(sample)
    ridge = Ridge(known.nodes.vectors, constants.label_ridge, inertia)
    taught = student.probabilities(known.nodes)
    targets = constants.label_target * known.probabilities - (constants.label_target - 1) / taught.shape[1]
    errors = targets - taught
    undoing = student.untaught.probabilities(known.nodes) - taught
    unexplained = ridge.residuals(undoing)
    undone = float(np.clip((unexplained * errors).sum() / ((unexplained * undoing).sum() + 1), 0, 1))
    errors -= undone * undoing
    left_out = taught + undone * undoing + ridge.left_out(errors)
    exponent = min(_EXPONENTS, key=lambda option: ((sharpened(left_out, option) - known.probabilities) ** 2).sum())
    return replace(student, taught_share=1 - undone, correction=ridge.weights(errors), exponent=exponent)
