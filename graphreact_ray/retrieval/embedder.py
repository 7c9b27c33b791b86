"""Text to unit vectors, with a sentence-transformers model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from graphreact_ray.llm.tokens import loading

MAX_CHARS_A_TOKEN = 16


class Embedder:
    def __init__(self, model: str, max_tokens: int, threads: int | None = None) -> None:
        self._name, self._max_tokens, self._threads = model, max_tokens, threads

    @cached_property
    def _model(self) -> Any:
        import torch
        from sentence_transformers import SentenceTransformer

        if self._threads:
            torch.set_num_threads(self._threads)
        with loading("embedding.model", self._name):
            model: Any = SentenceTransformer(self._name, trust_remote_code=False)
        model.max_seq_length = min(self._max_tokens, model.max_seq_length or self._max_tokens)
        return model

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        cut = [text[: self._max_tokens * MAX_CHARS_A_TOKEN] for text in texts]
        batch = 32 if self._model.device.type == "cpu" else 256
        vectors = self._model.encode(cut, batch_size=batch, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, dtype=np.float32)
