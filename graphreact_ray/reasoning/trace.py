"""What a trajectory leaves behind."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(slots=True)
class Step:
    action: str
    output: str
    retrieved: list[str | int] = field(default_factory=list)
    documents: list[str] = field(default_factory=list)  # ids in the corpus, which need not be like the graph's
    llm_calls: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Answer:
    probabilities: np.ndarray
    stop_reason: str = "completed"

    @property
    def confidence(self) -> float:
        return float(self.probabilities.max())

    @property
    def lead(self) -> float:
        """How many times likelier the best class is than the next. It means the same for any number of classes."""
        second, best = np.sort(self.probabilities)[-2:]
        return float(best / max(second, 1e-30))

    def because(self, stop_reason: str) -> "Answer":
        return Answer(self.probabilities, stop_reason)

    @staticmethod
    def mean(answers: "Sequence[Answer]") -> "Answer":
        return Answer(np.mean([answer.probabilities for answer in answers], axis=0))
