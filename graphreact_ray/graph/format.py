"""How a prepared graph is laid out. `docs/formats.md` describes each file."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import DTypeLike
from pydantic import BaseModel

from graphreact_ray.graph.ids import find_ids
from graphreact_ray.graph.text_layout import TextLayout
from graphreact_ray.storage import Folder, Location

FORMAT = 3
MANIFEST = "graph.json"
TEXT_STORE = "text"
SHARED = "shared"
WEIGHTS = "weights.npy"
TRAINED_FILE = f"{TEXT_STORE}/trained.npy"
_IDS_AT_ONCE = 2**20
UNLABELLED = -1  # in place of a true label
Embed = Callable[..., np.ndarray]  # It takes a list of texts, and returns a unit vector for each.


class Manifest(BaseModel):
    format: int = FORMAT
    fingerprint: str
    data: str
    nodes: int
    edges: int
    classes: list[str]
    descriptions: dict[str, str] = {}  # of the classes, if their table had any
    examples: dict[str, list[str]] = {}  # likewise
    multi_label: bool = False  # whether the source had the column `labels`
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
    embedder_precision: str = "float32"
    supplied: bool = False  # whether the vectors came with the source, even if `embedder` is said to have made them
    width: int
    text_layout: TextLayout = TextLayout()
    benchmark: str | None = None
    statistics: dict[str, Any] = {}
    # Format 1 has none of these. Its shards are even, and its files are in its data folder.
    shard_starts: list[int] = []
    index_starts: list[int] = []
    files: dict[str, str] = {}  # what each file is called in the shared folder

    @property
    def bounds(self) -> np.ndarray:
        """Shard `i` holds the nodes from `bounds[i]` up to `bounds[i + 1]`."""
        return np.array([*self.shard_starts, self.nodes]) if self.shard_starts else even_bounds(self.nodes, self.shards)

    @property
    def index_bounds(self) -> np.ndarray:
        starts = self.index_starts
        return np.array([*starts, self.nodes]) if starts else even_bounds(self.nodes, self.index_shards)

    @property
    def vector_kind(self) -> str:
        return describe_vectors(self.embedder, self.width)

    @property
    def embedding(self) -> dict[str, Any]:
        """The settings that turned a text into a vector."""
        settings = {"model": self.embedder, "max_tokens": self.embedder_tokens, "prefix": self.embedder_prefix}
        optional = {"revision": self.embedder_revision, "prompts": self.embedder_prompts}
        optional["precision"] = "" if self.embedder_precision == "float32" else self.embedder_precision
        return settings | {name: value for name, value in optional.items() if value}


def embedding_differences(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    """The settings in which two `Manifest.embedding` differ. A revision that was not noted may be any.

    Precision is no difference: it moves a vector far less than a word does.
    """
    unknown = {"precision"} if "revision" in one and "revision" in other else {"precision", "revision"}
    return sorted(name for name in (one | other).keys() - unknown if one.get(name) != other.get(name))


def even_bounds(nodes: int, shards: int) -> np.ndarray:
    return np.arange(shards + 1) * nodes // shards


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    vectors = np.asarray(vectors, dtype=np.float32)
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30))


def describe_vectors(embedder: str | None, width: int) -> str:
    return f"vectors from {embedder}" if embedder else f"supplied vectors of width {width}"


def shard_file(shard: int, name: str) -> str:
    return f"shard-{shard:04d}/{name}"


def vectors_file(shard: int) -> str:
    return f"{TEXT_STORE}/vectors-{shard:04d}.npy"


def index_file(shard: int) -> str:
    return f"{TEXT_STORE}/index-{shard:04d}.faiss"


@dataclass(frozen=True)
class VectorStore:
    """A vector for every node, cut like the graph's shards, and the index shards over those vectors."""

    folder: Folder
    manifest: Manifest
    is_shared: bool = False  # whether its files have the names that the manifest gives them

    def vectors_name(self, shard: int) -> str:
        return self._name(vectors_file(shard))

    def index_name(self, shard: int) -> str:
        return self._name(index_file(shard))

    @property
    def trained_name(self) -> str:
        """Of the empty index, of which each shard fills a copy."""
        return self._name(TRAINED_FILE)

    def _name(self, file: str) -> str:
        return self.manifest.files[file] if self.is_shared else file.removeprefix(f"{TEXT_STORE}/")

    def has_vectors(self) -> bool:
        """Whether every shard's vectors are stored."""
        return all(self.folder.exists(self.vectors_name(shard)) for shard in range(self.manifest.shards))

    def vectors(self, shard: int) -> np.ndarray:
        return self.folder.map_array(self.vectors_name(shard))

    def width(self) -> int:
        return self.folder.array_layout(self.vectors_name(0))[0][1]

    def blocks(self, shard: int, rows: int) -> Iterator[np.ndarray]:
        """A shard's vectors in order. Each block is mapped afresh, so that it leaves memory when it is dropped."""
        name = self.vectors_name(shard)
        folder = self.folder.fetched(name)
        for start in range(0, len(folder.map_array(name)), rows):
            yield folder.map_array(name)[start : start + rows]

    def write_vectors(self, shard: int, width: int, blocks: Iterable[np.ndarray], kind: DTypeLike = "<f4") -> None:
        """Store a shard's vectors without holding them all in memory."""
        rows = int(np.diff(self.manifest.bounds)[shard])
        self.folder.write_rows(self.vectors_name(shard), (rows, width), blocks, kind)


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
        return self.manifest.bounds

    @property
    def text_space(self) -> VectorStore:
        if self.manifest.files:
            return VectorStore(self.folder / SHARED, self.manifest, is_shared=True)
        return VectorStore(self.data / TEXT_STORE, self.manifest)

    @property
    def id_type(self) -> pa.DataType:
        return pa.type_for_alias(self.manifest.id_type)

    def column(self, name: str) -> pa.ChunkedArray:
        """`id`, `split` or `label`, for every node. With `multi_label`, `tag` has a list of class numbers."""
        folder, file = self.locate(f"{name}s.parquet")
        return folder.read_table(file)[name]

    def id_blocks(self) -> Iterator[pa.Array]:
        folder, file = self.locate("ids.parquet")
        with folder.reading(file) as source:
            for batch in pq.ParquetFile(source).iter_batches(_IDS_AT_ONCE):
                yield batch["id"]

    def true_labels(self) -> np.ndarray:
        """Class numbers, or `UNLABELLED`. They are stored apart from the shards, for scoring and training alone."""
        return np.asarray(self.column("label"))

    def find(self, ids: Iterable[str | int], are_typed: bool = False) -> np.ndarray:
        """Each id's node number, or `NO_NODE`. `find_ids` explains `are_typed`."""
        return find_ids(self.id_blocks, ids, are_typed)

    def ids(self, nodes: np.ndarray) -> pa.ChunkedArray:
        """Of ascending nodes. No shard is fetched."""
        found = []
        start = 0
        for block in self.id_blocks() if len(nodes) else ():
            found.append(block.take(nodes[(start <= nodes) & (nodes < start + len(block))] - start).cast(self.id_type))
            start += len(block)
        return pa.chunked_array(found, self.id_type)

    def locate(self, file: str) -> tuple[Folder, str]:
        """The folder that holds one of this version's files, and its name there."""
        return (self.folder / SHARED, self.manifest.files[file]) if self.manifest.files else (self.data, file)
