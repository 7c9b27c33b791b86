"""What a trajectory leaves behind."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(slots=True)
class Step:
    action: str
    output: str
    retrieved: list[str | int] = field(default_factory=list)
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
