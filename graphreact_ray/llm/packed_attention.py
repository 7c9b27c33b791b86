"""Attention for sequences that are packed into one row, each with its own stored keys and values.

Packing lets prompts and decoding steps of any length share a forward pass without padding, and
keeps a sequence's result independent of its batch.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from graphreact_ray.errors import ConfigError

NAME = "graphreact_packed"


@dataclass(slots=True)
class Span:
    """Positions `start` to `end` of a sequence, computed in this pass."""

    states: torch.Tensor  # layer, key or value, 1, head, position, width
    start: int
    end: int


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    spans: list[Span] | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if spans is None or options.get("softcap") or options.get("s_aux") is not None:
        raise ConfigError("This model's attention is not supported by llm.backend=transformers. Use llm.backend=vllm.")
    lengths = [span.end - span.start for span in spans]
    groups = key.shape[1]
    width = query.shape[3]
    outputs = []
    for span, queries, new in zip(
        spans, query.split(lengths, 2), torch.stack([key, value]).split(lengths, 3), strict=True
    ):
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
