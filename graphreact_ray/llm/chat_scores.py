"""Class scores from a chat reply, where the whole tree of names cannot be queried."""

import json
import re
from collections.abc import Mapping, Sequence

import numpy as np

from graphreact_ray.llm.final_answer import ANSWER_FIELD, final_choice, without_thinking

_CONFIDENCE = re.compile(r'"confidence"\s*:\s*"?(\d+(?:\.\d+)?)')
_LEAST_LEAD = 0.01  # so that the named class stays the likeliest
_UNSEEN = 1e-4


def stated_confidence(text: str) -> float | None:
    """From 0 to 1, where a model may have written a percentage."""
    value = float([-1, *_CONFIDENCE.findall(without_thinking(text))][-1])
    return value / 100 if 1 < value <= 100 else value if 0 <= value <= 1 else None


def scores_from_text(text: str, choices: Sequence[str]) -> np.ndarray:
    """For servers without log-probabilities. A reply that states no confidence is halfway between a guess and sure."""
    even = 1 / len(choices)
    stated = stated_confidence(text)
    confidence = min(1 - _UNSEEN, max(even + _LEAST_LEAD, (1 + even) / 2 if stated is None else stated))
    probabilities = np.full(len(choices), (1 - confidence) / max(1, len(choices) - 1))
    probabilities[final_choice(text, choices)] = confidence
    return np.log(probabilities)


def scores_from_logprobs(
    steps: Sequence[tuple[str, Mapping[str, float]]], choices: Sequence[str], fallback: np.ndarray
) -> np.ndarray:
    """Follow the reply's tokens. Each alternative's probability is shared by the names that it could have become."""
    fields = list(ANSWER_FIELD.finditer("".join(token for token, _ in steps)))
    if not fields:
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
