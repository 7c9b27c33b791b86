"""One shard of a graph: its edges in CSR form and its text, both memory-mapped."""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.format import NO_NODE, Graph, VectorStore
from graphreact_ray.storage import Folder

DIGEST = pa.binary(12)


def text_digests(nodes: pa.Table) -> np.ndarray:
    """For a table with `title` and `text`. They tell what has changed between two graphs."""
    digests = [
        hashlib.blake2b(f"{row['title']}\0{row['text']}".encode(), digest_size=DIGEST.byte_width).digest()
        for batch in nodes.select(["title", "text"]).to_batches(16_384)
        for row in batch.to_pylist()
    ]
    return np.array(digests, object)


def write_shard(graph: Graph, shard: int, nodes: pa.Table, indptr: np.ndarray, indices: np.ndarray) -> None:
    """Store a shard's part of the whole graph's node table and CSR arrays."""
    start, end = graph.bounds[shard : shard + 2]
    folder = graph.shard_folder(shard)
    folder.write_array("indptr.npy", indptr[start : end + 1] - indptr[start], cached=True)
    folder.write_array("indices.npy", indices[indptr[start] : indptr[end]], cached=True)
    schema = pa.schema({"id": graph.id_type, "title": pa.large_string(), "text": pa.large_string()})
    table = nodes.select(schema.names).slice(start, end - start).cast(schema)
    with folder.writing("nodes.arrow", cached=True) as path, pa.ipc.new_file(str(path), schema) as writer:
        writer.write_table(table.combine_chunks())  # One batch, so that reading a row never copies a column.


def shard_bytes(graph: Graph, shard: int) -> int:
    """What a shard holds in memory once all its edges and text have been read."""
    return sum(map(graph.shard_folder(shard).size, ("indptr.npy", "indices.npy", "nodes.arrow")))


class GraphShard:
    """Methods take and return numbers in the whole graph. Files open on first use, also after a restart."""

    def __init__(self, graph: Graph, shard: int) -> None:
        self._shard = shard
        self._start = int(graph.bounds[shard])
        self._folder = graph.shard_folder(shard)
        self._copies: dict[str, Folder] = {}
        self._mapped: dict[str, Any] = {}

    @property
    def csr(self) -> tuple[np.ndarray, np.ndarray]:
        return self._map(self._folder, "indptr.npy"), self._map(self._folder, "indices.npy")

    @property
    def _table(self) -> pa.Table:
        return self._map(self._folder, "nodes.arrow")

    def unmap(self) -> None:
        """Let go of the pages that have been read."""
        self._mapped = {}

    def load(self) -> int:
        """Open the files now, and return the number of nodes."""
        return min(len(self.csr[0]), int(self._table.num_rows))

    def neighbours(self, nodes: np.ndarray, limit: int) -> np.ndarray:
        """A row for each node: its `limit` lowest-numbered neighbours, padded with `NO_NODE`."""
        first, degree = self._ranges(nodes)
        offsets = np.arange(limit)
        return self._gather(first[:, None] + offsets, offsets < degree[:, None])

    def sample(self, nodes: np.ndarray, limit: int, seed: int) -> np.ndarray:
        """Like `neighbours`, but evenly spaced through each list, from a start set by the node and the seed alone."""
        first, degree = self._ranges(nodes)
        offsets = np.arange(limit)
        degree = degree[:, None]
        start = (nodes[:, None] + 1) * 2654435761 % 2**31 * (2 * seed + 1) % 2147483629
        spaced = (start + offsets * degree // limit) % np.maximum(degree, 1)
        return self._gather(first[:, None] + np.where(degree > limit, spaced, offsets), offsets < degree)

    def linked(self, nodes: np.ndarray, others: np.ndarray) -> np.ndarray:
        """A row for each node: whether it has an edge to each of the others."""
        rows = [np.isin(others, self.csr[1][at : at + degree]) for at, degree in zip(*self._ranges(nodes), strict=True)]
        return np.array(rows, dtype=bool).reshape(len(nodes), len(others))

    def alike(self, nodes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A row for each node: how many of its neighbours have its entry in `labels`, and how many it has."""
        first, degree = self._ranges(nodes)
        owners = np.repeat(np.arange(len(nodes)), degree)
        positions = np.arange(len(owners)) + (first - np.cumsum(degree) + degree)[owners]
        is_same = labels[self.csr[1][positions]] == labels[nodes][owners]
        return np.column_stack([np.bincount(owners[is_same], minlength=len(nodes)), degree])

    def records(self, nodes: np.ndarray, chars: int) -> np.ndarray:
        """A row for each node: the user's id, the title and the text, each text cut to `chars`."""
        table = self._table.take(nodes - self._start)
        texts = [pc.utf8_slice_codeunits(table[name], 0, chars) for name in ("title", "text")]
        return np.array([column.to_pylist() for column in (table["id"], *texts)], dtype=object).T

    def vectors(self, nodes: np.ndarray, store: VectorStore) -> np.ndarray:
        return np.asarray(self._map(store.folder, store.vectors_name(self._shard))[nodes - self._start])

    def ids(self, nodes: np.ndarray) -> np.ndarray:
        return np.asarray(self._table["id"].take(nodes - self._start))

    def digests(self, nodes: np.ndarray) -> np.ndarray:
        return text_digests(self._table.take(nodes - self._start))

    def _map(self, folder: Folder, name: str) -> Any:
        key = f"{folder}/{name}"
        mapped = self._mapped
        if key not in self._copies:
            self._copies[key] = folder.fetched(name)
        if key not in mapped:
            copy = self._copies[key]
            mapped[key] = copy.map_array(name) if name.endswith(".npy") else copy.map_table(name)
        return mapped[key]

    def _ranges(self, nodes: np.ndarray) -> tuple[Any, Any]:
        indptr = self.csr[0]
        rows = nodes - self._start
        return indptr[rows], indptr[rows + 1] - indptr[rows]

    def _gather(self, positions: np.ndarray, present: np.ndarray) -> np.ndarray:
        found = np.full(positions.shape, NO_NODE, dtype=np.int32)
        found[present] = self.csr[1][positions[present]]
        return found
