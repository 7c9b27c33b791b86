"""Any sentence-transformers model, on torch. The next batch is tokenised while the model works on this one."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphreact_ray.models import loading_model
from graphreact_ray.runtime.garbage import collector_paused

with collector_paused():
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.util import batch_to_device
    from transformers.utils import logging as transformers_logging


class TorchModel:
    def __init__(
        self, name: str, revision: str | None, max_tokens: int, precision: str, threads: int | None, device: str | None
    ) -> None:
        if threads:
            torch.set_num_threads(threads)
        with loading_model("embedding.model", name), _without_progress_bars():
            model: Any = SentenceTransformer(name, device=device, revision=revision, trust_remote_code=False)
        if model.max_seq_length != math.inf:  # Static vectors have no limit, and take none.
            model.max_seq_length = min(max_tokens, model.max_seq_length or math.inf)
        self._model = model.eval()
        self._on_gpu = model.device.type != "cpu"
        self._in_half = self._on_gpu and precision == "float16"

    def encode(self, texts: list[str], prompt: str | None) -> np.ndarray:
        model = self._model
        prompt = prompt or model.prompts.get(model.default_prompt_name)
        order = np.argsort([-len(text) for text in texts], kind="stable")
        size = 512 if self._on_gpu else 32
        batches = [[texts[row] for row in order[at : at + size]] for at in range(0, len(texts), size)]
        with ThreadPoolExecutor(1) as tokeniser:
            tokenised = tokeniser.map(lambda batch: model.preprocess(batch, prompt=prompt), batches)
            vectors = np.concatenate([self._forward(features, self._in_half) for features in tokenised])
        return np.asarray(vectors[np.argsort(order), : model.truncate_dim])

    def _forward(self, features: dict[str, Any], in_half: bool) -> np.ndarray:
        """Some models overflow in half precision. Such a batch is done again."""
        device = self._model.device
        with torch.inference_mode(), torch.autocast(device.type, torch.float16, enabled=in_half):
            vectors = self._model(batch_to_device(dict(features), device))["sentence_embedding"].float().cpu().numpy()
        return self._forward(features, False) if in_half and not np.isfinite(vectors).all() else np.asarray(vectors)


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    """The model may load in the user's own process, so the setting is put back."""
    were_on = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if were_on:
            transformers_logging.enable_progress_bar()
