"""What a person should know about a student's prior and its teacher."""

import re
from collections.abc import Mapping

import numpy as np

from graphreact_ray.config.schema import ENGLISH_EMBEDDER, MULTILINGUAL_EMBEDDER
from graphreact_ray.graph.format import Manifest
from graphreact_ray.labels.reliability import Reliability
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.run.class_history import Wording
from graphreact_ray.student.prior import Prior
from graphreact_ray.student.weighing import FEWEST_ANSWERS, NEARLY_ALWAYS

_FEWEST_LABELS = 20  # About one round of review.
_IGNORED_WEIGHT = 0.25  # Under this the teacher changes almost no label.
_AT_STAKE = 0.03  # of the labels
_SLIGHT_AGREEMENT = 0.2  # Cohen's kappa, on Landis and Koch's scale


def prior_warnings(prior: Prior, senses: list[Wording]) -> list[str]:
    """Whether the class names can say anything about the nodes."""
    wordings = {re.sub(r"[\W\d_]+", "", sense.name + sense.description).lower() for sense in senses}
    if not prior.linear.any():
        cause = "no text holds a word of a class name, and no embedder could compare their meanings"
    elif any(sense.examples for sense in senses):
        return []
    elif len(wordings) == 1 or all(len(words) < 2 and words.isascii() for words in wordings):
        cause = "the class names are codes, with no meaning to compare"
    else:
        return []
    return [
        f"The prior knows nothing: {cause}. Labels are guesses, except as far as answers and known labels teach. "
        "Give evidence.descriptions or evidence.labels, or label some nodes with `graphreact review`."
    ]


def teacher_warnings(
    graph: Manifest, classes: list[str], said: np.ndarray, expected: np.ndarray, weight: float | None
) -> list[str]:
    """`said` has the teacher's class for each answered node, and `expected` the prior's."""
    warnings = []
    if len(said) and weight is not None and weight < _IGNORED_WEIGHT:
        warnings.append(
            f"The teacher was all but ignored, with a weight of {weight:.2f}: its answers ({len(said):,}) are too few, "
            "or fit the graph or the known labels too poorly. Try a larger budget, another model or class descriptions."
        )
    if len(said) < FEWEST_ANSWERS:
        return warnings
    shares = np.bincount(said, minlength=len(classes)) / len(said)
    if shares.max() >= NEARLY_ALWAYS:
        warnings.append(
            f"The teacher nearly always names one class: {classes[shares.argmax()]!r}, in {shares.max():.0%} of "
            "its answers. Unless that is true of the graph, check the class names, the prompts and the model."
        )
        return warnings
    chance = shares[expected].mean()
    if ((said == expected).mean() - chance) / (1 - chance) < _SLIGHT_AGREEMENT:
        warnings.append(_disagreement(graph, classes, said, expected))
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
    """`known` counts the labels that teach."""
    if space.other is None or known >= _FEWEST_LABELS:
        return []
    return [
        f"Until a person has labelled some nodes, {space.classes[space.other]!r} is a rough guess, which "
        "supposes that some nodes fit no class. Label about 100, with `graphreact review`."
    ]


def _disagreement(graph: Manifest, classes: list[str], said: np.ndarray, expected: np.ndarray) -> str:
    pairs, counts = np.unique(np.column_stack([said, expected])[said != expected], axis=0, return_counts=True)
    teacher, prior = (classes[number] for number in pairs[counts.argmax()])
    warning = (
        f"The teacher and the prior disagree on {(said != expected).mean():.0%} of the answered nodes, most often "
        f"{teacher!r} against {prior!r}. A person should look at some, with `graphreact review`."
    )
    if graph.embedder == ENGLISH_EMBEDDER:
        warning += f" If the text is not English, prepare it with embedding.model={MULTILINGUAL_EMBEDDER}."
    return warning
