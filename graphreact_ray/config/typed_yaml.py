"""YAML in which text settings stay as typed. Plain YAML, and OmegaConf's, read `007` as 7 and `no` as false."""

from typing import Any

import yaml

from graphreact_ray.config import keys

_TEXT_TAG = "tag:yaml.org,2002:str"
_GUESSED_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("bool", "int", "float", "timestamp")}
_DEEPEST_TEXT = 2  # a table: its columns, then their cells


def load_yaml(content: str | bytes, key: str = "") -> Any:
    """The value of the setting `key`, or of a whole file if there is no key."""
    loader = yaml.SafeLoader(content)
    document = loader.get_single_node()
    if document is None:
        return None
    _find_text(document, key)
    return loader.construct_document(document)


def _find_text(node: yaml.Node, key: str) -> None:
    if key.startswith("sweep.variants."):  # A variant is itself a layer of settings.
        key = ""
    if keys.is_text(key):
        _mark_as_text(node, _DEEPEST_TEXT)
    elif isinstance(node, yaml.MappingNode) and (keys.is_section(key) or key in ("", "sweep.variants")):
        for name, child in node.value:
            _find_text(child, f"{key}.{name.value}".removeprefix("."))


def _mark_as_text(node: yaml.Node, depth: int) -> None:
    if node.tag in _GUESSED_TAGS:
        node.tag = _TEXT_TAG
    elif depth and isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _mark_as_text(item, depth - 1)
    elif depth and isinstance(node, yaml.MappingNode):
        for name, child in node.value:
            _mark_as_text(name, 0)
            _mark_as_text(child, depth - 1)
