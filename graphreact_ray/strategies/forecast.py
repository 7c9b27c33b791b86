"""Foretelling a run's use of the LLM from a sample of its trajectories."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from graphreact_ray.errors import BudgetSpent
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.runs.parts import COSTS, PREDICTIONS
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.scoring import costs
from graphreact_ray.runs.stored_run import Run

_FOLDER = "sample"
_FEWEST_NODES = 48


@dataclass(frozen=True)
class Forecast:
    llm_nodes: int = 0  # nodes that the LLM would see
    sampled: int = 0
    failed: int = 0
    seconds: float = 0.0  # that the sample took, once an engine was ready
    node_costs: dict[str, float] = field(default_factory=lambda: dict.fromkeys(COSTS, 0.0))


def sample_size(session: Session, plan: Plan, llm_nodes: int) -> int:
    """By default enough to fill an engine's batch, so that the sample runs at full speed."""
    return min(llm_nodes, plan.config.estimate.nodes or max(_FEWEST_NODES, session.pool.capacity))


def run_sample(
    session: Session,
    plan: Plan,
    run: Run,
    candidates: np.ndarray,
    llm_nodes: int,
    complete: Callable[[Job, np.ndarray], Job],
) -> Forecast:
    """`complete` adds to the job what the strategy would add for the sampled nodes."""
    size = sample_size(session, plan, llm_nodes)
    sample = np.sort(np.random.default_rng(2).permutation(candidates)[:size])
    job = complete(Job.of("Sampling", plan, run, _FOLDER), sample)
    seconds_before = session.working_seconds
    try:
        session.execute(job, sample)
    except BudgetSpent:
        size = len(job.parts.whole(PREDICTIONS, ["label"]))
        if not size:
            raise
    return Forecast(
        llm_nodes=llm_nodes,
        sampled=size,
        failed=job.parts.whole(PREDICTIONS, ["label"])["label"].null_count,
        seconds=session.working_seconds - seconds_before,
        node_costs={name: total / size for name, total in costs(job.parts).items()},
    )
