"""The weight of a label. Whoever gave it, a label teaches in proportion to the probability that it is right."""

from typing import Any

import numpy as np

UNJUDGED_ANSWER = 0.5  # The probability for a teacher's answer, until the teacher has been judged.


def label_weights(right: Any, is_in_doubt: Any = True, least: float = 0.0) -> np.ndarray:
    """`right` is that probability for each label. One that nothing has put in doubt has the full weight of 1."""
    return np.where(is_in_doubt, np.maximum(right, least), 1)
