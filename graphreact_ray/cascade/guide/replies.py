"""Reading a reply that has a line for each class, as in `Camping | Tents and stoves. | Trail tent | Gas stove`."""

import re
from collections.abc import Collection, Sequence

from graphreact_ray.llm.protocol import cut_at_word
from graphreact_ray.run.guide import Draft

_LIST_MARK = re.compile(r"[\s*>|`\"#\u2022-]*(?:\d+[.)]\s+)?[*`\"]*")
_AFTER_NAME = re.compile(r"[*`\"]*\s*[|:]\**")
_DESCRIPTION_CHARS = 600
_EXAMPLE_CHARS = 200
_MOST_EXAMPLES = 8
_FEWEST_WORDS = 2


def read_drafts(reply: str, classes: Sequence[str], wanted: Collection[str]) -> dict[str, Draft]:
    """Return what the reply says of the `wanted` classes. A line that is no usable description is left out."""
    longest_first = sorted(classes, key=len, reverse=True)  # One name may be the start of another.
    drafts: dict[str, Draft] = {}
    for line in reply.splitlines():
        name, rest = _split_name(line, longest_first)
        description, *examples = map(_cleaned, rest.split("|"))
        if name in wanted and name not in drafts and _says_something(description, name):
            # Square brackets at the start of an example would make it a node's id.
            distinct = dict.fromkeys(
                example.replace("[", "(").replace("]", ")") for example in examples if example not in ("", description)
            )
            drafts[name] = Draft(
                description=cut_at_word(description, _DESCRIPTION_CHARS),
                examples=[cut_at_word(example, _EXAMPLE_CHARS) for example in distinct][:_MOST_EXAMPLES],
            )
    return drafts


def _split_name(line: str, names: Sequence[str]) -> tuple[str, str]:
    """Return the class that begins the line, and the rest of it. An exact spelling wins over one in another case."""
    mark = _LIST_MARK.match(line)
    starts = (line, line[mark.end() if mark else 0 :])
    found = [
        (name, text, separator.end())
        for name in names
        for text in starts
        if text[: len(name)].casefold() == name.casefold() and (separator := _AFTER_NAME.match(text, len(name)))
    ]
    if not found:
        return "", ""
    name, text, end = max(found, key=lambda each: (len(each[0]), each[1].startswith(each[0])))
    return name, text[end:]


def _cleaned(cell: str) -> str:
    return " ".join("".join(filter(str.isprintable, " ".join(cell.split()))).split()).strip('*`" ')


def _says_something(description: str, name: str) -> bool:
    """Whether the text is more than the name or a word such as "unchanged", and does not repeat itself in a loop."""
    words = description.casefold().split()
    is_long_enough = len(words) >= _FEWEST_WORDS or not description.isascii()  # Japanese has no spaces.
    return is_long_enough and description.casefold().rstrip(".") != name.casefold() and 3 * len(set(words)) > len(words)
