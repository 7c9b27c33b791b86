"""Every use of a name that Ray does not promise to keep.

`pyproject.toml` pins Ray's minor version for their sake. Before raising it, run `tests/runtime/test_ray_internals.py`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray._private import ray_constants, services, worker

LOOPBACK_INIT_OPTIONS = {"_node_ip_address": "127.0.0.1"}
AUTOSCALER_CONFIG_RECORD = "Using Autoscaling Config:"  # Only version 2 of the autoscaler logs it.


@contextmanager
def single_machine() -> Iterator[None]:
    """Make this process advertise loopback. Ray read the variable for that when it was imported."""
    before = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def automatic_address() -> str:
    """The cluster that `auto` means on this machine. It raises `ConnectionError` if there is none."""
    return str(services.get_ray_address_from_environment("auto", None))


def is_head(node: Mapping[str, Any]) -> bool:
    """`node` is an entry of `ray.nodes()`."""
    return "node:__internal_head__" in node["Resources"]


def autoscaler_logs() -> list[Path]:
    """On the head. KubeRay's autoscaler shares this folder with it."""
    return list(Path(worker._global_node.get_logs_dir_path()).glob("monitor.log*"))


def stop_dataset(dataset: Any) -> None:
    """End the tasks and actors of a Dataset that is being iterated."""
    if executor := dataset._current_executor:
        executor.shutdown(force=False)
