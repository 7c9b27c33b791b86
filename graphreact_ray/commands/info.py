"""`info`: what a prepared graph or a run holds."""

from typing import Any

from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.annotations import HAS_LABEL
from graphreact_ray.run.store import MANIFEST
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Folder, Location


def info(graph: Location) -> dict[str, Any]:
    """Return a graph's counts, classes, splits and layout, or a run's state and metrics.

    A graph's `edges` counts undirected pairs.
    """
    if not Folder(graph).exists(MANIFEST):
        manifest = Graph.open(graph).manifest
        return (
            manifest.model_dump(exclude={"data", "statistics", "files", "shard_starts", "index_starts"})
            | manifest.statistics
        )
    run = Run.open(graph)
    by_annotator = (
        run.annotations(["kind", "by", "label"]).filter(HAS_LABEL).group_by(["kind", "by"], use_threads=False)
    )
    rows = by_annotator.aggregate([("label", "count")]).to_pylist()
    counts = {f"{row['by']} ({row['kind']})": row["label_count"] for row in rows}
    facts = run.manifest.model_dump(include={"format", "strategy", "graph", "classes", "nodes"})
    facts |= {"policy": run.spec.config.policy.name, "finished": run.is_finished, "annotations": counts}
    return facts | (run.metrics if run.is_finished else {"predictions": len(run.store.selected())})
