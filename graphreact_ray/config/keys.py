"""The dotted name of every setting, and which kind of value each holds."""

import types
import typing
from typing import Any

from graphreact_ray.config.schema import Config

FIELDS: dict[str, Any] = {
    f"{section}.{name}": field.annotation
    for section, defaults in Config()
    for name, field in type(defaults).model_fields.items()
}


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
