"""Which version of a model a name stands for, so that work that began with one never goes on with another."""

import hashlib
from contextlib import suppress
from pathlib import Path

from graphreact_ray.errors import ConfigError

_MODEL_FILES = (".json", ".safetensors", ".bin", ".model", ".jinja")
_PIECES = 64  # read from each file, since hashing all of a large model would take minutes
_PIECE_BYTES = 2**14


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
