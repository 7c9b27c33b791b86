"""Learning from people's labels: a Gaussian process on the student's errors.

A person who sends corrections alone has passed over the nodes that were right, and one who sends a few classes alone
has passed over the others. Those nodes must not move, so such labels count for less.
"""

from dataclasses import dataclass, replace

import numpy as np

from graphreact_ray.students.constants import StudentConstants
from graphreact_ray.students.interface import Examples, Features
from graphreact_ray.students.linear.model import Blend, sharpened
from graphreact_ray.students.regression import Ridge

_EXPONENTS = (1.0, 1.25, 1.5, 2.0)


def corrected(
    student: Blend, sample: Features, answers: Examples, known: Examples, constants: StudentConstants
) -> Blend:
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
    selectiveness: float  # from 0, for labels that might be a fair sample, to 1

    @classmethod
    def of(cls, student: Blend, sample: Features, known: Examples, constants: StudentConstants) -> "_ErrorProcess":
        expected = student.probabilities(known.nodes)
        right = (expected.argmax(1) == known.classes).sum()
        of_errors = 1 - right / (constants.corrections_below * expected.max(1).sum())
        slack = constants.absent_classes_above
        of_classes = (_absent_share(student.probabilities(sample), known.classes) - slack) / (1 - slack)
        is_review = 2 * known.asked >= len(known.nodes)  # It leaves out the classes that are not in doubt.
        selectiveness = float(max(0, of_errors, 0 if is_review else of_classes))
        unmoved = constants.label_inertia + selectiveness * constants.correction_inertia * len(known.nodes)
        inertia = unmoved * sample.vectors.T @ sample.vectors / len(sample)
        targets = constants.label_target * known.probabilities - (constants.label_target - 1) / expected.shape[1]
        return cls(known.nodes, targets, Ridge(known.nodes.vectors, constants.label_ridge, inertia), selectiveness)

    def share_kept(self, start: Blend, other: Blend, typical: Features) -> float:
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


def _absent_share(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The share of nodes whose class has no label, beyond what a random sample of as many would miss."""
    shares = np.bincount(probabilities.argmax(1), minlength=probabilities.shape[1]) / len(probabilities)
    return float(np.delete(shares, labels).sum() - shares @ (1 - shares) ** len(labels))
