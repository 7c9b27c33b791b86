"""Which embedder a graph gets, down to its revision and its prompts."""

import json
import textwrap
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pyarrow as pa

from graphreact_ray.config.schema import ENGLISH_EMBEDDER, MULTILINGUAL_EMBEDDER, EmbeddingConfig
from graphreact_ray.errors import ConfigError, logger
from graphreact_ray.graph.format import Manifest
from graphreact_ray.models import check_unchanged, model_file, revision_of
from graphreact_ray.reasoning.ports import full_text

_TEXTS = 400
_TEXT_CHARS = 200
_PASSAGE_CHARS = 600  # chardet often mistakes the language of a few words.
_FOREIGN_SHARE = 0.5
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}


def choose_embedder(nodes: pa.Table, config: EmbeddingConfig, earlier: list[Manifest]) -> dict[str, Any]:
    """The manifest's fields. A graph keeps the embedder of its `earlier` versions, unless another is named."""
    embedded = [manifest for manifest in earlier if manifest.embedder]
    model = config.model or (embedded[0].embedder if embedded else None) or _default_for(nodes, config)
    same = next((manifest for manifest in embedded if manifest.embedder == model), None)
    pinned = same.embedder_revision if same else None
    check_unchanged("embedding.model", model, pinned)
    # A name with no owner is one of sentence-transformers' own.
    name = model if "/" in model or Path(model).is_dir() else f"sentence-transformers/{model}"
    revision = revision_of(name, config.revision or pinned, "modules.json")
    if pinned and revision != pinned:
        raise ConfigError(f"The graph has vectors from revision {pinned} of {model}. For another, give a new --out.")
    prompts = {} if config.prefix else same.embedder_prompts if same else _own_prompts(name, revision)
    return {"embedder": model, "embedder_revision": revision, "embedder_prompts": prompts}


def _default_for(nodes: pa.Table, config: EmbeddingConfig) -> str:
    if config.made_supplied or is_english(nodes):
        return ENGLISH_EMBEDDER
    logger.info("Most of the text is not English, so the embedder is %s", MULTILINGUAL_EMBEDDER)
    return MULTILINGUAL_EMBEDDER


def is_english(nodes: pa.Table) -> bool:
    """Text that is too short to tell, or that is no prose, counts as English if it is written in ASCII."""
    some = np.random.default_rng(0).permutation(len(nodes))[:_TEXTS]
    rows = (nodes.select(["title", "text"]).slice(at, 1).to_pylist()[0] for at in some)
    words = [word for row in rows for word in full_text(row["title"], row["text"])[:_TEXT_CHARS].split()]
    passages = textwrap.wrap(
        " ".join(dict.fromkeys(word for word in words if word.isalpha() or not word.isascii())), _PASSAGE_CHARS
    )
    is_foreign = [
        chardet.detect(passage.encode())["language"] != "en" and (len(passages) > 2 or not passage.isascii())
        for passage in passages
    ]
    return sum(is_foreign) <= _FOREIGN_SHARE * len(passages)


def _own_prompts(model: str, revision: str | None) -> dict[str, str]:
    """What the model's makers put before a query and before a document."""
    file = model_file(model, "config_sentence_transformers.json", revision)
    prompts = (json.loads(file.read_bytes()).get("prompts") or {}) if file else {}
    return {kind: prompts[name] for kind, names in _PROMPT_NAMES.items() for name in names[::-1] if prompts.get(name)}
