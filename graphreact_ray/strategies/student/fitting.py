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
    """A Gaussian process on the errors. Its likelihood also says how far to trust the teacher.

    A person who sends corrections alone has passed over nodes that were right, and those must not move.
    """
    selective = _selectiveness(student.probabilities(known.nodes), known.classes, constants)
    unmoved = constants.label_inertia + selective * constants.correction_inertia * len(known.nodes)
    inertia = unmoved * sample.vectors.T @ sample.vectors / len(sample)
    ridge = Ridge(known.nodes.vectors, constants.label_ridge, inertia)
    targets = constants.label_target * known.probabilities - (constants.label_target - 1) / known.probabilities.shape[1]

    def share_kept(start: Student, other: Student) -> float:
        """How much of `start` the labels keep against `other`. Its prior is at 1, about as strong as one label."""
        before = start.probabilities(known.nodes)
        after = other.probabilities(known.nodes)
        unexplained = ridge.residuals(after - before)
        moved = np.clip((unexplained * (targets - before)).sum() / ((unexplained * (after - before)).sum() + 1), 0, 1)
        # Any other model looks better on corrections, so there it counts only as far as it is right.
        return float(1 - moved * (1 - selective * (after.argmax(1) != known.classes).mean()))

    spread = replace(student, own_share=0.0)
    student = replace(student, taught_share=share_kept(spread, replace(spread, taught_share=0.0)))
    if known.nodes.answers is not None:
        student = replace(student, own_share=share_kept(student, replace(student, own_share=0.0)))
    before = student.probabilities(known.nodes)
    left_out = before + ridge.left_out(targets - before)
    exponent = min(_EXPONENTS, key=lambda option: ((sharpened(left_out, option) - known.probabilities) ** 2).sum())
    return replace(student, correction=ridge.weights(targets - before), exponent=exponent)


def _selectiveness(probabilities: np.ndarray, classes: np.ndarray, constants: StudentConstants) -> float:
    """1 if every label contradicts the student, and 0 if it is right about as often as it expects."""
    right = (probabilities.argmax(1) == classes).sum()
    return float(max(0, 1 - right / (constants.corrections_below * probabilities.max(1).sum())))
