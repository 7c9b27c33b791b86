"""Whether the model hub will hand over a model. It is asked before a GPU machine is paid for."""

from pathlib import Path

from graphreact_ray.errors import ConfigError

_REFUSALS = (401, 403, 404)


def check_access(model: str) -> str:
    """Returns the finding in words. Only a refusal is an error: the engines' machines may have the files already."""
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
