"""The stages that turn a source into a version of a graph, in order."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.datasets import shards
from graphreact_ray.datasets.adjacency import Adjacency, describe
from graphreact_ray.datasets.edges import Edges, join_edges
from graphreact_ray.datasets.embedder_choice import choose_embedder
from graphreact_ray.datasets.embedding import embed_graph
from graphreact_ray.datasets.embedding_actors import gpus_for
from graphreact_ray.datasets.layout import shard_bounds
from graphreact_ray.datasets.link_kinds import Link, measure_kinds
from graphreact_ray.datasets.memberships import Sets, gather_sets
from graphreact_ray.datasets.numbering import Nodes, number_nodes
from graphreact_ray.datasets.recognition import recognise
from graphreact_ray.datasets.source import Source
from graphreact_ray.datasets.work import Work
from graphreact_ray.errors import logger
from graphreact_ray.graph.format import SHARED, TRAINED_FILE, Graph, Manifest, index_file, vectors_file
from graphreact_ray.graph.spread import SpreadReader
from graphreact_ray.graph.versions import shared_name
from graphreact_ray.retrieval.index import build_index, missing_shards, plan_index
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.tables.rows import quoted

_MOST_GROWTH = 1.25  # in the number of inverted lists, before an index is trained anew


def store_content(
    source: Source, folder: Folder, earlier: list[Graph], work: Work, once_read: Callable[[], object] = bool
) -> Graph:
    """Its nodes and links, which settle its name. `finish` makes the rest.

    `once_read` is called when the source has passed its checks, before any text is embedded.
    """
    nodes = number_nodes(source, work, earlier[0].manifest.text_layout.boilerplate if earlier else [])
    edges, rows = join_edges(source.edges(nodes), nodes, work)
    source.check_edges(nodes, rows)
    sets = gather_sets(source.memberships(nodes), nodes, work)
    for kind, count in work.problems.dropped.items():
        logger.warning("Dropped for %s: %s", kind, f"{count:,}")
    once_read()
    manifest = _plan(nodes, 2 * edges.rows.total() + sets.ends, [version.manifest for version in earlier], work)
    graph, shared = Graph(folder, manifest), folder / SHARED
    ranges = [(shard, *ends) for shard, ends in enumerate(itertools.pairwise(manifest.bounds.tolist()))]
    work = work.within(edges.stamp, sets.stamp, manifest.model_dump())
    (columns,) = work.each("Counting nodes", shards.write_columns, [(nodes, shared)])
    texts = work.each("Storing nodes", shards.write_nodes, [(nodes, *at, manifest.embedding, shared) for at in ranges])
    for files in (columns["files"], *texts):
        manifest.files |= files
    kinds = _weigh_kinds(graph, nodes, edges, sets, earlier, work)
    strengths = {kind: kinds[kind]["strength"] if kinds else 1.0 for kind in edges.rows + sets.rows}
    adjacency = Adjacency(edges, sets, strengths, len(nodes))
    linked = work.each("Storing edges", Adjacency.write, [(adjacency, *at, nodes.folder, shared) for at in ranges])
    for each in linked:
        manifest.files |= each["files"]
    sums, statistics = describe(linked)
    manifest.edges, edge_digest = sums["ends"] // 2, sums["digest"] % 2**64
    work.problems.skip("repeated edges", adjacency.listed - sums["listed"] // 2)
    logger.info("Read %s nodes and %s edges", f"{manifest.nodes:,}", f"{manifest.edges:,}")
    counts = columns["class_counts"]
    statistics |= {"link_kinds": kinds} if kinds else {}
    statistics["empty_texts"] = columns["empty_texts"]
    statistics["class_counts"] = dict(zip(nodes.classes, counts, strict=True)) if any(counts) else None
    manifest.statistics = statistics | work.problems.summary()
    manifest.labelled, manifest.splits = columns["labelled"], dict(columns["splits"])
    _name(manifest, columns["digests"], edge_digest, work)
    recognise(graph, edge_digest, earlier, work)
    return graph


def _weigh_kinds(
    graph: Graph, nodes: Nodes, edges: Edges, sets: Sets, earlier: list[Graph], work: Work
) -> dict[str, dict[str, Any]]:
    """What each kind of link says, if there are several. That takes the vectors, so the texts are embedded first."""
    rows = edges.rows + sets.rows
    if len(rows) < 2:
        return {}
    _embed(graph, earlier, work)
    calls = [(edges.sample, run) for run in edges.runs] + [(sets.sample, block) for block in range(sets.blocks)]
    samples = work.each("Sampling links", lambda sample, part: list(sample(part)), calls)
    reader = SpreadReader(graph, Workers(work.on_cluster))
    links = [Link(*link) for sample in samples for link in sample]
    kinds = measure_kinds(rows, links, reader, nodes.folder.map_array("labels.npy"))
    for kind in (kind for kind, facts in kinds.items() if not facts["strength"]):
        work.problems.warn(
            f"Links of the kind {quoted(kind)} are left out: the texts that they link are no more alike than any two. "
            "To keep every link, give them all in one table, with source.type=-."
        )
    return kinds


def _embed(graph: Graph, earlier: list[Graph], work: Work) -> None:
    if not graph.manifest.supplied:
        embed_graph(graph, earlier, work.within(graph.manifest.model_dump(), [each.manifest.data for each in earlier]))


def finish(graph: Graph, earlier: list[Graph], work: Work) -> None:
    manifest = graph.manifest
    _embed(graph, earlier, work)
    manifest.width = graph.text_space.width()
    if manifest.index_kind == "ivf":
        _name_index(manifest, earlier[0].manifest if earlier else None, work)
    if missing_shards(graph.text_space):
        logger.info("Building the index")
        work.join_cluster()  # The driver never imports FAISS.
        build_index(graph.text_space)


def _plan(nodes: Nodes, ends: int, earlier: list[Manifest], work: Work) -> Manifest:
    config = work.config
    embedder: dict[str, Any] = {"embedder": None}
    if not nodes.width or config.embedding.made_supplied:
        embedder = choose_embedder(nodes.sample, config.embedding, earlier, lambda: gpus_for(len(nodes), work) > 0)
    last = next((manifest for manifest in earlier[:1] if manifest.files), None)
    size = (len(nodes), nodes.text_bytes, work.machines)
    bounds = shard_bounds(*size, config.graph.shards, last.bounds if last else np.zeros(0, int), ends)
    index_bounds = shard_bounds(*size, config.index.shards, last.index_bounds if last else np.zeros(0, int))
    kind, lists = plan_index(len(nodes), config.index)
    return Manifest(
        fingerprint="",
        data="",
        nodes=len(nodes),
        edges=0,
        classes=nodes.classes,
        descriptions=nodes.class_table.descriptions,
        examples=nodes.class_table.examples,
        multi_label=nodes.multi_label,
        labelled=0,
        splits={},
        id_type="int64" if nodes.id_type == pa.int64() else "string",
        shards=len(bounds) - 1,
        shard_starts=bounds[:-1].tolist(),
        index_shards=len(index_bounds) - 1,
        index_starts=index_bounds[:-1].tolist(),
        index_kind=kind,
        index_lists=lists,
        **embedder,
        embedder_tokens=config.embedding.max_tokens,
        embedder_prefix=config.embedding.prefix,
        supplied=bool(nodes.width),
        width=nodes.width,
        text_layout=nodes.layout,
    )


def _name(manifest: Manifest, digests: dict[str, str], edge_digest: int, work: Work) -> None:
    """Labels and shard counts change no prediction, so they stay out of the fingerprint that runs compare.

    So do the descriptions and examples of the classes, which a run compares by themselves.
    """
    content = [digests[name] for name in ("id", "text_key", "split", "vector")]
    if not manifest.text_layout.is_plain:
        content += [fingerprint(manifest.text_layout.model_dump()), digests["hint"]]
    embedding = {name: value for name, value in manifest.embedding.items() if name != "revision"}
    index = (manifest.index_kind, manifest.index_lists)
    manifest.fingerprint = fingerprint(content, edge_digest, manifest.classes, embedding, index)
    asked = (work.config.graph.shards, work.config.index.shards)
    labels = digests["tag" if manifest.multi_label else "label"]
    described = filter(None, [manifest.descriptions, manifest.examples])
    manifest.data = f"data-{fingerprint(manifest.fingerprint, asked, labels, *described)}"


def _name_index(manifest: Manifest, last: Manifest | None, work: Work) -> None:
    """While most vectors are those of the last version, its centroids stay, and so its unchanged shards."""
    vectors = [manifest.files[vectors_file(shard)] for shard in range(manifest.shards)]
    bounds = manifest.bounds
    trained = shared_name(TRAINED_FILE, vectors, manifest.index_lists)
    if last and TRAINED_FILE in last.files:
        kept = np.diff(bounds)[np.isin(vectors, list(last.files.values()))].sum()
        most = last.index_lists * (1 if work.config.index.lists else _MOST_GROWTH)
        if kept > manifest.nodes / 2 and last.index_lists <= manifest.index_lists <= most:
            trained, manifest.index_lists = last.files[TRAINED_FILE], last.index_lists
    manifest.files[TRAINED_FILE] = trained
    for shard, (start, end) in enumerate(itertools.pairwise(manifest.index_bounds.tolist())):
        inside = [
            [int(bounds[at]), name] for at, name in enumerate(vectors) if bounds[at] < end and bounds[at + 1] > start
        ]
        manifest.files[index_file(shard)] = shared_name(index_file(shard), trained, start, end, inside)
