"""Taking the vectors of unchanged texts from an earlier version of the graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.datasets.embedding import read_parts
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph, embedding_differences, unit_rows
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.graph.shard import DIGEST, NO_NODE, text_digests
from graphreact_ray.graph.versions import versions_in
from graphreact_ray.storage import Folder

_BLOCK = 65_536
_PROBES = 4
_SAME_COSINE = 0.999


@dataclass(frozen=True, eq=False)
class Reuse:
    earlier: Graph
    places: np.ndarray  # for each node, the earlier graph's node with the same text, or `NO_NODE`

    @classmethod
    def find(cls, graph: Graph, nodes: pa.Table) -> "Reuse | None":
        """Texts are matched by content, so nodes may be reordered or renamed."""
        for earlier in versions_in(graph.folder):
            differences = embedding_differences(earlier.manifest.embedding, graph.manifest.embedding)
            if not (differences or earlier.manifest.supplied):
                known = pa.array(GraphReader(earlier).digests(np.arange(earlier.manifest.nodes)), DIGEST)
                places = np.asarray(pc.index_in(pa.array(text_digests(nodes), DIGEST), known).fill_null(NO_NODE))
                return cls(earlier, places) if (places != NO_NODE).any() else None
        return None

    @cached_property
    def is_new(self) -> np.ndarray:
        """Which texts to embed. If the earlier revision is unknown, a few old texts show that it still holds."""
        is_new = np.asarray(self.places == NO_NODE)
        if not self.earlier.manifest.embedder_revision:
            is_new[np.flatnonzero(~is_new)[:_PROBES]] = True
        return is_new

    def blocks(self, parts: Folder, start: int, end: int) -> Iterator[np.ndarray]:
        """The vectors of the nodes from `start` up to `end`. `parts` holds those of the new texts, in order."""
        new_nodes = np.flatnonzero(self.is_new)
        for at in range(start, end, _BLOCK):
            block = slice(at, min(at + _BLOCK, end))
            places = self.places[block]
            is_old = places != NO_NODE
            is_new = self.is_new[block]
            vectors = np.empty((len(places), self.earlier.manifest.width), np.float32)
            vectors[is_old] = GraphReader(self.earlier).vectors(places[is_old])
            if is_new.any():
                first, last = np.searchsorted(new_nodes, [at, at + len(places)]).tolist()
                fresh = unit_rows(np.concatenate(list(read_parts(parts, first, last))))
                self._check_same(vectors[is_new & is_old], fresh[is_old[is_new]])
                vectors[~is_old] = fresh[~is_old[is_new]]
            yield vectors

    def _check_same(self, before: np.ndarray, now: np.ndarray) -> None:
        if before.shape != now.shape or ((before * now).sum(1) < _SAME_COSINE * (before * before).sum(1)).any():
            raise InputError(
                f"{self.earlier.manifest.embedder} is no longer the model that embedded {self.earlier.folder}. "
                "Set embedding.revision to the one that did, or give --out a new folder."
            )
