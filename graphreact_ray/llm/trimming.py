"""Fitting a prompt to a token limit by trimming its passages."""

from collections.abc import Callable, Sized
from dataclasses import replace
from typing import TypeVar

from graphreact_ray.errors import ConfigError
from graphreact_ray.llm.protocol import Passage, Prompt

Encoded = TypeVar("Encoded", bound=Sized)
_MAX_CHARS_A_TOKEN = 16
_OWN_PASSAGES = 4  # at most, in a prompt that lists no nodes: the text, two notes and a thought


def fit(prompt: Prompt, encode: Callable[[Prompt], Encoded], limit: int, units_a_token: int = 1) -> Encoded:
    """Encode the prompt to a length of at most `limit`. The longest passages lose their ends first."""

    def capped(chars: int) -> Encoded:
        parts = tuple(Passage(p.text[:chars]) if isinstance(p, Passage) else p for p in prompt.parts)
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
                f"texts, {room}. Lower policy.neighbours, policy.similar or policy.documents, or raise llm.context."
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
