"""The one place that asks which strategy the settings name."""

from graphreact_ray.config.schema import CASCADE, PolicyConfig
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies.cascade.strategy import Cascade
from graphreact_ray.strategies.every_node import EveryNode
from graphreact_ray.strategies.interface import Strategy


def strategy_for(policy: PolicyConfig) -> Strategy:
    return Cascade(policy) if policy.name == CASCADE else EveryNode(policy)


def strategy_of(run: Run) -> Strategy:
    stored = run.manifest.identity
    names = [name for name in PolicyConfig.model_fields if f"policy.{name}" in stored]
    return strategy_for(PolicyConfig(**{name: stored[f"policy.{name}"] for name in names}))
