"""Stored keys and values: attention over packed sequences, and a cache of the prefixes that they share.

Packing lets prompts and decoding steps of any length share a forward pass without padding, and
keeps a sequence's result independent of its batch.
"""

import os
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from graphreact_ray.errors import ConfigError

NAME = "graphreact_packed"
_BLOCK = 32


@dataclass(slots=True)
class Span:
    """Positions `start` to `end` of a sequence, computed in this pass."""

    states: torch.Tensor  # layer, key or value, 1, head, position, width
    start: int
    end: int


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    spans: list[Span] | None = options.get("spans")
    scaling, sliding_window = options.get("scaling"), options.get("sliding_window")
    if spans is None or options.get("softcap") or options.get("s_aux") is not None:
        raise ConfigError("This model's attention is not supported by llm.backend=transformers. Use llm.backend=vllm.")
    lengths = [span.end - span.start for span in spans]
    groups = key.shape[1]
    width = query.shape[3]
    outputs = []
    fresh = torch.stack([key, value]).split(lengths, 3)
    for span, queries, new in zip(spans, query.split(lengths, 2), fresh, strict=True):
        stored = span.states[module.layer_idx]
        stored[:, :, :, span.start : span.end] = new
        first = max(0, span.start + 1 - sliding_window) if sliding_window else 0
        keys, values = stored[:, :, :, first : span.end]
        if span.end - span.start == 1:  # Heads that share keys go in as one query block, which reads the keys once.
            output = scaled_dot_product_attention(queries.reshape(1, groups, -1, width), keys, values, scale=scaling)
            outputs.append(output.reshape(1, -1, 1, width))
            continue
        positions = torch.arange(first, span.end, device=query.device)
        distance = positions[span.start - first :, None] - positions
        visible = (distance >= 0) & (distance < (sliding_window or span.end))
        outputs.append(scaled_dot_product_attention(queries, keys, values, visible, scale=scaling, enable_gqa=True))
    return torch.cat(outputs, 2).transpose(1, 2), None


AttentionInterface.register(NAME, _attend)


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
