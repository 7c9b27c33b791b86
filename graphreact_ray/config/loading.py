"""Building a `Config` from defaults, then files and presets, then `key=value` overrides."""

import difflib
import re
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from graphreact_ray.config.schema import Config, Section
from graphreact_ray.errors import ConfigError

Layer = str | Path | Mapping[str, Any] | Config

_PACKAGE = Path(__file__).parent.parent
# A wheel carries conf/ inside the package; a checkout has it beside the package.
PRESETS = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

FIELDS: dict[str, Any] = {
    f"{section}.{name}": field.annotation
    for section, defaults in Config()
    for name, field in type(defaults).model_fields.items()
}


def load_config(*layers: Layer) -> Config:
    """Apply each layer over the defaults, in order.

    A layer is a preset's name, a YAML file, a `"key=value"` string, a `Config`, or a mapping with
    nested or dotted keys: `load_config("laptop", "select.limit=50", {"policy.name": "direct"})`.
    """
    tree: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer in layers:
        origin, values = _read(layer)
        for key, value in _flatten(values, origin):
            *parents, leaf = key.split(".", 2 if key.startswith("sweep.") else -1)  # A variant's name may have dots.
            branch = tree
            for parent in parents:
                branch = branch.setdefault(parent, {})
            branch[leaf] = value
            origins[key] = origin
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"][:2]))
        raise ConfigError(f"{origins.get(key, '')}{key} cannot be {problem['input']!r}: {problem['msg']}.") from None


def is_override(word: str) -> bool:
    return re.match(r"\w[\w.-]*=", word) is not None


def dump_config(config: Section) -> str:
    return yaml.safe_dump(config.model_dump(), sort_keys=False, allow_unicode=True)


def nearest(word: str, known: Iterable[str]) -> str:
    """The known word that a mistyped one most likely means."""
    options = list(known)
    same_ending = [option for option in options if option.split(".")[-1] == word.split(".")[-1]]
    return difflib.get_close_matches(word, same_ending or options, n=1, cutoff=0)[0]


def _read(layer: Layer) -> tuple[str, Mapping[str, Any]]:
    if isinstance(layer, Config):
        return "", layer.model_dump()
    if isinstance(layer, Mapping):
        return "", layer
    if isinstance(layer, str) and is_override(layer):
        key, text = layer.split("=", 1)
        return "", {key.strip(): _parse_value(key.strip(), text)}
    presets = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}
    path = Path(layer).expanduser()
    if not path.is_file():
        if str(layer) not in presets:
            raise ConfigError(f"{layer} is neither a file nor a preset. The presets are: {', '.join(presets)}.")
        path = presets[str(layer)]
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        reason = getattr(error, "problem", None) or error
        raise ConfigError(f"{path}{line}: {reason}. Settings must be plain YAML in UTF-8.") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} must hold `key: value` lines, such as `select: {{limit: 100}}`.")
    return f"{path}: ", values


def _parse_value(key: str, text: str) -> Any:
    """Text settings stay as typed, so that `no`, `007` and `a: b` are not read as YAML."""
    kind = FIELDS.get(key)
    options = typing.get_args(kind) if typing.get_origin(kind) in (types.UnionType, typing.Union) else (kind,)
    if str in options and not (text in ("null", "") and type(None) in options):
        return text
    is_list = any(typing.get_origin(option) is list for option in options)
    try:
        return yaml.safe_load(f"[{text}]" if is_list and not text.startswith("[") and text != "null" else text)
    except yaml.YAMLError:
        raise ConfigError(f"Cannot read the value in {key}={text}. Write a number, true, false or [a, b].") from None


def _flatten(values: Mapping[str, Any], origin: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        key = f"{prefix}{name}"
        free_form = typing.get_origin(FIELDS.get(".".join(key.split(".")[:2]))) is dict
        if isinstance(value, Mapping) and (key in Config.model_fields or (free_form and key in FIELDS)):
            yield from _flatten(value, origin, f"{key}.")
        elif key in FIELDS or free_form:
            yield key, value
        elif key not in Config.model_fields or value is not None:
            raise ConfigError(f"{origin}Unknown setting {key}. Did you mean {nearest(key, FIELDS)}?")
