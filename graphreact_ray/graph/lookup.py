"""A table from keys to nodes, which many tasks build and any machine maps. Its parts are ranges of the sorted keys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphreact_ray.graph.format import NO_NODE
from graphreact_ray.graph.sorting import read_range, write_run
from graphreact_ray.storage import Folder

_KEYS_A_PART = 1_000_000
_NODE_BITS = 2**32 - 1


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
        entries = np.stack([high, rest])[:, np.lexsort((rest, high))]
        is_repeat = np.zeros(len(high), bool)
        is_repeat[1:] = (np.diff(entries[0]) == 0) & (np.diff(entries[1] >> 32) == 0)
        self.folder.write_array(f"{part}.npy", np.ascontiguousarray(entries[:, ~is_repeat]), cached=True)
        return list((entries[1, is_repeat] & _NODE_BITS).tolist())

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The first node that has each key, or `NO_NODE`."""
        order = np.argsort(keys["high"])  # The table is then read from one end to the other.
        high, low = keys["high"][order], keys["low"][order]
        cuts = [*high.searchsorted(np.array([self._first_key(part) for part in range(self.parts)], np.uint64)), None]
        nodes = np.full(len(keys), NO_NODE, np.int64)
        for part in range(self.parts):
            some = slice(cuts[part], cuts[part + 1])
            if len(order[some]):
                nodes[order[some]] = _search(self._part(part), high[some], low[some])
        return nodes

    def _first_key(self, part: int) -> int:
        return part * 2**64 // self.parts

    def _part(self, part: int) -> np.ndarray:
        if part not in self._mapped:
            self._mapped[part] = self.folder.map_array(f"{part}.npy")
        return self._mapped[part]

    @cached_property
    def _mapped(self) -> dict[int, np.ndarray]:
        return {}


def _search(entries: np.ndarray, high: np.ndarray, low: np.ndarray, skipped: int = 0) -> np.ndarray:
    if not entries.size:
        return np.full(len(high), NO_NODE)
    places = entries[0].searchsorted(high) + skipped
    rest = entries[1].take(places, mode="clip")
    is_near = (entries[0].take(places, mode="clip") == high) & (places < entries.shape[1])
    nodes = np.where(is_near, (rest & _NODE_BITS).view(np.int64), NO_NODE)
    differs = is_near & (rest >> 32 != low)
    if differs.any():
        nodes[differs] = _search(entries, high[differs], low[differs], skipped + 1)
    return nodes
