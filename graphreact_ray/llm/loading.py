"""Loading a transformers model, and running its linear layers in 8-bit integers on a CPU."""

import math
from typing import Any

import scipy.linalg
import torch
from torch import nn
from transformers import AutoModelForCausalLM

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError
from graphreact_ray.models import pretrained

_LARGEST_INPUT = 127
_LARGEST_WEIGHT = 63  # AVX2 adds two products in 16 bits, which larger weights would overflow.
_ZERO = 128  # The kernel takes unsigned inputs.
_ROTATED_TOGETHER = 64  # More would cost a noticeable share of the product itself.


def load_model(config: LLMConfig, kind: Any = AutoModelForCausalLM, **options: Any) -> Any:
    """The model on this process's GPU if it has one. The default is half precision there, and float32 on a CPU.

    For int8 it is on a CPU, in the precision of its files, which may halve the memory until an engine quantises it.
    """
    on_gpu = torch.cuda.is_available() and config.gpus != 0 and config.dtype != "int8"
    dtype = config.dtype
    if dtype == "int8" and not config.checkpoint:  # An adapter is merged in float32.
        dtype = "auto"
    elif dtype in ("auto", "int8"):
        dtype = "float32" if not on_gpu else "bfloat16" if torch.cuda.is_bf16_supported() else "float16"
    model = pretrained(kind, config, dtype=dtype, **options)
    return model.to("cuda" if on_gpu else "cpu").eval()


def supports_int8() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx2"))


def quantise(module: nn.Module) -> None:
    """Replace the linear layers in place. The output layer stays as it is, since it gives the probabilities."""
    if not supports_int8():
        raise ConfigError("llm.dtype=int8 needs a CPU with AVX2. Leave llm.dtype out.")
    for name, child in module.named_children():
        if isinstance(child, nn.Linear) and name != "lm_head":
            setattr(module, name, Int8Linear(child))
        else:
            quantise(child)
    module.float()


class Int8Linear(nn.Module):
    """Each token has a scale of its own, so that a result does not depend on the rest of its batch.

    Language models have a few huge activations. A Hadamard rotation of inputs and weights spreads them out and
    leaves the product as it was (QuaRot, arXiv:2404.00456).
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        size = math.gcd(linear.in_features, _ROTATED_TOGETHER)
        self._rotation = torch.tensor(scipy.linalg.hadamard(size) / math.sqrt(size), dtype=torch.float32)
        weight, scales = self._rounded(linear.weight.detach().float(), _LARGEST_WEIGHT)
        self.weight = torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), None)
        self._scales = scales.flatten()
        self._zeros = torch.zeros(linear.out_features, dtype=torch.int32)
        self.bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows, scales = self._rounded(inputs, _LARGEST_INPUT)
        outputs: torch.Tensor = torch.ops.onednn.qlinear_pointwise.default(
            qx=rows.add_(_ZERO).to(torch.uint8),
            x_scale=1.0,
            x_zero_point=_ZERO,
            qw=self.weight,
            w_scale=self._scales,
            w_zero_point=self._zeros,
            bias=None,
            output_scale=1.0,
            output_zero_point=0,
            output_dtype=torch.float32,
            post_op_name="none",
            post_op_args=[],
            post_op_algorithm="",
        )
        outputs *= scales
        if self.bias is not None:
            outputs += self.bias
        return outputs.view(*inputs.shape[:-1], -1)

    def _rounded(self, values: torch.Tensor, limit: int) -> tuple[torch.Tensor, torch.Tensor]:
        rows = (values.reshape(-1, len(self._rotation)) @ self._rotation).view(-1, values.shape[-1])
        largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
        scales = largest.clamp_min(1e-12) / limit
        return rows.div_(scales).round_(), scales
