"""Label the nodes of a text-attributed graph with an LLM, on Ray. The names in `__all__` are the public API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphreact_ray.analysis.explain import explain as explain
    from graphreact_ray.analysis.export import export as export
    from graphreact_ray.analysis.report.page import report as report
    from graphreact_ray.analysis.review.command import review as review
    from graphreact_ray.analysis.saved_student import SavedStudent as SavedStudent
    from graphreact_ray.commands.demo.command import demo as demo
    from graphreact_ray.commands.doctor import doctor as doctor
    from graphreact_ray.commands.estimate import estimate as estimate
    from graphreact_ray.commands.learn import learn as learn
    from graphreact_ray.commands.predict import predict as predict
    from graphreact_ray.commands.prune import prune as prune
    from graphreact_ray.commands.run import run as run
    from graphreact_ray.commands.student import student as student
    from graphreact_ray.commands.sweep.command import sweep as sweep
    from graphreact_ray.config.loading import load_config as load_config
    from graphreact_ray.config.schema import Config as Config
    from graphreact_ray.datasets.prepare import prepare as prepare
    from graphreact_ray.encoder.checkpoint import Checkpoint as Checkpoint
    from graphreact_ray.errors import EngineLost as EngineLost
    from graphreact_ray.errors import GraphReActError as GraphReActError
    from graphreact_ray.graph.format import Graph as Graph
    from graphreact_ray.graph.summary import info as info
    from graphreact_ray.llm.protocol import Choose as Choose
    from graphreact_ray.llm.protocol import Engine as Engine
    from graphreact_ray.llm.protocol import Generate as Generate
    from graphreact_ray.llm.protocol import Reply as Reply
    from graphreact_ray.reasoning.policies import register_policy as register_policy
    from graphreact_ray.reasoning.ports import Node as Node
    from graphreact_ray.reasoning.trace import Answer as Answer
    from graphreact_ray.reasoning.trajectory import Trajectory as Trajectory
    from graphreact_ray.runs.stored_run import Run as Run
    from graphreact_ray.training.pipeline import train as train

__version__ = "0.1.0"

# Each name is imported on first use, so that importing a policy or an engine does not import Ray.
_HOMES = {
    "Answer": "reasoning.trace",
    "Checkpoint": "encoder.checkpoint",
    "Choose": "llm.protocol",
    "Config": "config.schema",
    "Engine": "llm.protocol",
    "EngineLost": "errors",
    "Generate": "llm.protocol",
    "Graph": "graph.format",
    "GraphReActError": "errors",
    "Node": "reasoning.ports",
    "Reply": "llm.protocol",
    "Run": "runs.stored_run",
    "SavedStudent": "analysis.saved_student",
    "Trajectory": "reasoning.trajectory",
    "demo": "commands.demo.command",
    "doctor": "commands.doctor",
    "estimate": "commands.estimate",
    "explain": "analysis.explain",
    "export": "analysis.export",
    "info": "graph.summary",
    "learn": "commands.learn",
    "load_config": "config.loading",
    "predict": "commands.predict",
    "prepare": "datasets.prepare",
    "prune": "commands.prune",
    "register_policy": "reasoning.policies",
    "report": "analysis.report.page",
    "review": "analysis.review.command",
    "run": "commands.run",
    "student": "commands.student",
    "sweep": "commands.sweep.command",
    "train": "training.pipeline",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
