"""Getting a model from the hub."""

from pathlib import Path
from typing import Any

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError, loading_model

_REFUSALS = (401, 403, 404)


def pretrained(kind: Any, config: LLMConfig, **options: Any) -> Any:
    """The model, tokenizer or configuration that one of transformers' classes loads."""
    with loading_model("llm.model", config.model):
        return kind.from_pretrained(str(config.model), revision=config.revision, trust_remote_code=False, **options)


def check_access(model: str) -> str:
    """Whether the hub will hand it over, in words. This is asked before a GPU machine is paid for.

    Only a refusal is an error: the engines' machines may have the files already.
    """
    import huggingface_hub

    if Path(model).is_absolute():
        return f"{model} is a folder, which each engine's machine must have"
    try:
        huggingface_hub.hf_hub_download(model, "config.json")
    except Exception as error:
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        if status in _REFUSALS:
            raise ConfigError(
                f"The model hub refuses llm.model={model} ({status}). Check the name. "
                "For a gated or private model, set HF_TOKEN on every machine."
            ) from error
        return f"{model} could not be looked up: {str(error).strip().splitlines()[0]}"
    return f"{model} can be downloaded"
