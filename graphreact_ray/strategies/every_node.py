"""The strategy of every policy but `cascade`: each selected node gets a trajectory of its own."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphreact_ray.config.schema import EvidenceConfig, PolicyConfig
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.graph.format import Graph
from graphreact_ray.reasoning.policies import Policy, find_policy
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies import calibration
from graphreact_ray.strategies.forecast import Forecast, run_sample, sample_size
from graphreact_ray.strategies.interface import Origin

logger = logging.getLogger(__name__)


class EveryNode:
    asks_llm = True
    only_chooses = False
    draws_nodes = False

    def __init__(self, config: PolicyConfig) -> None:
        self.policy_name = config.name

    def check(self, evidence: EvidenceConfig) -> None:
        if evidence.answers:
            logger.warning("Policy %s asks about every node. Only a cascade uses evidence.answers.", self.policy_name)

    def policy(self) -> Policy:
        return find_policy(self.policy_name)

    def label(self, session: Session, plan: Plan, run: Run) -> dict[str, Any]:
        bias = calibration.class_bias(session, plan, run, upcoming=len(plan.nodes))
        session.execute(replace(Job.of("Labelling", plan, run), bias=bias), plan.nodes)
        return {"warnings": []}

    def estimate(self, session: Session, plan: Plan, run: Run) -> Forecast:
        # Nodes from the calibration would be found in the prefix cache, and look cheaper than they are.
        candidates = np.setdiff1d(plan.nodes, calibration.sample(plan))
        if len(candidates) < sample_size(session, plan, len(plan.nodes)):
            candidates = plan.nodes
        bias = calibration.class_bias(session, plan, run, upcoming=0)
        return run_sample(session, plan, run, candidates, len(plan.nodes), lambda job, _: replace(job, bias=bias))

    def explain(self, run: Run, graph: Graph, nodes: Sequence[int]) -> dict[int, Origin]:
        return {}
