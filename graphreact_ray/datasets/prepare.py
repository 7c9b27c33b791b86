"""`prepare`: read, check, embed, shard and index a source."""

import hashlib
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from graphreact_ray.config.loading import Layer, load_config
from graphreact_ray.config.schema import Config
from graphreact_ray.datasets.checks import Checked, check, describe
from graphreact_ray.datasets.embedding import Reuse, choose_embedder, embed_nodes, read_parts
from graphreact_ray.datasets.opening import benchmark_name, open_source, read_edges
from graphreact_ray.errors import InputError, logger
from graphreact_ray.graph.format import MANIFEST, UNLABELLED, Graph, Manifest, unit_rows
from graphreact_ray.graph.reader import write_shard
from graphreact_ray.graph.versions import VERSION, unfinished_folders, versions_in
from graphreact_ray.retrieval.index import build_index, plan_index
from graphreact_ray.runs.migrations import migrate_graph
from graphreact_ray.runtime.connection import connect
from graphreact_ray.storage import Folder, Location, fingerprint
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import Problems

_NODES_A_SHARD = 625_000
_BLOCK = 65_536
Vectors = Callable[[int, int], Iterator[np.ndarray]]  # the unit vectors of a range of nodes, in blocks


def prepare(
    source: Any,
    out: Location,
    *settings: Layer,
    edges: Any = None,
    classes: Sequence[str] | None = None,
    embeddings: ArrayLike | None = None,
) -> Graph:
    """Turn a source into a graph that `run` can label. The same call again resumes the embedding.

    `source` is a path, a benchmark's name, a pandas or Arrow table of nodes, a Ray Dataset, a networkx graph or a PyG
    `Data`. `edges` (a table, a Dataset or pairs of ids), `classes` and `embeddings` replace the source's own.

    A graph that is already in `out` lends its vectors to the texts that are unchanged. It stays whole as an earlier
    version, for the runs that rest on it.
    """
    config = load_config(*settings)
    folder = Folder(out)
    earlier = list(versions_in(folder))
    if not earlier and folder.exists(MANIFEST) and not unfinished_folders(folder):
        raise InputError(f"{folder}/{MANIFEST} is there, and `prepare` did not write it. Give --out another folder.")
    with tempfile.TemporaryDirectory(prefix="graphreact-") as scratch:
        reader = Reader(Problems(config.source.drop_bad_rows), config.source)
        opened = open_source(source, config.source, reader, Path(scratch), classes)
        if edges is not None:
            opened = replace(opened, edges=read_edges(edges, config.source))
        if embeddings is not None:
            opened = replace(opened, vectors=np.asarray(embeddings), vectors_file="the embeddings")
        checked = check(opened, Path(scratch), reader.problems, config.source.corpus)
        for kind, count in reader.problems.dropped.items():
            logger.warning("Dropped for %s: %s", kind, f"{count:,}")
        logger.info("Read %s nodes and %s edges", f"{len(checked.nodes):,}", f"{len(checked.pairs):,}")
        texts = _digest(checked.nodes.select(["title", "text"]))
        embedder = {"embedder": None}
        if checked.vectors is None or config.embedding.made_supplied:
            embedder = choose_embedder(checked.nodes, config.embedding, [version.manifest for version in earlier])
        graph = Graph(folder, _plan(checked, texts, config, embedder))
        for version in earlier:
            if version.manifest.data == graph.manifest.data:
                return _taken_up(version)
        graph.manifest.benchmark = benchmark_name(source, config.source)
        graph.manifest.statistics = describe(checked) | reader.problems.summary()
        with connect(config.ray):
            supplied = checked.vectors
            vectors = _embedded(graph, checked, texts, config) if supplied is None else _supplied(supplied)
            graph.manifest.width = _write_vectors(graph, vectors)
            _write_shards(graph, checked)
            logger.info("Building the %s index", graph.manifest.index_kind)
            build_index(graph.text_space)
    _make_current(graph)
    for name in unfinished_folders(folder):
        folder.delete(name)
    if earlier:
        logger.info("Earlier versions kept: %d. To see what no run needs: graphreact prune %s", len(earlier), folder)
    return graph


def prepare_if_missing(source: str, out: Location, *settings: Layer) -> Graph:
    if Folder(out).exists(MANIFEST):
        return Graph.open(out)
    logger.info("%s is not a graph yet, so %s is prepared there", Folder(out), source)
    return prepare(source, out, *settings)


def _make_current(graph: Graph) -> None:
    """Its data must be complete."""
    migrate_graph(graph.folder)
    graph.data.write_json(VERSION, graph.manifest.model_dump())
    graph.folder.write_json(MANIFEST, graph.manifest.model_dump())


