"""How a prepared graph is laid out. `docs/formats.md` describes each file."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from graphreact_ray.storage import Folder, Location

FORMAT = 1
MANIFEST = "graph.json"
TEXT_STORE = "text"
NO_NODE = -1
UNLABELLED = -1  # in place of a true label
Embed = Callable[[list[str]], np.ndarray]  # a unit vector for each text


class Manifest(BaseModel):
    format: int = FORMAT
    fingerprint: str
    data: str
    nodes: int
    edges: int
    classes: list[str]
    labelled: int
    splits: dict[str, int]
    id_type: Literal["string", "int64"]
    shards: int
    index_shards: int
    index_kind: Literal["exact", "ivf"]
    index_lists: int
    embedder: str | None
    embedder_tokens: int
    embedder_prefix: str = ""
    embedder_revision: str | None = None
    embedder_prompts: dict[str, str] = {}  # the model's own, for a `query` and a `document`
    supplied: bool = False  # whether the vectors came with the source, even if `embedder` is said to have made them
    width: int
    benchmark: str | None = None
    statistics: dict[str, Any] = {}

    @property
    def vector_kind(self) -> str:
        return describe_vectors(self.embedder, self.width)

    @property
    def embedding(self) -> dict[str, Any]:
        """The settings that turned a text into a vector."""
        settings = {"model": self.embedder, "max_tokens": self.embedder_tokens, "prefix": self.embedder_prefix}
        optional = {"revision": self.embedder_revision, "prompts": self.embedder_prompts}
        return settings | {name: value for name, value in optional.items() if value}


def embedding_differences(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    """The settings in which two `Manifest.embedding` differ. A revision that was not noted may be any."""
    unknown = set() if "revision" in one and "revision" in other else {"revision"}
    return sorted(name for name in (one | other).keys() - unknown if one.get(name) != other.get(name))


def even_bounds(nodes: int, shards: int) -> np.ndarray:
    """Shard `i` holds the nodes from `bounds[i]` up to `bounds[i + 1]`."""
    return np.arange(shards + 1) * nodes // shards


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    vectors = np.asarray(vectors, dtype=np.float32)
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30))


def describe_vectors(embedder: str | None, width: int) -> str:
    return f"vectors from {embedder}" if embedder else f"supplied vectors of width {width}"


@dataclass(frozen=True)
class VectorStore:
    """A vector for every node, cut like the graph's shards, and the index shards over those vectors."""

    folder: Folder
    manifest: Manifest

    @staticmethod
    def vectors_name(shard: int) -> str:
        return f"vectors-{shard:04d}.npy"

    @staticmethod
    def index_name(shard: int) -> str:
        return f"index-{shard:04d}.faiss"

    def has_vectors(self) -> bool:
        """Whether every shard's vectors are stored."""
        return all(self.folder.exists(self.vectors_name(shard)) for shard in range(self.manifest.shards))

    def vectors(self, shard: int) -> np.ndarray:
        return self.folder.map_array(self.vectors_name(shard))

    def blocks(self, shard: int, rows: int) -> Iterator[np.ndarray]:
        """A shard's vectors in order. Each block is mapped afresh, so that it leaves memory when it is dropped."""
        name = self.vectors_name(shard)
        folder = self.folder.fetched(name)
        for start in range(0, len(folder.map_array(name)), rows):
            yield folder.map_array(name)[start : start + rows]

    def write_vectors(self, shard: int, width: int, blocks: Iterable[np.ndarray]) -> None:
        """Store a shard's vectors without holding them all in memory."""
        rows = int(np.diff(even_bounds(self.manifest.nodes, self.manifest.shards))[shard])
        with self.folder.writing(self.vectors_name(shard), cached=True) as path, path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})
            for block in blocks:
                file.write(np.ascontiguousarray(block, "<f4").data)


@dataclass(frozen=True)
class Graph:
    """A prepared graph. Nodes are numbered from 0 in the order of the source."""

    folder: Folder
    manifest: Manifest

    @classmethod
    def open(cls, location: Location) -> "Graph":
        folder = Folder(location)
        return cls(folder, folder.read_manifest(MANIFEST, Manifest, "prepare"))

    def __repr__(self) -> str:
        counts = self.manifest
        return (
            f"<Graph {self.folder}: {counts.nodes:,} nodes, {counts.edges:,} edges, {len(counts.classes):,} classes, "
            f"{counts.labelled:,} true labels>"
        )

    @property
    def data(self) -> Folder:
        return self.folder / self.manifest.data

    @property
    def bounds(self) -> np.ndarray:
        return even_bounds(self.manifest.nodes, self.manifest.shards)

    @property
    def text_space(self) -> VectorStore:
        return VectorStore(self.data / TEXT_STORE, self.manifest)

    @property
    def id_type(self) -> pa.DataType:
        return pa.type_for_alias(self.manifest.id_type)

    def column(self, name: str) -> pa.ChunkedArray:
        """`id`, `split` or `label`, for every node."""
        return self.data.read_table(f"{name}s.parquet")[name]

    def true_labels(self) -> np.ndarray:
        """Class numbers, or `UNLABELLED`. They are stored apart from the shards, for scoring and training alone."""
        return np.asarray(self.column("label"))

    def find(self, ids: Iterable[str | int]) -> np.ndarray:
        """Each id's node number, or `NO_NODE`. Ids are compared as text."""
        wanted = pa.array(map(str, ids), pa.large_string())
        return np.asarray(pc.index_in(wanted, self.column("id").cast(wanted.type)).fill_null(NO_NODE), np.int64)

    def shard_folder(self, shard: int) -> Folder:
        return self.data / f"shard-{shard:04d}"
