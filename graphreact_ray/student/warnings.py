"""Warnings for the user about a student's prior and its teachers."""

import re
from collections.abc import Mapping

import numpy as np

from graphreact_ray.errors import counted
from graphreact_ray.labels.reliability import Reliability
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.run.class_history import Wording
from graphreact_ray.student.prior import Prior
from graphreact_ray.student.trust import FEWEST_ANSWERS
from graphreact_ray.student.weighing import NEARLY_ALWAYS

_FEWEST_LABELS = 20  # This is about one round of review.
_IGNORED_WEIGHT = 0.25  # Under this the teacher changes almost no label.
_AT_STAKE = 0.03  # A disagreement is worth a warning once it affects this share of the labels.
_SLIGHT_AGREEMENT = 0.2  # Cohen's kappa, on Landis and Koch's scale


def prior_warnings(prior: Prior, wordings: list[Wording]) -> list[str]:
    """Warn if the class names can say nothing about the nodes."""
    letters = {re.sub(r"[\W\d_]+", "", wording.name + wording.description).lower() for wording in wordings}
    if not prior.linear.any():
        cause = "no text holds a word of any name, and no embedder could compare their meanings"
    elif any(wording.examples or wording.texts for wording in wordings):
        return []
    elif len(letters) == 1 or all(len(words) < 2 and words.isascii() for words in letters):
        cause = "they are codes, with no meaning to compare"
    else:
        return []
    return [
        f"The names of the categories say nothing about the nodes: {cause}. So only answers and people's labels keep "
        "the labels from being guesses. Describe the categories in a table, and add evidence.descriptions=FILE."
    ]


def teacher_warnings(
    classes: list[str], teacher_classes: np.ndarray, prior_classes: np.ndarray, weight: float | None
) -> list[str]:
    """Warn if the teacher is all but ignored, nearly always names one class, or seldom agrees with the prior.

    Both arrays have a class for each answer. `weight` is the teacher's weight in the student.
    """
    warnings = []
    if len(teacher_classes) and weight is not None and weight < _IGNORED_WEIGHT:
        warnings.append(
            f"The classifier all but ignored the {counted(len(teacher_classes), 'answer')}: too few were given, or "
            "they fit the graph and people's labels too poorly. Raise policy.budget, or try a stronger llm.model."
        )
    if len(teacher_classes) < FEWEST_ANSWERS:
        return warnings
    shares = np.bincount(teacher_classes, minlength=len(classes)) / len(teacher_classes)
    if shares.max() >= NEARLY_ALWAYS:
        warnings.append(
            f"Nearly all answers name one category: {shares.max():.0%} say {classes[shares.argmax()]!r}. If that is "
            "not true of your data, see what the LLM is asked, with `graphreact explain RUN ID --prompt`."
        )
        return warnings
    chance = shares[prior_classes].mean()
    if ((teacher_classes == prior_classes).mean() - chance) / (1 - chance) < _SLIGHT_AGREEMENT:
        warnings.append(_disagreement(classes, teacher_classes, prior_classes))
    return warnings


def dispute_warnings(teachers: Mapping[str, Reliability], nodes: int) -> list[str]:
    remedy = "The run cannot tell who is right. `graphreact review` begins with the nodes that would settle it."
    warnings = []
    for by, teacher in teachers.items():
        for name in teacher.disputed:
            warnings.append(
                f"{by} answers {name!r} for many nodes whose texts resemble other categories. That category may be a "
                f"broad one that covers the others, so those answers count for little. {remedy}"
            )
        if not (teacher.disputed or teacher.is_settled) and teacher.differing >= max(FEWEST_ANSWERS, _AT_STAKE * nodes):
            warnings.append(f"{by} and the classifier disagree on {teacher.differing:,} answered nodes. {remedy}")
    return warnings


def other_warnings(space: LabelSpace, known: int) -> list[str]:
    """Warn that `policy.other` is a rough guess while `known`, the number of labels and trusted answers, is small."""
    if space.other is None or known >= _FEWEST_LABELS:
        return []
    return [
        f"Nobody has said yet which nodes fit no category, so {space.classes[space.other]!r} is a rough guess: the run "
        "supposes that about a fifth of them fit none. Label about 100 nodes with `graphreact review`."
    ]


def _disagreement(classes: list[str], teacher_classes: np.ndarray, prior_classes: np.ndarray) -> str:
    pairs, counts = np.unique(
        np.column_stack([teacher_classes, prior_classes])[teacher_classes != prior_classes], axis=0, return_counts=True
    )
    teacher, prior = (classes[number] for number in pairs[counts.argmax()])
    return (
        f"For {(teacher_classes != prior_classes).mean():.0%} of the nodes that the LLM answered, the text resembles "
        f"another category. Most often the LLM says {teacher!r} and the text suggests {prior!r}. Have a person look at "
        "some, with `graphreact review`."
    )
