"""BERT's layers as an OpenVINO graph, in float32 or int8.

It is built from the weights in a second. Exporting and quantising the torch model would take a minute on each machine.

In int8 each linear layer's input is put on a grid of 256 steps. The grid is fixed by calibration, so a vector does not
depend on its batch. Each channel has its own step, which splits its outliers between the input and the weights, as in
SmoothQuant (arXiv:2211.10438).
"""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

# OpenVINO's converter reports each import to its makers. Without this module it uses a stub that sends nothing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

_MIGRATION = 0.7  # SmoothQuant's alpha
_TOP = 255
_LARGEST_WEIGHT = 127
_LEAST_SPREAD = 0.2  # Calibration sees some channels hardly move, where other texts move them.


class Linear(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray


class Grid(NamedTuple):
    """A value is `step * code + zero`. Each field has a number for each channel."""

    step: np.ndarray
    zero: np.ndarray
    mean: np.ndarray  # of the values in calibration


class BertGraph:
    """From `rows` of summed embeddings and an additive `mask`, to the last layer's states.

    `samples` has each linear layer's `inputs` in float32, a row for each token. With them the graph is in int8.
    """

    def __init__(
        self, weights: Mapping[str, np.ndarray], config: Mapping[str, Any], samples: Mapping[str, np.ndarray] | None
    ) -> None:
        self._weights = weights
        self._config = config
        self._samples = samples
        self._rows = ops.parameter([-1, -1, config["hidden_size"]], np.float32)
        self._mask = ops.parameter([-1, 1, 1, -1], np.float32)
        self.inputs: dict[str, Any] = {}
        states, norm = self._rows, "embeddings.LayerNorm"
        for layer in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
            states = self._attention(states, norm, f"{layer}.attention")
            states = self._feed_forward(states, f"{layer}.attention.output.LayerNorm", layer)
            norm = f"{layer}.output.LayerNorm"
        self.states = self._normalised(states, norm, self._grid("", self._layer(norm)))

    def compiled(self, outputs: list[Any], streams: int) -> Any:
        """Each stream has one thread. Some CPUs would otherwise compute in bfloat16, and give other vectors."""
        options = {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": streams, "INFERENCE_PRECISION_HINT": "f32"}
        model = openvino.Model(outputs, [self._rows, self._mask])
        return openvino.Core().compile_model(model, "CPU", options | {"ENABLE_CPU_PINNING": False})

    def _attention(self, states: Any, norm: str, name: str) -> Any:
        query, key, value = (self._layer(f"{name}.self.{part}") for part in ("query", "key", "value"))
        output = self._layer(f"{name}.output.dense")
        before, after = self._grid(name, query, key, value), self._grid(f"{name}.output", output)
        width, heads = self._config["hidden_size"], self._config["num_attention_heads"]
        query = Linear(*(array * (width // heads) ** -0.5 for array in query))
        # The values are then codes, and so is any weighted mean of them.
        value = Linear(value.weight / after.step[:, None], (value.bias - after.zero) / after.step)
        codes = self._normalised(states, norm, before)
        rounded = self._rounded(codes, name)
        queries, keys, values = (
            ops.transpose(ops.reshape(self._linear(rounded, layer, before), [0, 0, heads, -1], True), [0, 2, 1, 3])
            for layer in (query, key, value)
        )
        shares = ops.softmax(ops.matmul(queries, keys, False, True) + self._mask, 3)
        mixed = ops.reshape(ops.transpose(ops.matmul(shares, values, False, False), [0, 2, 1, 3]), [0, 0, width], True)
        return self._linear(self._rounded(mixed, f"{name}.output"), output, after) + self._decoded(codes, before)

    def _feed_forward(self, states: Any, norm: str, name: str) -> Any:
        up, down = self._layer(f"{name}.intermediate.dense"), self._layer(f"{name}.output.dense")
        before, between = self._grid(name, up), self._grid(f"{name}.output", down, is_centred=False)
        codes = self._normalised(states, norm, before)
        # OpenVINO rounds by channel only in a matrix. It does so as part of the product before.
        rows = ops.reshape(self._rounded(codes, name), [-1, self._config["hidden_size"]], False)
        hidden = self.inputs[f"{name}.output"] = ops.gelu(self._linear(rows, up, before), "erf")
        if self._samples:
            hidden = _rounded_within(hidden, between.zero[None], (between.zero + _TOP * between.step)[None])
        result = ops.reshape(self._linear(hidden, down, between), ops.shape_of(self._rows), False)
        return result + self._decoded(codes, before)

    def _layer(self, name: str) -> Linear:
        return Linear(*(self._weights[f"{name}.{part}"].astype(np.float32) for part in Linear._fields))

    def _grid(self, name: str, *layers: Linear, is_centred: bool = True) -> Grid:
        """For the input that the layers share."""
        weight = np.concatenate([layer.weight for layer in layers])
        if not (self._samples and name):
            return Grid(np.ones(weight.shape[-1]), *np.zeros((2, weight.shape[-1])))
        sample = self._samples[name]
        middle = (sample.min(0) + sample.max(0)) / 2 * is_centred
        low, high = sample.min(0) - middle, np.maximum(sample.max(0) - middle, _LEAST_SPREAD)
        scale = high**_MIGRATION / np.maximum(np.abs(weight).max(0), 1e-6) ** (1 - _MIGRATION)
        step = ((high / scale).max() - (low / scale).min()) / _TOP
        return Grid(scale * step, middle + scale * step * np.round((low / scale).min() / step), sample.mean(0))

    def _normalised(self, states: Any, name: str, grid: Grid) -> Any:
        """Layer normalisation, as codes that are not yet rounded."""
        weight, bias = self._layer(name)
        standard = ops.mvn(states, np.array([-1]), True, self._config["layer_norm_eps"], "inside_sqrt")
        return standard * _constant(weight / grid.step) + _constant((bias - grid.zero) / grid.step)

    def _decoded(self, codes: Any, grid: Grid) -> Any:
        return codes * _constant(grid.step) + _constant(grid.zero) if self._samples else codes

    def _rounded(self, codes: Any, name: str) -> Any:
        self.inputs[name] = codes
        return _rounded_within(codes, 0, _TOP) if self._samples else codes

    def _linear(self, codes: Any, layer: Linear, grid: Grid) -> Any:
        if not self._samples:
            return ops.matmul(codes, _constant(layer.weight), False, True) + _constant(layer.bias)
        weight = layer.weight * grid.step
        steps = np.maximum(np.abs(weight).max(1, keepdims=True), 1e-12) / _LARGEST_WEIGHT
        whole = np.round(weight / steps)
        # The bias takes up what rounding the weights does to a usual input.
        bias = layer.bias + layer.weight @ grid.mean - (whole * steps) @ ((grid.mean - grid.zero) / grid.step)
        stored = ops.convert(ops.constant(whole.astype(np.int8)), np.float32) * _constant(steps)
        return ops.matmul(codes, stored, False, True) + _constant(bias)


def _constant(values: Any) -> Any:
    return ops.constant(np.array(values, np.float32))


def _rounded_within(values: Any, low: Any, high: Any) -> Any:
    return ops.fake_quantize(values, *map(_constant, (low, high, 0, _TOP)), _TOP + 1)
