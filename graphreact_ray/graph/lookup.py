"""A table from keys to nodes, which many tasks build and any machine maps. Its parts are ranges of the keys.

A part is an ordered hash table (Amble and Knuth, 1974). Keys look random, so each lies at or just after the slot that
its size suggests.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.sorting import read_range, write_run
from graphreact_ray.storage import Folder

_KEYS_A_PART = 1_000_000
_SLOTS_A_KEY = 2
_LOW = 2**32 - 1
_EMPTY = 2**64 - 1


def write_keys(folder: Folder, name: str, keys: np.ndarray) -> None:
    """A run, for the keys of consecutive nodes."""
    order = np.argsort(keys["high"])
    write_run(folder, name, key=keys["high"][order], rest=keys["low"][order].astype(np.uint64) << 32 | order.view("u8"))


@dataclass(frozen=True)
class Lookup:
    folder: Folder
    size: int

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder, self.size)

    @property
    def parts(self) -> int:
        return max(1, math.ceil(self.size / _KEYS_A_PART))

    def build(self, part: int, source: Folder, runs: Sequence[str], starts: Sequence[int]) -> list[int]:
        """`starts` has each run's first node. Returns the nodes whose key an earlier node has."""
        tables = list(read_range(source, runs, self._first_key(part), self._first_key(part + 1) - 1))
        high = np.concatenate([table["key"] for table in tables], dtype=np.uint64)
        rest = np.concatenate([np.asarray(table["rest"]) + int(at) for table, at in zip(tables, starts, strict=True)])
        order = np.lexsort((rest, high))
        high, rest = high[order], rest[order]
        is_repeat = np.zeros(len(high), bool)
        is_repeat[1:] = (np.diff(high) == 0) & (np.diff(rest >> 32) == 0)
        ranks = np.arange((~is_repeat).sum())
        slots = np.maximum.accumulate(self._homes(high[~is_repeat])[1] - ranks) + ranks
        table = np.full((max(self._slots, slots.max(initial=0) + 1) + 1, 2), _EMPTY, np.uint64)
        table[slots] = np.column_stack([high, rest])[~is_repeat]
        self.folder.write_array(f"{part}.npy", table, cached=True)
        return list((rest[is_repeat] & _LOW).tolist())

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The first node that has each key, or `NO_NODE`."""
        high, low = np.array(keys["high"]), np.array(keys["low"])
        parts, slots = self._homes(high)
        order = np.argsort(parts.astype(np.uint16), kind="stable")
        nodes = np.full(len(keys), NO_NODE, np.int64)
        for part, pending in enumerate(np.split(order, np.bincount(parts).cumsum()[:-1])):
            step = 0
            while len(pending):
                found, rest = self._part(part).take(slots.take(pending) + step, 0).T
                wanted = high.take(pending)
                is_hit = (found == wanted) & (rest >> 32 == low.take(pending))
                nodes[pending] = np.where(is_hit, rest.astype(np.int32), NO_NODE)
                pending = pending.compress((found <= wanted) & (rest != _EMPTY) & ~is_hit)
                step += 1
        return nodes

    @property
    def _slots(self) -> int:
        return _SLOTS_A_KEY * self.size // self.parts

    def _homes(self, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each key's part, and its first slot there."""
        scaled = (high >> 32).view(np.int64) * self.parts
        return scaled >> 32, (scaled & _LOW) * self._slots >> 32

    def _first_key(self, part: int) -> int:
        return -(-part * 2**32 // self.parts) << 32

    def _part(self, part: int) -> np.ndarray:
        if part not in self._mapped:
            self._mapped[part] = self.folder.map_array(f"{part}.npy")
        return self._mapped[part]

    @cached_property
    def _mapped(self) -> dict[int, np.ndarray]:
        return {}
