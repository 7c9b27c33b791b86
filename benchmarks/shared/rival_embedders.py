"""Other libraries that run the default embedder on a CPU. Their telemetry is switched off."""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np

from graphreact_ray.config.schema import ENGLISH_EMBEDDER

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules.setdefault("openvino_telemetry", None)
ONNX_FILES = "Xenova/all-MiniLM-L6-v2"
Embed = Callable[[list[str]], np.ndarray]


def rival_loaders(tokens: int, calibration: list[str]) -> dict[str, Callable[[], Embed]]:
    """Return a function that loads each rival. It fails if the rival is not installed."""
    return {
        "sentence-transformers, torch": partial(_sentence_transformers, tokens),
        "the same in bfloat16": partial(_sentence_transformers, tokens, model_kwargs={"dtype": "bfloat16"}),
        "sentence-transformers, ONNX": partial(_sentence_transformers, tokens, backend="onnx"),
        "sentence-transformers, OpenVINO": partial(_sentence_transformers, tokens, backend="openvino"),
        "the same in calibrated int8": partial(_calibrated, tokens, calibration),
        "fastembed": partial(_fastembed, tokens, "model"),
        "the same with the stock int8 file": partial(_fastembed, tokens, "model_quantized"),
    }


def _model(tokens: int, name: str = ENGLISH_EMBEDDER, **options: object) -> object:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu", **options)
    model.max_seq_length = tokens
    return model


def _sentence_transformers(tokens: int, **options: object) -> Embed:
    return _model(tokens, **options).encode


def _calibrated(tokens: int, texts: list[str]) -> Embed:
    """Do what `export_static_quantized_openvino_model` does, with these texts in place of a data set from the hub."""
    import nncf

    model = _model(tokens, backend="openvino")
    inner = model[0].auto_model
    batches = [
        dict(model.tokenizer([text], truncation=True, max_length=tokens, return_tensors="np")) for text in texts[:100]
    ]
    inner.model = nncf.quantize(inner.model, nncf.Dataset(batches), model_type=nncf.ModelType.TRANSFORMER)
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder, create_model_card=False)
        return _model(tokens, folder, backend="openvino").encode


def _fastembed(tokens: int, file: str) -> Embed:
    """fastembed gets the texts sorted by length and in small batches, because it is fastest that way."""
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import hf_hub_download

    for name in (
        "config.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        f"onnx/{file}.onnx",
        "tokenizer.json",
    ):
        folder = os.path.dirname(hf_hub_download(ONNX_FILES, name))
    TextEmbedding.add_custom_model(file, PoolingType.MEAN, True, ModelSource(hf=ONNX_FILES), 384, f"onnx/{file}.onnx")
    model = TextEmbedding(file, specific_model_path=folder)
    model.model.tokenizer.enable_truncation(tokens)
    model.model.tokenizer.enable_padding()

    def embed(texts: list[str]) -> np.ndarray:
        order = np.argsort(list(map(len, texts)))
        return np.array(list(model.embed([texts[at] for at in order], batch_size=16)))[np.argsort(order)]

    return embed
