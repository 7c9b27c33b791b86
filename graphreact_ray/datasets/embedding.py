"""The embedding stage of `prepare`. A shard embeds each of its texts once, and none that the version before holds."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphreact_ray.datasets.embedding_actors import embed_parts
from graphreact_ray.datasets.work import Work
from graphreact_ray.embedders.embedder import MAX_CHARS_A_TOKEN
from graphreact_ray.errors import InputError, logger
from graphreact_ray.graph.format import Graph, embedding_differences
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.keys import KEY
from graphreact_ray.graph.lookup import Lookup, write_keys
from graphreact_ray.graph.reader import GraphReader, GraphShard
from graphreact_ray.graph.versions import shared_name
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.runtime.console import Progress
from graphreact_ray.storage import Folder, fingerprint

PART_ROWS = 8192  # Fewer would leave many batches half empty.
_FEWEST_PART_ROWS = 256
_PARTS_A_MACHINE = 4
_BLOCK = 65_536
_PROBES = 4
_SAME_COSINE = 0.999


def embed_graph(graph: Graph, versions: list[Graph], work: Work) -> None:
    """Store the vectors of each shard that has none."""
    store, settings = graph.text_space, graph.manifest.embedding
    shards = [shard for shard in range(graph.manifest.shards) if not store.folder.exists(store.vectors_name(shard))]
    if not shards:
        return
    earlier = next((version for version in versions if _embeds_alike(version, graph)), None)
    known = _text_lookup(earlier, work) if earlier else None
    spread = graph.manifest.nodes // (_PARTS_A_MACHINE * work.machines) if work.machines > 1 else PART_ROWS
    rows = min(PART_ROWS, max(_FEWEST_PART_ROWS, spread))
    texts = _Texts(graph, earlier, known, graph.folder / f"embedding-{fingerprint(settings)}")
    parts = work.each("Finding new texts", _Texts.write_parts, [(texts, shard, rows) for shard in shards])
    sizes = {name: size for own in parts for name, size in own}
    if earlier:
        logger.info("Texts that are new or changed: %s of %s", f"{sum(sizes.values()):,}", f"{graph.manifest.nodes:,}")
    committed = set(texts.parts.names())
    missing = [name for name in sizes if f"{name}.npy" not in committed]
    if missing:
        left = sum(sizes[name] for name in missing)
        counts = embed_parts(missing, left, texts.parts, settings, work)
        with Progress("Embedding", sum(sizes.values()), sum(sizes.values()) - left, "texts") as progress:
            for count in counts:
                progress.update(progress.done + count)
    widths = [texts.parts.array_layout(f"{name}.npy")[0][1] for name in list(sizes)[:1]]
    width = widths[0] if widths else earlier.manifest.width if earlier else 0
    calls = [(texts, shard, [name for name, _ in own], width) for shard, own in zip(shards, parts, strict=True)]
    work.each("Storing vectors", _Texts.write_vectors, calls)


def _embeds_alike(version: Graph, graph: Graph) -> bool:
    theirs, ours = version.manifest, graph.manifest
    is_same = not embedding_differences(theirs.embedding, ours.embedding)
    return is_same and not theirs.supplied and theirs.embedder_precision == ours.embedder_precision


def _text_lookup(graph: Graph, work: Work) -> Lookup:
    """Texts are matched by content, so nodes may be reordered or renamed."""
    folder, runs = work.folder / "text-runs", list(map(str, range(graph.manifest.shards)))
    work.each("Listing known texts", _write_text_keys, [(graph, int(run), folder) for run in runs])
    lookup = Lookup(work.folder / "texts", graph.manifest.nodes)
    calls = [(lookup, part, folder, runs, graph.bounds[:-1]) for part in range(lookup.parts)]
    work.each("Sorting known texts", lambda *arguments: len(Lookup.build(*arguments)), calls)
    return lookup


def _text_keys(graph: Graph, shard: int) -> np.ndarray:
    return np.ascontiguousarray(GraphReader(graph).shard_keys(shard)[:, -1])


def _write_text_keys(graph: Graph, shard: int, folder: Folder) -> None:
    write_keys(folder, str(shard), _text_keys(graph, shard))


@dataclass(frozen=True)
class _Texts:
    graph: Graph
    earlier: Graph | None
    known: Lookup | None  # the texts of `earlier`
    parts: Folder

    def write_parts(self, shard: int, rows: int) -> list[tuple[str, int]]:
        """Each is named by its texts, so an interrupted `prepare` of any source lends its vectors."""
        keys, _, _, new = self._plan(shard)
        reader = GraphShard(self.graph, shard)
        chars = self.graph.manifest.embedder_tokens * MAX_CHARS_A_TOKEN
        parts = []
        for some in (new[at : at + rows] for at in range(0, len(new), rows)):
            name = shared_name("part.npy", keys[some]).removesuffix(".npy")
            records = reader.records(some + self.graph.bounds[shard], chars)
            texts = [full_text(title, text)[:chars] for _, title, text in records]
            self.parts.write_arrow(f"{name}.arrow", pa.table({"text": texts}), "lz4")
            parts.append((name, len(some)))
        return parts

    def write_vectors(self, shard: int, parts: list[str], width: int) -> None:
        _, firsts, old, new = self._plan(shard)
        with tempfile.TemporaryDirectory(prefix="graphreact-") as scratch:
            blocks = self.parts.map(lambda name: self.parts.load_array(f"{name}.npy"), parts)
            Folder(Path(scratch)).write_rows("new.npy", (len(new), width), blocks)
            fresh = Folder(Path(scratch)).map_array("new.npy")
            if self.earlier and (probes := np.flatnonzero(old[new] != NO_NODE)).size:
                self._check_same(self.earlier, old[new[probes]], fresh[probes])
            self.graph.text_space.write_vectors(shard, width, self._blocks(old, fresh, new.searchsorted(firsts)))

    def _plan(self, shard: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each node its key, the shard's first node with its text, and an earlier one. Then the nodes to embed.

        If the earlier revision is unknown, a few old texts show that it still holds.
        """
        keys = _text_keys(self.graph, shard)
        _, firsts, places = np.unique(keys.view(f"V{KEY.itemsize}"), return_index=True, return_inverse=True)
        old = self.known.find(keys) if self.known else np.full(len(keys), NO_NODE)
        new = firsts[old[firsts] == NO_NODE]
        if self.earlier and not self.earlier.manifest.embedder_revision:
            new = np.append(new, np.flatnonzero(old != NO_NODE)[:_PROBES])
        return keys, firsts[places], old, np.sort(new)

    def _blocks(self, old: np.ndarray, fresh: np.ndarray, places: np.ndarray) -> Iterator[np.ndarray]:
        for block in (slice(at, at + _BLOCK) for at in range(0, len(old), _BLOCK)):
            is_old = old[block] != NO_NODE
            vectors = np.empty((len(is_old), fresh.shape[1]), np.float32)
            vectors[~is_old] = fresh[places[block][~is_old]]
            if self.earlier and is_old.any():
                vectors[is_old] = GraphReader(self.earlier).vectors(old[block][is_old])
            yield vectors

    @staticmethod
    def _check_same(earlier: Graph, nodes: np.ndarray, now: np.ndarray) -> None:
        before = GraphReader(earlier).vectors(nodes)
        if before.shape != now.shape or ((before * now).sum(1) < _SAME_COSINE * (before * before).sum(1)).any():
            raise InputError(
                f"{earlier.manifest.embedder} is no longer the model that embedded {earlier.folder}. "
                "Set embedding.revision to the one that did, or give --out a new folder."
            )
