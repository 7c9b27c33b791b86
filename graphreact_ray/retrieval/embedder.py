"""Text to unit vectors, with a sentence-transformers model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from graphreact_ray.models import check_unchanged, loading_model
from graphreact_ray.runtime.garbage import collector_paused

MAX_CHARS_A_TOKEN = 16


class Embedder:
    def __init__(self, settings: Mapping[str, Any], threads: int | None = None, device: str | None = None) -> None:
        """`settings` are a graph's `Manifest.embedding`."""
        self._settings = settings
        self._threads = threads
        self._device = device

    @cached_property
    def _model(self) -> Any:
        with collector_paused():
            import torch
            from sentence_transformers import SentenceTransformer

        if self._threads:
            torch.set_num_threads(self._threads)
        name, revision = self._settings["model"], self._settings.get("revision")
        check_unchanged("embedding.model", name, revision)
        with loading_model("embedding.model", name), _without_progress_bars():
            model: Any = SentenceTransformer(name, device=self._device, revision=revision, trust_remote_code=False)
        if model.max_seq_length != math.inf:  # Static vectors have no limit, and take none.
            model.max_seq_length = min(self._settings["max_tokens"], model.max_seq_length or math.inf)
        return model

    def embed(self, texts: Sequence[str], kind: str = "document") -> np.ndarray:
        """A node is a `document`. A class name, or what the LLM searches for, is a `query`."""
        chars = self._settings["max_tokens"] * MAX_CHARS_A_TOKEN
        vectors = self._model.encode(
            [self._settings["prefix"] + text[:chars] for text in texts],
            prompt=self._settings.get("prompts", {}).get(kind),
            batch_size=32 if self._model.device.type == "cpu" else 256,
            normalize_embeddings=True,
            show_progress_bar=False,
        )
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
