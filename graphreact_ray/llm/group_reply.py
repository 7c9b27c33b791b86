"""Reading a reply that has a line for each numbered item, as in `3: Camping 0.9`.

The reply is plain lines, since a schema would send the class list a second time, and JSON would double the reply.
Whatever cannot be read is asked again alone, with a schema.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from graphreact_ray.llm.final_answer import as_confidence, named_by, without_thinking

Said = tuple[int, float | None]  # the position of a class, and the confidence if one is stated

_ITEM = re.compile(r"[\s*>|`\"\[(#-]*(\d{1,6})[\]*\"]*(?:\s*[:.)|=-]|\s)\**\s*(.*)")
_CONFIDENCE = re.compile(r"(.*?)[\s,;:|(-]+(?:confidence\W*?)?(\d*[.,]?\d+)\s*%?[\s).|\",*]*", re.I)
_LONGEST_LINE = 1000


def read_items(reply: str, choices: Sequence[str], count: int) -> dict[int, Said]:
    """By the item's place, from 0. An item that has no line, or several, or that names no one class, is left out."""
    lines = defaultdict(list)
    for line in without_thinking(reply).splitlines():
        if found := _ITEM.fullmatch(line[:_LONGEST_LINE]):
            lines[int(found[1]) - 1].append(found[2].strip())
    places = set(range(count))
    if lines.keys() & {-1, count} and places - lines.keys():  # The model counted wrongly, so any line may be another's.
        return {}
    said = {place: _said(lines[place][0], choices) for place in places if len(lines[place]) == 1}
    return {place: answer for place, answer in said.items() if answer}


def _said(words: str, choices: Sequence[str]) -> Said | None:
    """A class's name may end in a number too. Where both readings name a class, neither is taken."""
    readings: list[Said] = [(choice, None) for choice in named_by(words, choices)]
    if found := _CONFIDENCE.fullmatch(words):
        confidence = as_confidence(float(found[2].replace(",", ".")))
        readings += [(choice, confidence) for choice in named_by(found[1], choices)]
    return readings[0] if len(readings) == 1 else None
