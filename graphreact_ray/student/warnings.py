"""Warnings for the user about a student's prior and its teachers."""

import re
from collections.abc import Mapping

import numpy as np

from graphreact_ray.config.schema import ENGLISH_EMBEDDER, MULTILINGUAL_EMBEDDER
from graphreact_ray.graph.format import Manifest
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
        cause = "no text holds a word of a class name, and no embedder could compare their meanings"
    elif any(wording.examples or wording.texts for wording in wordings):
        return []
    elif len(letters) == 1 or all(len(words) < 2 and words.isascii() for words in letters):
        cause = "the class names are codes, with no meaning to compare"
    else:
        return []
    return [
        f"The prior knows nothing: {cause}. Labels are guesses, except as far as answers and known labels teach. "
        "Give evidence.descriptions or evidence.labels, or label some nodes with `graphreact review`."
    ]


def teacher_warnings(
    graph: Manifest, classes: list[str], teacher_classes: np.ndarray, prior_classes: np.ndarray, weight: float | None
) -> list[str]:
    """Warn if the teacher is all but ignored, nearly always names one class, or seldom agrees with the prior.

    Both arrays have a class for each answer. `weight` is the teacher's weight in the student.
    """
    warnings = []
    if len(teacher_classes) and weight is not None and weight < _IGNORED_WEIGHT:
        warnings.append(
            f"The teacher was all but ignored, with a weight of {weight:.2f}: its answers "
            f"({len(teacher_classes):,}) are too few, "
            "or fit the graph or the known labels too poorly. Try a larger budget, another model or class descriptions."
        )
    if len(teacher_classes) < FEWEST_ANSWERS:
        return warnings
    shares = np.bincount(teacher_classes, minlength=len(classes)) / len(teacher_classes)
    if shares.max() >= NEARLY_ALWAYS:
        warnings.append(
            f"The teacher nearly always names one class: {classes[shares.argmax()]!r}, in {shares.max():.0%} of "
            "its answers. Unless that is true of the graph, check the class names, the prompts and the model."
        )
        return warnings
    chance = shares[prior_classes].mean()
    if ((teacher_classes == prior_classes).mean() - chance) / (1 - chance) < _SLIGHT_AGREEMENT:
        warnings.append(_disagreement(graph, classes, teacher_classes, prior_classes))
    return warnings


def dispute_warnings(teachers: Mapping[str, Reliability], nodes: int) -> list[str]:
    remedy = "The run cannot tell who is right. The next `graphreact review` begins with the nodes that settle it."
    warnings = []
    for by, teacher in teachers.items():
        for name in teacher.disputed:
            warnings.append(
                f"{by} and the prior disagree: it answers {name!r} for many nodes that the class names put elsewhere. "
                f"That class may be an umbrella for others, so those answers count for little. {remedy}"
            )
        if not (teacher.disputed or teacher.is_settled) and teacher.differing >= max(FEWEST_ANSWERS, _AT_STAKE * nodes):
            warnings.append(f"{by} and the student disagree on {teacher.differing:,} answered nodes. {remedy}")
    return warnings


def other_warnings(space: LabelSpace, known: int) -> list[str]:
    """Warn that `policy.other` is a rough guess while `known`, the number of labels and trusted answers, is small."""
    if space.other is None or known >= _FEWEST_LABELS:
        return []
    return [
        f"Until a person has labelled some nodes, {space.classes[space.other]!r} is a rough guess, which "
        "supposes that some nodes fit no class. Label about 100, with `graphreact review`."
    ]


def _disagreement(graph: Manifest, classes: list[str], teacher_classes: np.ndarray, prior_classes: np.ndarray) -> str:
    pairs, counts = np.unique(
        np.column_stack([teacher_classes, prior_classes])[teacher_classes != prior_classes], axis=0, return_counts=True
    )
    teacher, prior = (classes[number] for number in pairs[counts.argmax()])
    warning = (
        f"The teacher and the prior disagree on {(teacher_classes != prior_classes).mean():.0%} "
        "of the answered nodes, most often "
        f"{teacher!r} against {prior!r}. A person should look at some, with `graphreact review`."
    )
    if graph.embedder == ENGLISH_EMBEDDER:
        warning += f" If the text is not English, prepare it with embedding.model={MULTILINGUAL_EMBEDDER}."
    return warning
