"""What policies ask of an LLM, how a prompt is fitted to a limit, and what every engine answers."""

from collections.abc import Callable, Sized
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from graphreact_ray.errors import ConfigError

FRAME_TOKENS = 64  # that a chat template may add
Encoded = TypeVar("Encoded", bound=Sized)
_MAX_CHARS_A_TOKEN = 16
_TOKENS_A_LINE = 10  # of a group's reply, besides the class's name
_OWN_PASSAGES = 4  # at most, in a prompt that lists no nodes: the text, two notes and a thought


class _Message:
    """Thousands cross between processes each second, and a dataclass with slots pickles slowly by itself."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple([getattr(self, name) for name in self.__match_args__])


@dataclass(frozen=True, slots=True)
class Passage(_Message):
    """Text from a node or from the model. It is the only part of a prompt that may be trimmed."""

    text: str

    def __reduce__(self) -> tuple[Any, ...]:
        return Passage, (self.text,)


@dataclass(frozen=True, slots=True, eq=False)
class GraphTokens:
    """The place of a node's graph tokens. Only the encoder's vector travels; the engine projects it."""

    encoding: np.ndarray
    text: ClassVar[str] = ""


PromptPiece = str | Passage | GraphTokens


@dataclass(frozen=True, slots=True)
class Prompt(_Message):
    """One user message, and the first words of the reply."""

    parts: tuple[PromptPiece, ...]
    reply_start: str = ""

    @property
    def text(self) -> str:
        return "".join(part if isinstance(part, str) else part.text for part in self.parts)

    @property
    def frame(self) -> str:
        """The text without any passage."""
        return "".join(part for part in self.parts if isinstance(part, str))


@dataclass(frozen=True, slots=True)
class Generate(_Message):
    """Continue the reply to the end of its line."""

    prompt: Prompt
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    allowance: int | None = None  # under a cap: the most tokens that it may cost
    multiline: bool = False  # For an endpoint: whether the whole reply is wanted, and not only its first line.


@dataclass(frozen=True, slots=True)
class Choose(_Message):
    """Give the log-probability that the reply continues with each of the choices."""

    prompt: Prompt
    choices: tuple[str, ...]
    bias: np.ndarray | None = field(default=None, compare=False)  # that the caller will subtract; a hint for searches
    exact: bool = False  # whether even the least likely choices need their own scores
    allowance: int | None = None


@dataclass(frozen=True, slots=True)
class ChooseEach(_Message):
    """For an endpoint: choose for each numbered item of the prompt. An item with no answer has a row of NaN."""

    prompt: Prompt
    choices: tuple[str, ...]
    items: int
    allowance: int | None = None

    @property
    def max_tokens(self) -> int:
        return self.items * (_TOKENS_A_LINE + max(len(name.encode()) for name in self.choices) // 2)


Request = Generate | Choose | ChooseEach


def most_tokens(request: Request) -> int:
    """What one attempt can cost. No token is shorter than a byte."""
    reply = len(" ".join(request.choices).encode()) if isinstance(request, Choose) else request.max_tokens
    return FRAME_TOKENS + len((request.prompt.text + request.prompt.reply_start).encode()) + reply


@dataclass(slots=True)
class Reply(_Message):
    """`prompt_tokens - cached_tokens` is the number of prompt tokens that the engine computed."""

    text: str = ""
    scores: np.ndarray | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    cache_write_tokens: int = 0  # of the prompt's, those that an endpoint bills more for, since it has cached them

    @property
    def spent_tokens(self) -> int:
        return self.prompt_tokens - self.cached_tokens + self.generated_tokens

    def add_cost(self, other: "Reply") -> None:
        self.prompt_tokens += other.prompt_tokens
        self.cached_tokens += other.cached_tokens
        self.generated_tokens += other.generated_tokens
        self.cache_write_tokens += other.cache_write_tokens

    def share(self, place: int, count: int) -> "Reply":
        """One of `count` parts of its cost, which add up to the whole."""
        computed = self.prompt_tokens - self.cached_tokens
        totals = (computed, self.cached_tokens, self.generated_tokens, self.cache_write_tokens)
        computed, cached, generated, written = ((total + count - 1 - place) // count for total in totals)
        return Reply("", None, computed + cached, cached, generated, written)


class Engine(Protocol):
    async def answer(self, request: Request) -> Reply:
        """Answer one of many concurrent requests. Raise `EngineLost` if no later one can succeed."""
        ...


def cut_at_word(text: str, chars: int) -> str:
    """At most so many characters. A text with no space in their second half, such as Japanese, is cut anywhere."""
    space = text.rfind(" ", chars // 2, chars + 1) if len(text) > chars else -1
    return text[: chars if space < 0 else space]


def trimmed_to_fit(prompt: Prompt, encode: Callable[[Prompt], Encoded], limit: int, units_a_token: int = 1) -> Encoded:
    """Encode the prompt to a length of at most `limit`. The longest passages lose their ends first."""

    def capped(chars: int) -> Encoded:
        parts = tuple(Passage(cut_at_word(p.text, chars)) if isinstance(p, Passage) else p for p in prompt.parts)
        return encode(replace(prompt, parts=parts))

    longest = max((len(part.text) for part in prompt.parts if isinstance(part, Passage)), default=0)
    too_long = min(longest, limit * _MAX_CHARS_A_TOKEN)
    best = capped(too_long)
    if len(best) <= limit:
        return best
    best = capped(0)
    if len(best) > limit:
        room = f"and the model's context has room for {limit // units_a_token}"
        passages = sum(isinstance(part, Passage) for part in prompt.parts)
        frame = tuple(part for part in (prompt.parts[0], prompt.parts[-1]) if isinstance(part, str))
        if passages > _OWN_PASSAGES and len(encode(replace(prompt, parts=frame))) <= limit:
            raise ConfigError(
                f"A list of {passages:,} retrieved nodes takes {len(best) // units_a_token} tokens even without their "
                f"texts, {room}. Lower policy.neighbours, policy.similar, policy.examples, policy.documents or "
                "policy.group, or raise llm.context."
            )
        raise ConfigError(
            f"The instructions and class names alone take {len(best) // units_a_token} tokens, {room}. "
            "Raise llm.context, choose a model with a longer context, or shorten the classes or templates."
        )
    fits = 0
    while too_long - fits > 1:
        middle = (fits + too_long) // 2
        attempt = capped(middle)
        if len(attempt) <= limit:
            fits = middle
            best = attempt
        else:
            too_long = middle
    return best
