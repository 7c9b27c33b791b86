"""Printing. Users' text never reaches a terminal as control codes."""

import re
from collections.abc import Mapping
from typing import Any

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: object) -> str:
    """The text with control characters other than the line feed spelled out."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def show(text: object = "") -> None:
    print(plain(text), flush=True)


def show_fields(fields: Mapping[str, Any]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        show(f"{name.replace('_', ' '):<{width}}  {_spell(value)}")


def _spell(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{key}: {_spell(item)}" for key, item in value.items()) or "none"
    if isinstance(value, list):
        return "; ".join(map(_spell, value)) or "none"
    if isinstance(value, float):
        return f"{value:,.3f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "none" if value is None else str(value)
