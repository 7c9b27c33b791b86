"""The files of a sentence-transformers model that is a plain BERT with pooling, as the default ones are."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open

from graphreact_ray.models import model_file

_MODULES = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls"}
# Any other value of these asks for something that only sentence-transformers does.
_PLAIN = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "do_lower_case": False,
    "include_prompt": True,
    "default_prompt_name": None,
    "truncate_dim": None,
}


@dataclass(frozen=True)
class BertFiles:
    weights: Path
    tokenizer: Path
    config: dict[str, Any]
    pooling: str  # `mean` or `cls`
    max_tokens: int

    @classmethod
    def find(cls, model: str, revision: str | None) -> "BertFiles | None":
        def read(name: str) -> Any:
            file = model_file(model, name, revision)
            return json.loads(file.read_bytes()) if file else {}

        modules = [(module["path"], module["type"].rpartition(".")[2]) for module in read("modules.json")]
        if modules not in (_MODULES[:2], _MODULES) or (config := read("config.json")).get("model_type") != "bert":
            return None
        pooling = read("1_Pooling/config.json")
        settings = config | read("sentence_bert_config.json") | read("config_sentence_transformers.json") | pooling
        modes = [name.removeprefix("pooling_mode_") for name, on in pooling.items() if on is True and "mode" in name]
        mode = _POOLINGS.get(str(pooling.get("pooling_mode") or "+".join(modes)))
        if not mode or any(settings.get(name, value) != value for name, value in _PLAIN.items()):
            return None
        weights, tokenizer = (model_file(model, name, revision) for name in ("model.safetensors", "tokenizer.json"))
        if not (weights and tokenizer and _has_plain_weights(weights)):
            return None
        limit = settings.get("max_seq_length") or read("tokenizer_config.json").get("model_max_length")
        return cls(weights, tokenizer, config, mode, min(filter(None, [limit, config["max_position_embeddings"]])))


def _has_plain_weights(path: Path) -> bool:
    with safe_open(path, "numpy") as file:
        name = "embeddings.LayerNorm.weight"
        return name in file.keys() and file.get_slice(name).get_dtype() in ("F32", "F16")  # noqa: SIM118
