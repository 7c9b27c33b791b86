"""The smoothed vectors that a cascade works on. They are kept beside the graph."""

import logging

from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.derived import derived_folder
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.smoothing import smooth
from graphreact_ray.storage import Folder
from graphreact_ray.strategies.student import stored

logger = logging.getLogger(__name__)


def smoothed_store(compute: Compute, graph: Graph, weight: float, hops: int, run: Folder) -> VectorStore:
    """They are computed unless an earlier run did so."""
    if not weight:
        return graph.text_space
    folder = derived_folder(graph, stored.smoothed_name(weight, hops), "policy cascade", run)
    out = VectorStore(folder, graph.manifest)
    if not out.has_vectors():
        logger.info("Smoothing the vectors over the edges, with weight %g", weight)
        for name in folder.names():
            if name.startswith("hops-"):  # Release 0328a70 leaves these when it is killed.
                folder.delete(name)
        list(compute.map(smooth, [(graph, weight, hops, out)]))
    return out
