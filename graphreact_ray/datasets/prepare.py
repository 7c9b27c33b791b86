"""`prepare`: read, check, embed, shard and index a source."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphreact_ray import __version__
from graphreact_ray.config.loading import Layer, load_config
from graphreact_ray.config.schema import Config
from graphreact_ray.datasets import building
from graphreact_ray.datasets.opening import benchmark_name, open_source, read_edges, read_memberships
from graphreact_ray.datasets.pieces import stamp
from graphreact_ray.datasets.source import Files, Source, Table
from graphreact_ray.datasets.supplied import EMBEDDINGS
from graphreact_ray.datasets.work import Work
from graphreact_ray.errors import InputError, StorageError, logger
from graphreact_ray.graph.format import MANIFEST, SHARED, Graph
from graphreact_ray.graph.versions import VERSION, delete_unlisted, unfinished_folders, versions_in
from graphreact_ray.run.migrations import migrate_graph
from graphreact_ray.storage import Folder, Location, fingerprint
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import Problems


def prepare(
    source: Any,
    out: Location,
    *settings: Layer,
    edges: Any = None,
    classes: Any = None,
    embeddings: ArrayLike | None = None,
    memberships: Any = None,
) -> Graph:
    """Turn a source into a graph that `run` can label. The same call again resumes.

    `source` is a path, a benchmark's name, a pandas or Arrow table of nodes, a Ray Dataset, a networkx graph or a PyG
    `Data`. `edges` (a table, a Dataset or pairs of ids), `memberships` (a table or a Dataset), `classes` (as for
    `source.classes`) and `embeddings` replace the source's own.

    A graph that is already in `out` lends its vectors to the texts that are unchanged. It stays whole as an earlier
    version, for the runs that rest on it.
    """
    return _prepare(source, Folder(out), load_config(*settings), edges, classes, embeddings, memberships)


def prepare_if_missing(source: str, out: Location, *settings: Layer, once_read: Callable[[], object] = bool) -> Graph:
    """`once_read` is called when the source has passed its checks, before any text is embedded."""
    if Folder(out).exists(MANIFEST):
        return Graph.open(out)
    logger.info("%s is not a graph yet, so %s is prepared there", Folder(out), source)
    return _prepare(source, Folder(out), load_config(*settings), once_read=once_read)


def _prepare(
    source: Any,
    folder: Folder,
    config: Config,
    edges: Any = None,
    classes: Any = None,
    embeddings: ArrayLike | None = None,
    memberships: Any = None,
    once_read: Callable[[], object] = bool,
) -> Graph:
    earlier = list(versions_in(folder))
    if not earlier and folder.exists(MANIFEST) and not unfinished_folders(folder):
        raise InputError(f"{folder}/{MANIFEST} is there, and `prepare` did not write it. Give --out another folder.")
    with tempfile.TemporaryDirectory(prefix="graphreact-") as scratch, ExitStack() as cleanup:
        reader = Reader(Problems(config.source.drop_bad_rows), config.source)
        opened = open_source(source, config.source, reader, Path(scratch), classes)
        if edges is not None:
            opened = replace(opened, edges=read_edges(edges, config.source), check_edges=Source.check_edges)
        if memberships is not None:
            sets = read_memberships(memberships, config.source)
            opened = replace(opened, memberships=sets, check_edges=Source.check_edges)
        if embeddings is not None:
            opened = replace(opened, vectors=np.asarray(embeddings))
        name = f"work-{_source_stamp(opened, config)}"
        was_there = folder.exists()
        work = Work(folder / name, config, reader.problems, cleanup)
        try:
            graph = building.store_content(opened, folder, earlier, work, once_read)
        except InputError:  # The source must change, so nothing of this can be resumed.
            folder.delete(name)
            if not was_there and folder.is_local:
                with suppress(OSError):
                    Path(folder.path()).rmdir()
            raise
        if same := next((version for version in earlier if version.manifest.data == graph.manifest.data), None):
            return _taken_up(same)
        graph.manifest.benchmark = benchmark_name(source, config.source)
        building.finish(graph, earlier, work)
    _check_whole(graph)
    _make_current(graph)
    _tidy(folder)
    if earlier:
        logger.info("Earlier versions kept: %d. To see what no run needs: graphreact prune %s", len(earlier), folder)
    return graph


def _source_stamp(source: Source, config: Config) -> str:
    """What the nodes' stages depend on. The edges' stamp is known only with the nodes."""
    vectors: list[Table] = [] if source.vectors is None else [[]]
    if isinstance(source.vectors, Folder):
        vectors = [Files(lambda _: (), [(source.vectors, EMBEDDINGS)])]
    classes = source.classes and source.classes.texts()
    return fingerprint(stamp([*source.nodes, *vectors]), classes, config.source.model_dump(), __version__)


def _check_whole(graph: Graph) -> None:
    if lost := set(graph.manifest.files.values()) - set((graph.folder / SHARED).names()):
        _tidy(graph.folder)
        raise StorageError(
            f"{graph.folder}/{SHARED}/{min(lost)} was deleted meanwhile, perhaps by another `prepare` or by `prune`. "
            "Give the same command again."
        )


def _tidy(folder: Folder) -> None:
    for name in unfinished_folders(folder):
        folder.delete(name)
    delete_unlisted(folder)


def _make_current(graph: Graph) -> None:
    """Its data must be complete."""
    migrate_graph(graph.folder)
    graph.data.write_json(VERSION, graph.manifest.model_dump())
    graph.folder.write_json(MANIFEST, graph.manifest.model_dump())


def _taken_up(version: Graph) -> Graph:
    logger.info("%s is already prepared from this source", version.folder)
    if Graph.open(version.folder).manifest.data != version.manifest.data:
        _make_current(version)
    _tidy(version.folder)
    return version
