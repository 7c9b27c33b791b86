"""Policies, students and teachers by the names that settings use. A user's program or file adds its own."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from graphreact_ray.errors import ConfigError, nearest

Entry = TypeVar("Entry", bound=Callable[..., Any])


class Registry(dict[str, Entry]):
    def __init__(self, built_in: dict[str, Entry], reserved: Sequence[str] = ()) -> None:
        super().__init__(built_in)
        self._reserved = {*built_in, *reserved}

    def add(self, entry: Entry) -> Entry:
        if entry.__name__ in self._reserved:
            raise ConfigError(f"{entry.__name__} is a built-in name. Choose another.")
        self[entry.__name__] = entry
        return entry

    def find(self, name: str, key: str, others: Iterable[str] = ()) -> Entry:
        """`key` is the setting that holds the name, and could also hold one of the `others`."""
        if name not in self:
            known = [*self, *others]
            raise ConfigError(
                f"Unknown {key}={name}. Did you mean {nearest(name, known)}? Choose from: {', '.join(known)}. "
                "For one of your own, add --import FILE.py."
            )
        return self[name]
