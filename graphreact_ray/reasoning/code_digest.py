"""A digest of a user's policy, by which a resume notices that its code has changed."""

from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from graphreact_ray.storage import fingerprint


def code_digest(policy: Callable[..., Any]) -> str | None:
    """Of a user's policy, with what it uses of its module's functions and constants, but not their layout."""
    module = policy.__module__
    seen = set()

    def parts(value: Any) -> Any:
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, list(map(parts, value.co_consts))]
        if isinstance(value, FunctionType) and value.__module__ == module and value not in seen:
            seen.add(value)
            used = [value.__globals__.get(name) for name in _names_in(value.__code__)]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            return list(map(parts, [value.__code__, value.__defaults__, value.__kwdefaults__, *used, *enclosed]))
        if isinstance(value, tuple | list | dict):
            return list(map(parts, value.items() if isinstance(value, dict) else value))
        if isinstance(value, frozenset | set):
            return sorted(repr(parts(item)) for item in value)
        return repr(value) if isinstance(value, str | bytes | int | float) else None

    return None if module.startswith("graphreact_ray.") else fingerprint(parts(policy))


def _names_in(code: CodeType) -> list[str]:
    inner = (name for const in code.co_consts if isinstance(const, CodeType) for name in _names_in(const))
    return [*code.co_names, *inner]
