"""The class that a chat reply settles on, and its scores. A reply that settles on none, or on several, is a failure."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from graphreact_ray.errors import RequestError
from graphreact_ray.llm.prose import MENTION, QUOTES, mention, verdicts

_TAGS = "think|thinking|thought|reasoning|analysis|seed:think"
_THINKING_STARTS = re.compile(rf"<({_TAGS})>|\[THINK\]|◁think▷|<\|channel\|>analysis|<\|begin_of_thought\|>", re.I)
_THINKING_ENDS = re.compile(
    rf"</({_TAGS})>|\[/THINK\]|◁/think▷|<\|channel\|>final.*?<\|message\|>|assistantfinal|<\|end_of_thought\|>", re.I
)
_WRAPPING = re.compile(r"</?answer>|<\|\w+\|>|\\(boxed|text)(?=\{)|```\w*", re.I)
ANSWER_FIELD = re.compile(r'"answer"\s*:\s*')
_OTHER_FIELD = re.compile(r'"(label|class|category|topic)"\s*:\s*', re.I)
_LONGEST_READ = 20_000
_CONFIDENCE = re.compile(r'"confidence"\s*:\s*"?(\d+(?:\.\d+)?)')
_LEAST_LEAD = 0.01  # so that the named class stays the likeliest
_UNSEEN = 1e-4
_MASKED = -1000  # A log-probability below this, such as -9999, only marks a token that was not computed.


def shows_thinking(text: str) -> bool:
    return bool(_THINKING_STARTS.search(text) or _THINKING_ENDS.search(text))


def without_thinking(text: str) -> str:
    """What follows the reasoning. A chat template may have opened it, and a limit may have cut it off."""
    start = max((found.end() for found in _THINKING_ENDS.finditer(text)), default=0)
    unfinished = _THINKING_STARTS.search(text, start)
    return _WRAPPING.sub("", text[start : unfinished.start() if unfinished else None]).strip()


def final_choice(reply: str, choices: Sequence[str]) -> int:
    """The position of the class that the reply gives as its answer."""
    text = without_thinking(reply)[-_LONGEST_READ:]
    names = _Names(tuple(choices))
    stated = _field(text)
    named = names.meant_by(text if stated is None else stated)
    if not named and stated is None:
        named = verdicts(names.marked(text))
    if len(named) != 1:
        fault = "names several classes" if named else "names no class as its answer"
        raise RequestError(f"The reply {fault}: {text[:80]!r}")
    return named.pop()


def named_by(text: str, choices: Sequence[str]) -> set[int]:
    """The positions of the classes of which the whole text is a spelling."""
    return _Names(tuple(choices)).meant_by(text)


def _field(text: str) -> str | None:
    """The value of the last `answer` in any JSON. It is empty if that is cut short, or not one name."""
    fields = list(ANSWER_FIELD.finditer(text)) or list(_OTHER_FIELD.finditer(text))
    if not fields:
        return None
    with suppress(ValueError, RecursionError):
        value = json.JSONDecoder(parse_float=str, parse_int=str).raw_decode(text, fields[-1].end())[0]
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        return value if isinstance(value, str) else ""
    return ""


@lru_cache(maxsize=256)
class _Names:
    """Class names as a model may spell them: in any case, and with spaces, hyphens or underscores between words."""

    def __init__(self, choices: Sequence[str]) -> None:
        self._exact = {name: number for number, name in enumerate(choices)}
        self._loose = defaultdict(set)
        for number, name in enumerate(choices):
            self._loose[_loosely(name)].add(number)
        spellings = [
            "[ _-]+".join(r"(?:&|and)" if word == "and" else re.escape(word) for word in name.split())
            for name in self._loose
        ]
        either = "|".join(sorted([*filter(None, spellings), *map(re.escape, choices)], key=len, reverse=True))
        self._pattern = re.compile(rf"(?<![^\W_])(?:{either})(?![^\W_]|[+#])", re.I)

    def meant_by(self, text: str) -> set[int]:
        for spelling in (text, text.strip(f"{QUOTES}. \n")):
            if spelling in self._exact:
                return {self._exact[spelling]}
            if _loosely(spelling) in self._loose:
                return set(self._loose[_loosely(spelling)])
        return set()

    def marked(self, text: str) -> str:
        def mark(found: re.Match[str]) -> str:
            return "/".join(map(mention, sorted(self.meant_by(found[0])))) or found[0]

        return self._pattern.sub(mark, MENTION.sub("", text.replace("\\_", "_")))


def _loosely(name: str) -> str:
    return " ".join("and" if word == "&" else word for word in re.split(r"[\s_-]+", name.lower())).strip()


def stated_confidence(text: str) -> float | None:
    return as_confidence(float([-1, *_CONFIDENCE.findall(without_thinking(text))][-1]))


def as_confidence(value: float) -> float | None:
    """From 0 to 1, where a model may have written a percentage."""
    return value / 100 if 1 < value <= 100 else value if 0 <= value <= 1 else None


def stated_scores(choice: int, stated: float | None, choices: int) -> np.ndarray:
    """Without log-probabilities. A reply that states no confidence is halfway between a guess and sure."""
    even = 1 / choices
    confidence = min(1 - _UNSEEN, max(even + _LEAST_LEAD, (1 + even) / 2 if stated is None else stated))
    probabilities = np.full(choices, (1 - confidence) / max(1, choices - 1))
    probabilities[choice] = confidence
    return np.log(probabilities)


def scores_from_logprobs(
    steps: Sequence[tuple[str, Mapping[str, float]]], choices: Sequence[str], fallback: np.ndarray
) -> np.ndarray:
    """Follow the reply's tokens. Each alternative's probability is shared by the names that it could have become.

    A server that gives no token a real alternative would make every answer certain, so the fallback stands there.
    """
    fields = list(ANSWER_FIELD.finditer("".join(token for token, _ in steps)))
    others = (odds for token, alternatives in steps for other, odds in alternatives.items() if other != token)
    if not (fields and any(odds > _MASKED for odds in others)):
        return fallback
    value = fields[-1]  # Reasoning may hold drafts of the answer.
    replies = [value.string[: value.end()] + json.dumps(choice, ensure_ascii=False) for choice in choices]
    probabilities = np.zeros(len(choices))
    alive = list(range(len(choices)))
    mass = 1.0
    said = ""

    def leads_to(text: str) -> list[int]:
        return [c for c in alive if replies[c].startswith(text) or text.startswith(replies[c])]

    for token, alternatives in steps:
        if len(said + token) <= value.end():
            said += token
            continue
        onward = leads_to(said + token)
        if not onward:
            return fallback
        if len(onward) < len(alive):
            if token not in alternatives:
                return fallback
            branches = {other: leads_to(said + other) for other in alternatives if other}
            branches = {other: names for other, names in branches.items() if 0 < len(names) < len(alive)}
            total = np.logaddexp.reduce([alternatives[other] for other in branches])
            for other in branches.keys() - {token}:
                probabilities[branches[other]] += mass * np.exp(alternatives[other] - total) / len(branches[other])
            mass *= np.exp(alternatives[token] - total)
        alive = onward
        said += token
        if len(alive) == 1:
            break
    if fallback.argmax() not in alive and np.ptp(fallback):  # The tokens are not those of the final answer.
        return fallback
    probabilities[alive] += mass / len(alive)
    probabilities += _UNSEEN / len(choices)
    return np.asarray(np.log(probabilities / probabilities.sum()))
