"""Building a `Config`: OmegaConf merges the layers, and pydantic checks the result."""

from collections.abc import Mapping
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from pydantic import ValidationError

from graphreact_ray.config import keys
from graphreact_ray.config.layers import Layer, read_layer
from graphreact_ray.config.schema import Config, Section
from graphreact_ray.config.secrets import check_key_variable, without_secrets
from graphreact_ray.errors import ConfigError


class _Verbatim:
    """A value that OmegaConf carries without reading it. It would take `${…}` and `???` in a text for its syntax."""

    def __init__(self, value: Any) -> None:
        self.value = value


def load_config(*layers: Layer) -> Config:
    """Apply each layer over the defaults, in order.

    A layer is a preset's name, a YAML file, a `"key=value"` string, a `Config`, or a mapping or `DictConfig` with
    nested or dotted keys: `load_config("laptop", "select.limit=50", {"policy.name": "direct"})`.
    """
    trees = [_tree({})]
    origins: dict[str, str] = {}
    for layer in layers:
        origin, values = read_layer(layer)
        # A value replaces the one before it whole, where OmegaConf would blend two mappings.
        trees.append(_tree({key: None for key, value in values.items() if isinstance(value, Mapping)}))
        trees.append(_tree(values))
        origins |= dict.fromkeys(values, origin)
    merged = OmegaConf.to_container(OmegaConf.unsafe_merge(*trees))
    try:
        config = Config.model_validate(_unwrapped(merged))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"][:2]))
        raise ConfigError(f"{origins.get(key, '')}{key} cannot be {problem['input']!r}: {problem['msg']}.") from None
    check_key_variable(config)
    return config


def dump_config(config: Section) -> str:
    return yaml.safe_dump(without_secrets(config.model_dump()), sort_keys=False, allow_unicode=True)


def _tree(values: Mapping[str, Any]) -> DictConfig:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *parents, leaf = key.split(".", 2 if key.startswith("sweep.") else -1)  # A variant's name may have dots.
        branch = tree
        for parent in parents:
            if not isinstance(branch.get(parent), dict):
                branch[parent] = {}
            branch = branch[parent]
        branch[leaf] = _wrapped(value) if keys.is_free_form(key) else _Verbatim(value)
    return DictConfig(tree, flags={"allow_objects": True})


def _wrapped(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _wrapped(item) for name, item in value.items()}
    return _Verbatim(value)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _unwrapped(item) for name, item in value.items()}
    return value.value
