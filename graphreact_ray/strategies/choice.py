"""The one place that asks which strategy the settings name."""

from typing import Any

from graphreact_ray.config.schema import CASCADE, PolicyConfig
from graphreact_ray.runs.answers import Answers
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies.cascade import inherited
from graphreact_ray.strategies.cascade.strategy import Cascade
from graphreact_ray.strategies.every_node import EveryNode
from graphreact_ray.strategies.interface import Strategy
from graphreact_ray.strategies.student.lessons import Lessons
from graphreact_ray.strategies.student.stage import StudentStage
from graphreact_ray.strategies.student.trained import TrainedStudent


def strategy_for(policy: PolicyConfig) -> Strategy:
    return Cascade(policy) if policy.name == CASCADE else EveryNode(policy)


def strategy_of(run: Run) -> Strategy:
    stored = run.manifest.identity
    names = [name for name in PolicyConfig.model_fields if f"policy.{name}" in stored]
    return strategy_for(PolicyConfig(**{name: stored[f"policy.{name}"] for name in names}))


def refit(stage: StudentStage) -> dict[str, Any]:
    """`Strategy.refit`, for any run."""
    return inherited.refit_inherited(stage) if stage.run.is_predicted else strategy_of(stage.run).refit(stage)


def label_with(stage: StudentStage, trained: TrainedStudent, lessons: Lessons, answers: Answers) -> None:
    """Give a new run's nodes their rows from another run's student."""
    inherited.take_over(stage, trained, lessons, answers)
    inherited.spread_inherited(stage)
