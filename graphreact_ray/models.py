"""Getting a model, and which version of it a name stands for, so that work never goes on with another."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError

_MODEL_FILES = (".json", ".safetensors", ".bin", ".model", ".jinja")
_PIECES = 64  # read from each file, since hashing all of a large model would take minutes
_PIECE_BYTES = 2**14
_REFUSALS = (401, 403, 404)


def model_file(model: str, name: str, revision: str | None = None) -> Path | None:
    """A file of a model in a folder or on the hub, if this machine can get it."""
    import huggingface_hub

    if Path(model).is_dir():
        return Path(model, name) if Path(model, name).exists() else None
    with suppress(Exception):  # Loading the model will say what is wrong.
        return Path(huggingface_hub.hf_hub_download(model, name, revision=revision))
    return None


def revision_of(model: str, wanted: str | None = None, file: str = "config.json") -> str | None:
    """The commit on the hub that a branch or tag stands for, or a digest of a folder as it is now."""
    if Path(model).is_dir():
        return _digest(Path(model))
    found = model_file(model, file, wanted)
    return found.parent.name if found else wanted


def is_encoder_decoder(model: str, revision: str | None) -> bool:
    file = model_file(model, "config.json", revision)
    return bool(file and re.search(rb'"is_encoder_decoder"\s*:\s*true', file.read_bytes()))


def check_unchanged(key: str, model: str, revision: str | None) -> None:
    """The hub keeps every commit, where a folder has only its present files."""
    if revision and Path(model).is_dir() and _digest(Path(model)) != revision:
        raise ConfigError(
            f"The files in {key}={model} have changed since the graph was embedded, so new vectors would not match "
            "the stored ones. Restore them, or prepare the graph in a new folder."
        )


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.suffix in _MODEL_FILES and not name.startswith("."):
            size = path.stat().st_size
            digest.update(f"{name} {size}".encode())
            with path.open("rb") as file:
                for start in range(0, size, max(_PIECE_BYTES, size // _PIECES)):
                    file.seek(start)
                    digest.update(file.read(_PIECE_BYTES))
    return digest.hexdigest()[:40]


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


@contextmanager
def loading_model(key: str, model: str | None) -> Iterator[None]:
    """Report a model that cannot be loaded as the setting's fault."""
    try:
        yield
    except (OSError, ValueError, KeyError) as error:
        reason = str(error).strip().splitlines()[0]
        raise ConfigError(
            f"Cannot load {key}={model}: {reason} Give a hub name that this machine can download, or a model's folder. "
            "A gated model needs HF_TOKEN."
        ) from error


def model_identity(name: str) -> str:
    """A hub name as it is, and a folder by its absolute path."""
    return str(Path(name).resolve()) if Path(name).is_dir() else name
