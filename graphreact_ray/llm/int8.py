"""Running a model's linear layers in 8-bit integers on a CPU."""

import math

import scipy.linalg
import torch
from torch import nn

_LARGEST = 127
_ROTATED_TOGETHER = 64  # More would cost a noticeable share of the product itself.


def is_fast() -> bool:
    """Without these instructions torch multiplies integers more slowly than floats."""
    return bool(torch.cpu.get_capabilities().get("avx512_vnni"))


def quantise(module: nn.Module) -> None:
    """Replace the linear layers in place. The output layer stays as it is, since it gives the probabilities."""
    for name, child in module.named_children():
        if isinstance(child, nn.Linear) and name != "lm_head":
            setattr(module, name, Int8Linear(child))
        else:
            quantise(child)


class Int8Linear(nn.Module):
    """Each token has a scale of its own, so that a result does not depend on the rest of its batch.

    Language models have a few huge activations. A Hadamard rotation of inputs and weights spreads them out and
    leaves the product as it was (QuaRot, arXiv:2404.00456).
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        size = math.gcd(linear.in_features, _ROTATED_TOGETHER)
        self._rotation = torch.tensor(scipy.linalg.hadamard(size) / math.sqrt(size), dtype=torch.float32)
        self.weight, scales = self._rounded(linear.weight.detach())
        self._scales = scales.T
        self.bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows, scales = self._rounded(inputs)
        outputs = torch._int_mm(rows, self.weight.T).float().mul_(self._scales).mul_(scales)
        if self.bias is not None:
            outputs += self.bias
        return outputs.view(*inputs.shape[:-1], -1)

    def _rounded(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        rows = (values.reshape(-1, len(self._rotation)) @ self._rotation).view(-1, values.shape[-1])
        largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
        scales = largest.clamp_min(1e-12) / _LARGEST
        return rows.div_(scales).round_().to(torch.int8), scales
