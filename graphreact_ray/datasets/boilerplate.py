"""Finding the passages that nearly all nodes share. They say nothing of a node, and crowd out its own words."""

import math
import os
import string
from collections.abc import Iterator, Mapping, Sequence

_SHORTEST = 40  # characters. A shorter passage costs little, and may be the frame of a sentence.
_NEARLY_ALL = 0.8  # of the cells that are filled
_FEWEST_NODES = 10
_PROBES = 8  # So many cells are searched. A passage that nearly all have is all but surely in one of them.
_MOST_PASSAGES = 20
_LETTERS = string.ascii_letters + string.digits  # Scripts that put no spaces between words may be cut anywhere.


def find_boilerplate(sample: Sequence[Mapping[str, str]], known: Sequence[str]) -> list[str]:
    """`sample` has the cells of some nodes. A graph's `known` passages stay, so its texts keep their vectors."""
    nodes = [dict(cells) for cells in dict.fromkeys(tuple(node.items()) for node in sample)]  # Copies count once.
    passages = [each for each in known if any(each in cell for node in nodes for cell in node.values())]
    for column in dict.fromkeys(name for node in nodes for name in node):
        filled = [node[column] for node in nodes if node.get(column)]
        least = math.ceil(max(_FEWEST_NODES, _NEARLY_ALL * len(filled), len(nodes) / 2))
        while len(passages) < _MOST_PASSAGES:
            cells = [_without(cell, passages) for cell in filled]
            if not (found := next(_shared_passages(cells, least), None)):
                break
            passages.append(found)
    return passages


def _without(cell: str, passages: list[str]) -> str:
    for passage in passages:
        cell = cell.replace(passage, "")
    return cell


def _shared_passages(cells: list[str], least: int) -> Iterator[str]:
    """A passage of the shortest length holds a whole window of a probe, which then grows to both sides."""
    window = _SHORTEST // 2
    cells = [cell for cell in cells if len(cell) >= _SHORTEST]
    for probe in cells[:_PROBES] if len(cells) >= least else ():
        for seed in dict.fromkeys(probe[at : at + window] for at in range(0, len(probe) - window + 1, window)):
            if holders := _holders(cells, seed, least):
                passage = _grown(seed, holders)
                if len(passage) >= _SHORTEST:
                    yield passage


def _holders(cells: list[str], seed: str, least: int) -> list[str]:
    """The cells that hold the seed, or none as soon as too many do not."""
    holders = []
    for seen, cell in enumerate(cells, 1):
        if seed in cell:
            holders.append(cell)
        elif seen - len(holders) > len(cells) - least:
            return []
    return holders


def _grown(seed: str, holders: list[str]) -> str:
    """All that the holders share around the seed, less the parts of words at its ends."""
    sides = [cell.partition(seed) for cell in holders]
    before = os.path.commonprefix([left[::-1] for left, _, _ in sides])[::-1]
    after = os.path.commonprefix([right for _, _, right in sides])
    passage = before + seed + after
    if any(_is_inside_word(left.removesuffix(before), passage) for left, _, _ in sides):
        passage = passage.lstrip(_LETTERS)
    if any(_is_inside_word(passage, right.removeprefix(after)) for _, _, right in sides):
        passage = passage.rstrip(_LETTERS)
    return passage.strip()


def _is_inside_word(left: str, right: str) -> bool:
    return bool(left and right) and left[-1] in _LETTERS and right[0] in _LETTERS
