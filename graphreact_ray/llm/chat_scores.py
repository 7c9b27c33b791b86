"""Class scores from a chat reply, where the whole tree of names cannot be queried."""

import difflib
import json
import re
from collections.abc import Mapping, Sequence

import numpy as np

from graphreact_ray.errors import RequestError

_STATED = 0.9  # the probability given to the named class when there is nothing better to go on
_UNSEEN = 1e-4
_VALUE_STARTS = re.compile(r'"answer"\s*:\s*"')


def scores_from_text(text: str, choices: Sequence[str]) -> np.ndarray:
    """For servers without log-probabilities: the class that the reply names, or nearly names."""
    try:
        text = str(json.loads(text)["answer"])
    except (ValueError, KeyError, TypeError):
        text = _VALUE_STARTS.split(text)[-1]
    names = [choice.casefold() for choice in choices]
    said = text.strip().casefold()
    mentioned = [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", said)]
    found = sorted(mentioned, key=lambda name: (said.find(name), -len(name))) or difflib.get_close_matches(said, names)
    if not found:
        raise RequestError(f"The reply names no class: {text[:80]!r}")
    probabilities = np.full(len(choices), (1 - _STATED) / max(1, len(choices) - 1))
    probabilities[choices.index(text) if text in choices else names.index(found[0])] = _STATED
    return np.log(probabilities)


def scores_from_logprobs(
    steps: Sequence[tuple[str, Mapping[str, float]]], choices: Sequence[str], fallback: np.ndarray
) -> np.ndarray:
    """Follow the reply's tokens. Each alternative's probability is shared by the names that it could have become."""
    value = _VALUE_STARTS.search("".join(token for token, _ in steps))
    if not value:
        return fallback
    replies = [value.string[: value.end()] + json.dumps(choice, ensure_ascii=False)[1:] for choice in choices]
    probabilities = np.zeros(len(choices))
    alive = list(range(len(choices)))
    mass = 1.0
    said = ""

    def leads_to(text: str) -> list[int]:
        return [c for c in alive if replies[c].startswith(text) or text.startswith(replies[c])]

    for token, alternatives in steps:
        onward = leads_to(said + token)
        if not onward:
            return fallback
        if len(onward) < len(alive):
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
    probabilities[alive] += mass / len(alive)
    probabilities += _UNSEEN / len(choices)
    return np.asarray(np.log(probabilities / probabilities.sum()))
