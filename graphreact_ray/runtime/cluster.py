"""What the cluster has, and where to place things on it."""

from typing import Any

import psutil
import ray

from graphreact_ray.runtime import ray_internals

PRIVATE_LABEL = "graphreact-private"


def is_private() -> bool:
    """Whether this is the package's own local Ray, which no autoscaler can grow."""
    return any(PRIVATE_LABEL in node.get("Labels", {}) for node in _alive())


def gpus() -> float:
    return float(ray.cluster_resources().get("GPU", 0))


def cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


def largest_node_cpus() -> int:
    return max(int(node["Resources"].get("CPU", 0)) for node in _alive())


def threads_for(processes: int) -> int:
    """A fair share of one machine's cores, for each of several compute processes on the cluster."""
    share = min(largest_node_cpus(), cpus() // processes, psutil.cpu_count(logical=False) or 1)
    return max(1, share)


def lasting_nodes() -> dict[str, str]:
    """A label selector for the head and the machines without GPUs.

    Any actor keeps its machine alive, so actors that last a whole run stay off GPU workers.
    """
    keep = [node["NodeID"] for node in _alive() if "GPU" not in node["Resources"] or ray_internals.is_head(node)]
    return {"ray.io/node-id": f"in({','.join(keep)})"}


def restartable(attempts: int) -> dict[str, Any]:
    """Options for an actor whose calls are safe to repeat."""
    return {"max_restarts": -1, "max_task_retries": attempts}


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]
