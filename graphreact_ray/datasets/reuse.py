"""Taking the vectors of unchanged texts from an earlier version of the graph."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.datasets.embedding import read_parts
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.scanning import scattered_vectors
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.graph.texts import digests_of_nodes, digests_of_table
from graphreact_ray.graph.vectors import unit_rows
from graphreact_ray.graph.versions import versions_in
from graphreact_ray.storage import Folder

_BLOCK = 65_536


@dataclass(frozen=True, eq=False)
class Reuse:
    earlier: Graph
    places: np.ndarray  # for each node, the earlier graph's node with the same text, or `NO_NODE`

    @classmethod
    def find(cls, graph: Graph, nodes: pa.Table) -> "Reuse | None":
        """Texts are matched by content, so nodes may be reordered or renamed."""
        for earlier in versions_in(graph.folder):
            if earlier.manifest.embedding == graph.manifest.embedding and not earlier.manifest.supplied:
                known = digests_of_nodes(earlier, np.arange(earlier.manifest.nodes))
                return cls(earlier, np.asarray(pc.index_in(digests_of_table(nodes), known).fill_null(NO_NODE)))
        return None

    @property
    def is_new(self) -> np.ndarray:
        return np.asarray(self.places == NO_NODE)

    def blocks(self, parts: Folder, start: int, end: int) -> Iterator[np.ndarray]:
        """The vectors of the nodes from `start` up to `end`. `parts` holds those of the new texts, in order."""
        new_nodes = np.flatnonzero(self.is_new)
        for at in range(start, end, _BLOCK):
            places = self.places[at : min(at + _BLOCK, end)]
            is_new = places == NO_NODE
            vectors = np.empty((len(places), self.earlier.manifest.width), np.float32)
            vectors[~is_new] = scattered_vectors(self.earlier, places[~is_new], self.earlier.text_space)
            if is_new.any():
                first, last = np.searchsorted(new_nodes, [at, at + len(places)]).tolist()
                vectors[is_new] = self._checked(np.concatenate(list(read_parts(parts, first, last))))
            yield vectors

    def _checked(self, vectors: np.ndarray) -> np.ndarray:
        manifest = self.earlier.manifest
        if vectors.shape[1] != manifest.width:
            raise InputError(
                f"{manifest.embedder} is no longer the model that embedded {self.earlier.folder}: its vectors were "
                f"{manifest.width} wide, and are {vectors.shape[1]}. Give --out a new folder."
            )
        return unit_rows(vectors)
