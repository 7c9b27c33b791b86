"""Learning from people's labels: a Gaussian process on the student's errors.

A person who sends corrections alone has passed over the nodes that were right. Those must not move, so such labels
count for less.
"""

from dataclasses import dataclass, replace

import numpy as np

from graphreact_ray.strategies.student.constants import StudentConstants
from graphreact_ray.strategies.student.linear import Ridge
from graphreact_ray.strategies.student.model import Examples, Features, Student, sharpened

_EXPONENTS = (1.0, 1.25, 1.5, 2.0)


def corrected(
    student: Student, sample: Features, answers: Examples, known: Examples, constants: StudentConstants
) -> Student:
    """The process's likelihood also says how much of the teaching to undo, and of each node's own answer."""
    process = _ErrorProcess.of(student, sample, known, constants)
    spread = replace(student, own_share=0.0)
    student = replace(student, taught_share=process.share_kept(spread, replace(spread, taught_share=0.0), sample))
    if known.nodes.answers is not None and len(answers.nodes):
        answered = replace(answers.nodes, answers=answers.probabilities)
        student = replace(student, own_share=process.share_kept(student, replace(student, own_share=0.0), answered))
    before = student.probabilities(known.nodes)
    errors = process.targets - before
    left_out = before + process.ridge.left_out(errors)
    exponent = min(_EXPONENTS, key=lambda option: ((sharpened(left_out, option) - known.probabilities) ** 2).sum())
    return replace(student, correction=process.ridge.weights(errors), exponent=exponent)


@dataclass(frozen=True)
class _ErrorProcess:
    nodes: Features
    targets: np.ndarray
    ridge: Ridge
    selectiveness: float  # 1 if every label contradicts the student, 0 if it is right about as often as it expects

    @classmethod
    def of(cls, student: Student, sample: Features, known: Examples, constants: StudentConstants) -> "_ErrorProcess":
        expected = student.probabilities(known.nodes)
        right = (expected.argmax(1) == known.classes).sum()
        selectiveness = float(max(0, 1 - right / (constants.corrections_below * expected.max(1).sum())))
        unmoved = constants.label_inertia + selectiveness * constants.correction_inertia * len(known.nodes)
        inertia = unmoved * sample.vectors.T @ sample.vectors / len(sample)
        targets = constants.label_target * known.probabilities - (constants.label_target - 1) / expected.shape[1]
        return cls(known.nodes, targets, Ridge(known.nodes.vectors, constants.label_ridge, inertia), selectiveness)

    def share_kept(self, start: Student, other: Student, typical: Features) -> float:
        """How much of `start` the labels keep against `other`. The prior is at 1, about as strong as one label.

        Any other student looks better on corrections. It then counts only if the two differ on most nodes.
        """
        before = start.probabilities(self.nodes)
        change = other.probabilities(self.nodes) - before
        unexplained = self.ridge.residuals(change)
        moved = np.clip((unexplained * (self.targets - before)).sum() / ((unexplained * change).sum() + 1), 0, 1)
        if self.selectiveness:
            differs = start.probabilities(typical).argmax(1) != other.probabilities(typical).argmax(1)
            moved *= 1 - self.selectiveness * (1 - differs.mean() ** 2)
        return float(1 - moved)
