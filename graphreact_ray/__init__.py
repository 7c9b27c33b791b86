"""Label the nodes of a text-attributed graph with an LLM, on Ray. The names in `__all__` are the public API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphreact_ray.config import Config
    from graphreact_ray.datasets.prepare import prepare
    from graphreact_ray.encoder.checkpoint import Checkpoint
    from graphreact_ray.errors import GraphReActError
    from graphreact_ray.graph.format import Graph
    from graphreact_ray.graph.summary import info
    from graphreact_ray.runner.labelling import run
    from graphreact_ray.runner.run_folder import Run
    from graphreact_ray.sample.tour import demo
    from graphreact_ray.settings import load_config
    from graphreact_ray.training.pipeline import train

__version__ = "0.1.0"
__all__ = [
    "Checkpoint",
    "Config",
    "Graph",
    "GraphReActError",
    "Run",
    "demo",
    "info",
    "load_config",
    "prepare",
    "run",
    "train",
]

# Each name is imported on first use, so that importing a policy or an engine does not import Ray.
_HOMES = {
    "Checkpoint": "encoder.checkpoint",
    "Config": "config",
    "Graph": "graph.format",
    "GraphReActError": "errors",
    "Run": "runner.run_folder",
    "demo": "sample.tour",
    "info": "graph.summary",
    "load_config": "settings",
    "prepare": "datasets.prepare",
    "run": "runner.labelling",
    "train": "training.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
