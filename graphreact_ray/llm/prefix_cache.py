"""Attention states of recent prompts, kept as a tree so that a shared prefix is stored once."""

import os
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

_BLOCK = 32


@dataclass(eq=False)
class _Block:
    keys: tuple[int, ...]
    states: torch.Tensor
    parent: "_Block | None"
    children: dict[tuple[int, ...], "_Block"] = field(default_factory=dict)


class PrefixCache:
    """States have their positions on the last axis but one. The least recently used go first."""

    def __init__(self, max_bytes: float) -> None:
        self._free_bytes = max_bytes
        self._root = _Block((), torch.empty(0), None)
        self._by_age: OrderedDict[_Block, None] = OrderedDict()

    def load(self, keys: Sequence[int], into: torch.Tensor) -> int:
        """Copy the states of the longest known prefix of `keys`, and return its length."""
        block = self._root
        found = 0
        while block.children and found < len(keys):
            wanted = tuple(keys[found : found + _BLOCK])
            best = block.children.get(wanted) or max(block.children.values(), key=lambda b: _shared(b.keys, wanted))
            length = _shared(best.keys, wanted)
            if not length:
                break
            into[..., found : found + length, :] = best.states[..., :length, :]
            block = best
            found += length
            if length < _BLOCK:
                break
        self._touch(block)
        return found

    def store(self, keys: Sequence[int], states: torch.Tensor) -> None:
        block = self._root
        for start in range(0, len(keys), _BLOCK):
            piece = tuple(keys[start : start + _BLOCK])
            if piece not in block.children:
                block.children[piece] = _Block(piece, states[..., start : start + len(piece), :].clone(), block)
                self._free_bytes -= block.children[piece].states.nbytes
            block = block.children[piece]
        self._touch(block)
        while self._free_bytes < 0:
            oldest, _ = self._by_age.popitem(last=False)
            assert oldest.parent is not None
            del oldest.parent.children[oldest.keys]
            self._free_bytes += oldest.states.nbytes

    def _touch(self, block: _Block) -> None:
        """Parents become younger than their children, so the oldest block is always a leaf."""
        while block.parent is not None:
            self._by_age[block] = None
            self._by_age.move_to_end(block)
            block = block.parent


def _shared(one: tuple[int, ...], other: tuple[int, ...]) -> int:
    return len(os.path.commonprefix([one, other]))
