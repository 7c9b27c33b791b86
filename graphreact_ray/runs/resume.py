"""Making sure that the work in a folder is the work being resumed."""

from collections.abc import Mapping
from typing import Any

from graphreact_ray.config.schema import Config
from graphreact_ray.errors import InputError
from graphreact_ray.runtime import lease
from graphreact_ray.storage import Folder, fingerprint


def identity_of(config: Config, decisive: tuple[str, ...], user_templates: Mapping[str, str]) -> dict[str, Any]:
    """The settings whose keys start with one of `decisive`, and a digest of each of the user's templates."""
    flat = {
        f"{section}.{name}": value for section, values in config.model_dump().items() for name, value in values.items()
    }
    templates = {name: fingerprint(text) for name, text in user_templates.items()}
    return {key: value for key, value in flat.items() if key.startswith(decisive)} | {"templates": templates}


def check_same(folder: Folder, before: dict[str, Any], now: dict[str, Any]) -> None:
    """Only stored keys are compared, so a setting from a later release does not block a resume."""
    changes = [f"{key} was {was!r} and is {now.get(key)!r}" for key, was in before.items() if now.get(key) != was]
    if changes:
        raise InputError(f"Cannot resume {folder}: {'; '.join(changes)}. Restore that, or give --out a new folder.")


def check_is_own_or_empty(folder: Folder, marker: str, kind: str) -> None:
    if folder.exists(marker):
        return
    others = [name for name in folder.names() if name != lease.FILE]
    if others:
        raise InputError(f"{folder} holds {others[0]} and is not a {kind}. Give --out a new or empty folder.")
