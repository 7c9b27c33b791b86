"""Class scores from a chat reply, where the whole tree of names cannot be queried."""

import json
from collections.abc import Mapping, Sequence

import numpy as np

from graphreact_ray.llm.final_answer import ANSWER_FIELD, final_choice

_STATED = 0.9  # the probability given to the named class when there is nothing better to go on
_UNSEEN = 1e-4


def scores_from_text(text: str, choices: Sequence[str]) -> np.ndarray:
    """For servers without log-probabilities."""
    probabilities = np.full(len(choices), (1 - _STATED) / max(1, len(choices) - 1))
    probabilities[final_choice(text, choices)] = _STATED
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