def _taken_up(version: Graph) -> Graph:
    logger.info("%s is already prepared from this source", version.folder)
    if Graph.open(version.folder).manifest.data != version.manifest.data:
        _make_current(version)
    return version


def _plan(checked: Checked, texts: str, config: Config, embedder: dict[str, Any]) -> Manifest:
    nodes = checked.nodes
    count = len(checked.nodes)
    kind, lists = plan_index(count, config.index)
    shards = [asked or math.ceil(count / _NODES_A_SHARD) for asked in (config.graph.shards, config.index.shards)]
    vectors = _digest(checked.vectors) if checked.vectors is not None else None
    labels = np.asarray(nodes["label"])
    # Labels and shard counts change no prediction, so they stay out of the fingerprint that runs compare.
    content = [texts, _digest(nodes.select(["id", "split"])), _digest(checked.pairs), checked.classes]
    wording = filter(None, [config.embedding.prefix, embedder.get("embedder_prompts")])
    identity = fingerprint(content, vectors, embedder["embedder"], config.embedding.max_tokens, *wording, kind, lists)
    splits = {row["values"]: row["counts"] for row in pc.value_counts(nodes["split"]).to_pylist() if row["values"]}
    return Manifest(
        fingerprint=identity,
        data=f"data-{fingerprint(identity, shards, _digest(labels))}",
        nodes=count,
        edges=len(checked.pairs),
        classes=checked.classes,
        labelled=int((labels != UNLABELLED).sum()),
        splits=splits,
        id_type="int64" if pa.types.is_integer(nodes["id"].type) else "string",
        shards=shards[0],
        index_shards=shards[1],
        index_kind=kind,
        index_lists=lists,
        **embedder,
        embedder_tokens=config.embedding.max_tokens,
        embedder_prefix=config.embedding.prefix,
        supplied=checked.vectors is not None,
        width=0,
    )


def _digest(data: pa.Table | np.ndarray) -> str:
    """A hash of the values, whatever batches they were read in."""
    digest = hashlib.sha256()
    for start in range(0, len(data), _BLOCK):
        if isinstance(data, np.ndarray):
            digest.update(data[start : start + _BLOCK].tobytes())
            continue
        for column in data.slice(start, _BLOCK).columns:
            digest.update("\0".join(column.cast(pa.large_string()).to_pylist()).encode() + b"\0")
    return digest.hexdigest()


def _supplied(vectors: np.ndarray) -> Vectors:
    return lambda start, end: (unit_rows(vectors[at : min(at + _BLOCK, end)]) for at in range(start, end, _BLOCK))


def _embedded(graph: Graph, checked: Checked, texts: str, config: Config) -> Vectors:
    """Embed the texts that no earlier version of the graph holds."""
    settings = graph.manifest.embedding
    reuse = Reuse.find(graph, checked.nodes)
    if reuse is None:
        parts = graph.folder / f"embedding-{fingerprint(texts, settings)}"
        embed_nodes(checked.nodes, parts, settings, config)
        return lambda start, end: map(unit_rows, read_parts(parts, start, end))
    new = checked.nodes.filter(reuse.is_new)
    logger.info("Texts that are new or changed: %s of %s", f"{len(new):,}", f"{len(checked.nodes):,}")
    parts = graph.folder / f"embedding-{fingerprint(texts, settings, _digest(reuse.is_new))}"
    embed_nodes(new, parts, settings, config)
    return partial(reuse.blocks, parts)


def _write_vectors(graph: Graph, vectors: Vectors) -> int:
    """Store them by shard, a block at a time, and return their width."""
    width: int = next(vectors(0, 1)).shape[1]
    for shard in range(graph.manifest.shards):
        graph.text_space.write_vectors(shard, width, vectors(*graph.bounds[shard : shard + 2].tolist()))
    return width


def _write_shards(graph: Graph, checked: Checked) -> None:
    count = len(checked.nodes)
    pairs = checked.pairs
    both_ways = np.concatenate([pairs, pairs % count * count + pairs // count])
    both_ways.sort()
    indptr = np.searchsorted(both_ways, np.arange(count + 1) * count)
    indices = np.remainder(both_ways, count, out=both_ways).astype(np.int32)
    del both_ways
    for shard in range(graph.manifest.shards):
        write_shard(graph, shard, checked.nodes, indptr, indices)
    for name in ("label", "id", "split"):
        graph.data.write_table(f"{name}s.parquet", checked.nodes.select([name]))
