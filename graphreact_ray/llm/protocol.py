"""What policies ask of an LLM, and what every engine answers."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np


@dataclass(frozen=True, slots=True)
class Passage:
    """Text from a node or from the model. It is the only part of a prompt that may be trimmed."""

    text: str


@dataclass(frozen=True, slots=True, eq=False)
class GraphTokens:
    """The place of a node's graph tokens. Only the encoder's vector travels; the engine projects it."""

    encoding: np.ndarray
    text: ClassVar[str] = ""


PromptPiece = str | Passage | GraphTokens


@dataclass(frozen=True, slots=True)
class Prompt:
    """One user message, and the first words of the reply."""

    parts: tuple[PromptPiece, ...]
    reply_start: str = ""

    @property
    def text(self) -> str:
        return "".join(part if isinstance(part, str) else part.text for part in self.parts)


@dataclass(frozen=True, slots=True)
class Generate:
    """Continue the reply to the end of its line."""

    prompt: Prompt
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0


@dataclass(frozen=True, slots=True)
class Choose:
    """Give the log-probability that the reply continues with each of the choices."""

    prompt: Prompt
    choices: tuple[str, ...]


Request = Generate | Choose


@dataclass(slots=True)
class Reply:
    """`prompt_tokens - cached_tokens` is the number of prompt tokens that the engine computed."""

    text: str = ""
    scores: np.ndarray | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0


class Engine(Protocol):
    async def answer(self, request: Request) -> Reply:
        """Answer one of many concurrent requests. Raise `EngineLost` if no later one can succeed."""
        ...
