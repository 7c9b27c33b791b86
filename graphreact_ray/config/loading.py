"""Building a `Config` from layers of settings, and storing one without its credentials.

Settings are plain values until pydantic gives them their types. OmegaConf's YAML and interpolation would change a
user's text, so it only unpacks what Hydra hands over.
"""

import os
import re
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError
from pydantic import ValidationError

from graphreact_ray.config import keys
from graphreact_ray.config.schema import Config, Section
from graphreact_ray.errors import ConfigError, nearest
from graphreact_ray.storage import Folder, Stored, without_credentials

Layer = str | os.PathLike[str] | Mapping[str, Any] | DictConfig | Config

_PACKAGE = Path(__file__).parent.parent
# A wheel carries conf/ inside the package; a checkout has it beside the package.
PRESETS = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_SECRET_NAME = re.compile(r"(^|[-_])(api[-_]?key|token|secret|password|authorization)$", re.IGNORECASE)
_VARIABLE = re.compile(r"[A-Z][A-Z0-9]{0,15}(_[A-Z0-9]{1,16})*|[a-z]{1,16}(_[a-z]{1,16})*")


def load_config(*layers: Layer) -> Config:
    """Apply each layer over the defaults, in order.

    A layer is a preset's name, a YAML file, a `"key=value"` string, a `Config`, or a mapping or `DictConfig` with
    nested or dotted keys: `load_config("laptop", "select.limit=50", {"policy.name": "direct"})`.
    A null takes back what earlier layers gave.
    """
    values, origins = _merged(layers)
    tree: dict[str, Any] = {}
    for key, value in values.items():
        if value is None and key in keys.FIELDS and types.NoneType not in keys.alternatives(key):
            continue
        *parents, leaf = key.split(".", 2 if key.startswith("sweep.") else -1)  # A variant's name may have dots.
        branch = tree
        for parent in parents:  # They are copied, since they may be the caller's.
            branch[parent] = dict(branch[parent]) if isinstance(branch.get(parent), Mapping) else {}
            branch = branch[parent]
        branch[leaf] = value
    try:
        config = Config.model_validate(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"][:2]))
        reasons = [problem["msg"], *["all"] * (key == "policy.budget")]
        raise ConfigError(
            f"{origins.get(key, '')}{key} cannot be {problem['input']!r}: {' or '.join(reasons)}."
        ) from None
    check_key_variable(config)
    return config


def given_settings(*layers: Layer) -> dict[str, Any]:
    """Only what the layers name, by dotted key and unchecked."""
    return _merged(layers)[0]


def _merged(layers: Sequence[Layer]) -> tuple[dict[str, Any], dict[str, str]]:
    """The values in the order in which they apply, and where each came from."""
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer in layers:
        origin, own = read_layer(layer)
        origins |= dict.fromkeys(own, origin)
        below = tuple(f"{key}." for key in own)
        is_whole = isinstance(layer, Config)  # What it leaves unset has its default.
        values = {k: v for k, v in values.items() if not (is_whole or k in own or k.startswith(below))} | own
    return values, origins


def is_override(word: str) -> bool:
    return re.match(r"\w[\w.-]*=", word) is not None


def read_layer(layer: Layer) -> tuple[str, dict[str, Any]]:
    """The words with which a message names the layer, and its values by dotted key."""
    origin = ""
    values: Mapping[Any, Any]
    if isinstance(layer, Config):
        values = layer.model_dump(exclude_unset=True)
    elif isinstance(layer, Mapping):
        values = layer
    elif isinstance(layer, str) and is_override(layer):
        key, text = layer.split("=", 1)
        values = {key: _parse_value(key, text)}
    elif isinstance(layer, str | os.PathLike):
        path = _find_file(os.fspath(layer))
        origin = f"{path}: "
        values = _read_file(path)
    else:
        raise ConfigError(f'Settings cannot be a {type(layer).__name__}. Give it a key: {{"evidence.labels": ...}}.')
    return origin, dict(_flatten(values, origin))


def _find_file(layer: str) -> Path:
    path = Path(layer).expanduser()
    if path.is_file():
        return path
    presets = {preset.stem: preset for preset in sorted(PRESETS.glob("*.yaml"))}
    if layer not in presets:
        raise ConfigError(f"{layer} is neither a file nor a preset. The presets are: {', '.join(presets)}.")
    return presets[layer]


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = keys.load_yaml(path.read_bytes()) or {}
    except (OSError, yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        reason = getattr(error, "problem", None) or error
        raise ConfigError(f"{path}{line}: {reason}. Settings must be plain YAML in UTF-8.") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} must hold `key: value` lines, such as `select: {{limit: 100}}`.")
    return values


def _parse_value(key: str, text: str) -> Any:
    """A text setting is not read as YAML at all, so that `a: b` and `#1` need no quotes."""
    alternatives = keys.alternatives(key)
    is_null = text == "null" or (not text and types.NoneType in alternatives)
    if str in alternatives and not is_null:
        return text
    is_list = any(typing.get_origin(kind) is list for kind in alternatives)
    lacks_brackets = is_list and not text.startswith("[") and text != "null"
    try:
        return keys.load_yaml(f"[{text}]" if lacks_brackets else text, key)
    except yaml.YAMLError:
        raise ConfigError(f"Cannot read the value in {key}={text}. Write a number, true, false or [a, b].") from None


def _flatten(values: Mapping[Any, Any], origin: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name in values:
        key = f"{prefix}{name}"
        value = _hydra_value(values, name, key) if isinstance(values, DictConfig) else values[name]
        has_keys_below = keys.is_section(key) or (key in keys.FIELDS and keys.is_free_form(key))
        if isinstance(value, Mapping) and has_keys_below:
            yield from _flatten(value, origin, f"{key}.")
        elif key in keys.FIELDS or keys.is_free_form(key):
            yield key, _plain(value, key)
        elif not keys.is_section(key):
            raise ConfigError(f"{origin}Unknown setting {key}. Did you mean {nearest(key, keys.FIELDS)}?")
        elif value is not None:
            raise ConfigError(
                f"{origin}{key} is a section, and cannot be {value!r}. "
                f"Write {key}.NAME=VALUE, or in a file `NAME: VALUE` under it, with a plain space."
            )


def _hydra_value(values: DictConfig, name: str, key: str) -> Any:
    """A `${reference}` is followed, as Hydra's users expect. In prose, or if it leads nowhere, it is text."""
    typed: Any = OmegaConf.to_container(values, resolve=False)
    if keys.is_prose(key):
        return _unescaped(typed[name])
    if OmegaConf.is_missing(values, name):
        raise ConfigError(f"{key} is ???, which OmegaConf uses for a value that must be given. Give one.")
    try:
        value = values[name]
        is_leaf = OmegaConf.is_config(value) and not keys.is_section(key)
        return OmegaConf.to_container(value, resolve=True) if is_leaf else value
    except InterpolationResolutionError:
        return typed[name]


def _unescaped(prose: Any) -> Any:
    if isinstance(prose, list):
        return [_unescaped(item) for item in prose]
    return prose.replace("\\${", "${") if isinstance(prose, str) else prose


def _plain(value: Any, key: str) -> Any:
    """A path, a graph or a checkpoint becomes its address."""
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=not keys.is_prose(key))
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, Folder | Stored) and not hasattr(value, "iloc"):  # In pandas, a column is an attribute too.
        return Folder(value).address
    return value


def check_key_variable(config: Config) -> None:
    """The message must not repeat the value."""
    name = config.llm.api_key_env
    if name not in os.environ and not _VARIABLE.fullmatch(name):
        raise ConfigError(
            "llm.api_key_env names no environment variable, and may be the key itself. "
            "Put the key in a variable, and give that variable's name, such as OPENAI_API_KEY."
        )


def dump_config(config: Section) -> str:
    return yaml.safe_dump(without_secrets(config.model_dump()), sort_keys=False, allow_unicode=True)


def without_secrets(value: Any) -> Any:
    """Settings less the credentials in their addresses, and less fields such as `llm.engine_args.hf_token`."""
    if isinstance(value, dict):
        return {name: without_secrets(item) for name, item in value.items() if not _SECRET_NAME.search(str(name))}
    return without_credentials(value) if isinstance(value, str) and re.match(r"\w+://", value) else value
