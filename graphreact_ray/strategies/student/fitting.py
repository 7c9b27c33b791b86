"""Fitting the student: the teacher first, and known labels have the last word."""

from dataclasses import replace

import numpy as np

from graphreact_ray.strategies.student.classifier import LinearClassifier
from graphreact_ray.strategies.student.constants import CascadeConstants
from graphreact_ray.strategies.student.correction import corrected
from graphreact_ray.strategies.student.model import Examples, Features, Student, Taught, without_class
from graphreact_ray.strategies.student.noise import remove_class_bias
from graphreact_ray.strategies.student.other import fit_detector, untaught_detector
from graphreact_ray.strategies.student.teaching import teach

MOST_ANSWERS = 2000  # that are used after the teaching; more would only slow `learn`


def fit_student(
    prior: LinearClassifier,
    sample: Features,
    answers: Examples,
    known: Examples,
    constants: CascadeConstants,
    other: int | None = None,
) -> Student:
    """`other` is the class of nodes that fit no class, if there is one."""
    untaught = Taught(prior, constants.student, constants.student.prior_inverse_temperature)
    student = Student(untaught, teach(untaught, sample, _unbiased(_with_a_class(answers, other)), constants))
    if other is not None:
        student = replace(student, other=untaught_detector(prior, sample, other, constants.other))
    return with_labels(student, sample, answers, known, constants)


def with_labels(
    student: Student, sample: Features, answers: Examples, known: Examples, constants: CascadeConstants
) -> Student:
    """The student as the teacher left it, corrected by these labels in place of any before."""
    detector = student.other
    other = detector.column if detector else None
    student = Student(student.untaught, student.taught)
    classified = _with_a_class(known, other)
    if len(classified.nodes):
        student = corrected(student, sample, _unbiased(_with_a_class(answers, other)), classified, constants.student)
    if detector is None:
        return student
    some = some_of(len(answers.nodes))
    few_answers = Examples(answers.nodes.take(some), answers.probabilities[some])
    return replace(student, other=fit_detector(detector, few_answers, known, constants.other))


def some_of(answers: int) -> np.ndarray:
    """The places of at most `MOST_ANSWERS` of so many."""
    return np.sort(np.random.default_rng(0).permutation(answers)[:MOST_ANSWERS])


def _unbiased(answers: Examples) -> Examples:
    return Examples(answers.nodes, remove_class_bias(answers.probabilities))


def _with_a_class(examples: Examples, other: int | None) -> Examples:
    """Those that were not said to fit no class."""
    if other is None:
        return examples
    fits = examples.classes != other
    nodes = examples.nodes.take(fits)
    if nodes.answers is not None:
        nodes = replace(nodes, answers=without_class(nodes.answers, other))
    return Examples(nodes, without_class(examples.probabilities[fits], other), examples.asked)
