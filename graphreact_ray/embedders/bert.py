"""A BERT embedder on the CPU, in batches of one length."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from graphreact_ray.embedders.bert_files import BertFiles
from graphreact_ray.embedders.bert_graph import BertGraph, openvino  # It turns off OpenVINO's telemetry first.

_BATCH_TOKENS = 512  # so that a batch stays in the cache
_TEXTS_AT_ONCE = 16_384
_RANDOM_LENGTHS = (1, 2, 4, 8, 16, 32, 64, 126)
_CALIBRATION_TOKENS = 128
_MASKED = -1e9


class Bert:
    def __init__(self, files: BertFiles, max_tokens: int, int8: bool, threads: int) -> None:
        self._files = files
        self._weights = load_file(files.weights)
        self._lock = threading.Lock()
        self.tokenizer = Tokenizer.from_file(str(files.tokenizer))
        self.tokenizer.no_padding()
        graph = BertGraph(self._weights, files.config, self._calibrate() if int8 else None)
        self.tokenizer.enable_truncation(min(max_tokens, files.max_tokens))
        self._queue = openvino.AsyncInferQueue(graph.compiled([graph.states], threads), threads + 1)
        self._queue.set_callback(_pool)

    @property
    def width(self) -> int:
        return int(self._files.config["hidden_size"])

    def encode(self, texts: list[str], prompt: str | None) -> np.ndarray:
        blocks = (texts[at : at + _TEXTS_AT_ONCE] for at in range(0, len(texts) or 1, _TEXTS_AT_ONCE))
        return np.concatenate([self.pooled(self._ids([(prompt or "") + text for text in block])) for block in blocks])

    def pooled(self, sequences: Sequence[Sequence[int]]) -> np.ndarray:
        vectors = np.empty((len(sequences), self.width), np.float32)
        with self._lock:
            for rows, inputs, is_token in self._batches(sequences):
                counted = is_token[: len(rows), : 1 if self._files.pooling == "cls" else None]
                self._queue.start_async(inputs, (vectors, rows, counted))
            self._queue.wait_all()
        return vectors

    def _ids(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast([text.strip() for text in texts])]

    def _batches(self, sequences: Sequence[Sequence[int]]) -> Iterator[tuple[np.ndarray, list[np.ndarray], np.ndarray]]:
        """OpenVINO compiles kernels for each shape, which takes as long as two batches. So there are few shapes."""
        lengths = np.array([_padded(len(ids)) for ids in sequences])
        for length in np.unique(lengths).tolist():
            alike = np.flatnonzero(lengths == length)
            size = max(1, _BATCH_TOKENS // length)
            for start in range(0, len(alike), size):
                rows = alike[start : start + size]
                yield rows, *self._inputs([sequences[row] for row in rows], (size, length))

    def _inputs(self, sequences: list[Sequence[int]], shape: tuple[int, int]) -> tuple[list[np.ndarray], np.ndarray]:
        ids = np.full(shape, -1)
        for row, sequence in zip(ids, sequences, strict=False):
            row[: len(sequence)] = sequence
        kinds = ("word", "position", "token_type")
        words, positions, types = (self._weights[f"embeddings.{kind}_embeddings.weight"] for kind in kinds)
        rows = words[ids].astype(np.float32, copy=False)
        rows += positions.take(np.arange(shape[1]), 0, mode="clip") + types[0]
        return [rows, np.where(ids < 0, np.float32(_MASKED), np.float32(0))[:, None, None]], ids >= 0

    def _calibrate(self) -> dict[str, np.ndarray]:
        """On a fixed text, and on random tokens for other scripts. So the result depends on the model alone."""
        self.tokenizer.enable_truncation(min(_CALIBRATION_TOKENS, self._files.max_tokens))
        sequences = self._ids(Path(__file__).with_name("calibration.txt").read_text("utf-8").split("\n"))
        rng = np.random.default_rng(0)
        tokens = (rng.integers(self.tokenizer.get_vocab_size(), size=length).tolist() for length in _RANDOM_LENGTHS)
        sequences += self._ids(self.tokenizer.decode_batch(list(tokens)))
        graph = BertGraph(self._weights, self._files.config, None)
        model = graph.compiled(list(graph.inputs.values()), 1)
        samples: dict[str, list[np.ndarray]] = {name: [] for name in graph.inputs}
        for length in (16, 48, _CALIBRATION_TOKENS):
            alike = [ids for ids in sequences if len(ids) <= length]
            sequences = [ids for ids in sequences if len(ids) > length]
            inputs, is_token = self._inputs(list(alike), (len(alike) or 1, length))
            for pieces, values in zip(samples.values(), model(inputs).to_tuple(), strict=True):
                pieces.append(values.reshape(is_token.size, -1)[is_token.ravel()])
        return {name: np.concatenate(pieces) for name, pieces in samples.items()}


def _padded(length: int) -> int:
    """4, 8 and so on to 32, and then four lengths for each doubling."""
    step = max(4, 2 ** (length - 1).bit_length() // 8)
    return max(1, -(-length // step)) * step


def _pool(request: Any, batch: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
    vectors, rows, counted = batch
    states = request.get_output_tensor().data[: len(rows), : counted.shape[1]]
    shares = (counted / counted.sum(1, keepdims=True)).astype(np.float32)
    vectors[rows] = np.einsum("bt,btw->bw", shares, states)
