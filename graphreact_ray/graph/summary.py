"""`info`: what a prepared graph holds."""

from typing import Any

from graphreact_ray.graph.format import Graph
from graphreact_ray.storage import Location


def info(graph: Location) -> dict[str, Any]:
    """Counts, classes, splits and layout. `edges` counts undirected pairs."""
    manifest = Graph.open(graph).manifest
    return manifest.model_dump(exclude={"data", "statistics"}) | manifest.statistics
