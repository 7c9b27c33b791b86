"""What runs compute from a graph alone, such as smoothed vectors. It is kept for every later run."""

import logging

from graphreact_ray.errors import StorageError
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.storage import Folder

logger = logging.getLogger(__name__)
_ORIGIN = "origin.txt"


def derived_folder(graph: Graph, name: str, made_by: str, run: Folder) -> Folder:
    """A folder beside the graph's data. If the graph is read-only, it is in the run."""
    folder = graph.data / name
    try:
        if not folder.exists(_ORIGIN):
            folder.write_text(_ORIGIN, f"{made_by}\n")
    except StorageError:
        logger.info("%s is read-only, so %s is kept in the run", graph.folder, name)
        return run / graph.manifest.data / name
    return folder


def find_derived_store(graph: Graph, name: str, run: Folder) -> VectorStore | None:
    """Vectors that were stored in a `derived_folder`, if they are still there."""
    for folder in (graph.data / name, run / graph.manifest.data / name):
        if folder.exists(VectorStore.vectors_name(0)):
            return VectorStore(folder, graph.manifest)
    return None
