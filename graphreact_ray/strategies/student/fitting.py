"""Fitting the student: the teacher first, and known labels have the last word."""

from graphreact_ray.strategies.student.classifier import LinearClassifier
from graphreact_ray.strategies.student.constants import CascadeConstants
from graphreact_ray.strategies.student.correction import corrected
from graphreact_ray.strategies.student.model import Examples, Features, Student, Taught
from graphreact_ray.strategies.student.teaching import teach


def fit_student(
    prior: LinearClassifier, sample: Features, answers: Examples, known: Examples, constants: CascadeConstants
) -> Student:
    untaught = Taught(prior, constants.student, constants.student.prior_inverse_temperature)
    student = Student(untaught, teach(untaught, sample, answers, constants))
    return corrected(student, sample, answers, known, constants.student) if len(known.nodes) else student
