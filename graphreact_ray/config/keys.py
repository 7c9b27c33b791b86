"""The dotted name of every setting, which kind of value each holds, and YAML that respects it."""

import types
import typing
from typing import Any

import yaml

from graphreact_ray.config.roles import Trait, marks_of
from graphreact_ray.config.schema import Config

FIELDS: dict[str, Any] = {
    f"{section}.{name}": field.annotation
    for section, defaults in Config()
    for name, field in type(defaults).model_fields.items()
}
_TEXT_TAG = "tag:yaml.org,2002:str"
_GUESSED_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("bool", "int", "float", "timestamp")}
_DEEPEST_TEXT = 2  # a table: its columns, then their cells


def keys_with(trait: Trait) -> tuple[str, ...]:
    return tuple(
        f"{section}.{name}"
        for section, defaults in Config()
        for name, _ in defaults
        if trait in marks_of(type(defaults), name)
    )


def is_section(key: str) -> bool:
    return key in Config.model_fields


def is_free_form(key: str) -> bool:
    """Whether the key is, or lies in, a setting whose own keys are the user's, such as `llm.engine_args`."""
    return typing.get_origin(_annotation(key)) is dict


def is_text(key: str) -> bool:
    """Whether the setting holds nothing but text, alone or in lists and tables."""
    return _leaf_types(_annotation(key)) <= {str, types.NoneType}


def is_prose(key: str) -> bool:
    """Whether the setting holds sentences for a prompt, rather than a name or a path."""
    return key.startswith("domain.") or key == "llm.chat_template"


def alternatives(key: str) -> tuple[Any, ...]:
    """The types that the setting may have."""
    annotation = FIELDS.get(key)
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    return typing.get_args(annotation) if is_union else (annotation,)


def _annotation(key: str) -> Any:
    return FIELDS.get(".".join(key.split(".")[:2]))


def _leaf_types(annotation: Any) -> set[Any]:
    arguments = typing.get_args(annotation)
    return set().union(*map(_leaf_types, arguments)) if arguments else {annotation}


def load_yaml(content: str | bytes, key: str = "") -> Any:
    """The value of the setting `key`, or of a whole file. Text stays as typed, where YAML would read `007` as 7."""
    loader = yaml.SafeLoader(content)
    document = loader.get_single_node()
    if document is None:
        return None
    _find_text(document, key)
    return loader.construct_document(document)


def _find_text(node: yaml.Node, key: str) -> None:
    if key.startswith("sweep.variants."):  # A variant is itself a layer of settings.
        key = ""
    if is_text(key):
        _mark_as_text(node, _DEEPEST_TEXT)
    elif isinstance(node, yaml.MappingNode) and (is_section(key) or key in ("", "sweep.variants")):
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
