"""The GPUs that a cluster can get."""

from pathlib import Path

import yaml

from graphreact_ray.runtime import cluster, ray_internals, tasks

_MOST_MACHINES = 10_000  # KubeRay writes two billion for no limit.


def obtainable_gpus() -> float:
    """Defaults rest on these, so that they are the same whichever workers happen to be up."""
    if cluster.is_private():
        return cluster.gpus()
    head = cluster.head()
    is_here = head == cluster.this_machine()
    return max(cluster.gpus(), _may_start() if is_here else float(tasks.call_on(head, _may_start)))


def _may_start() -> float:
    """Ray has no working call for this (ray-project/ray#63012), so it is read from the head's log."""
    logs = sorted(ray_internals.autoscaler_logs(), key=lambda path: path.stat().st_mtime, reverse=True)
    config = yaml.safe_load(next(filter(None, map(_logged_config, logs)), "{}"))
    gpus = [
        kind.get("resources", {}).get("GPU", 0)
        for name, kind in config.get("available_node_types", {}).items()
        if name != config.get("head_node_type")
        for _ in range(min(_MOST_MACHINES, kind.get("max_workers", config.get("max_workers", 0))))
    ]
    return float(sum(sorted(gpus, reverse=True)[: config.get("max_workers")]))


def _logged_config(log: Path) -> str:
    """The last that the autoscaler logged. It ends where the next record starts with its date."""
    lines: list[str] = []
    is_inside = False
    with log.open(encoding="utf-8", errors="replace") as file:
        for line in file:
            if line[0].isdigit():
                is_inside = ray_internals.AUTOSCALER_CONFIG_RECORD in line
                lines = [] if is_inside else lines
            elif is_inside:
                lines.append(line)
    return "".join(lines)
