"""The weight of a label in training. Whoever gave the label, it weighs the probability that it is right."""

from typing import Any

import numpy as np

UNJUDGED_ANSWER = 0.5  # A teacher's answer is taken to be right with this probability until the teacher is judged.


def label_weights(right: Any, is_in_doubt: Any = True, least: float = 0.0) -> np.ndarray:
    """Return each label's weight from `right`, its probability of being right. A label not in doubt weighs 1."""
    return np.where(is_in_doubt, np.maximum(right, least), 1)
