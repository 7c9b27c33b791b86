"""Text to unit vectors, with a sentence-transformers model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from graphreact_ray.errors import loading_model
from graphreact_ray.runtime.garbage import collector_paused

MAX_CHARS_A_TOKEN = 16


class Embedder:
    def __init__(
        self, model: str, max_tokens: int, threads: int | None = None, device: str | None = None, prefix: str = ""
    ) -> None:
        self._prefix = prefix
        self._device = device
        self._name = model
        self._max_tokens = max_tokens
        self._threads = threads

    @cached_property
    def _model(self) -> Any:
        with collector_paused():
            import torch
            from sentence_transformers import SentenceTransformer

        if self._threads:
            torch.set_num_threads(self._threads)
        with loading_model("embedding.model", self._name), _without_progress_bars():
            model: Any = SentenceTransformer(self._name, device=self._device, trust_remote_code=False)
        model.max_seq_length = min(self._max_tokens, model.max_seq_length or self._max_tokens)
        return model

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        cut = [self._prefix + text[: self._max_tokens * MAX_CHARS_A_TOKEN] for text in texts]
        batch = 32 if self._model.device.type == "cpu" else 256
        vectors = self._model.encode(cut, batch_size=batch, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, dtype=np.float32)


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    """The model may load in the user's own process, so the setting is put back."""
    from transformers.utils import logging as transformers_logging

    were_on = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if were_on:
            transformers_logging.enable_progress_bar()
