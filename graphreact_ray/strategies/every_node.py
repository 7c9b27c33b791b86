"""The strategy of every policy but `cascade`: each selected node gets a trajectory of its own."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from graphreact_ray.config.schema import EvidenceConfig, PolicyConfig
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.reasoning.policies import Policy, find_policy
from graphreact_ray.runs.answers import SUMMARY, Answers
from graphreact_ray.runs.evidence import Evidence
from graphreact_ray.runs.parts import PREDICTIONS
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.stored_run import ANSWERS, METRICS, REVIEWED, Run
from graphreact_ray.strategies import calibration
from graphreact_ray.strategies.forecast import Forecast, run_sample, sample_size
from graphreact_ray.strategies.student.spreading import Predictor
from graphreact_ray.strategies.student.stage import Fitted, StudentStage

logger = logging.getLogger(__name__)
_ANSWERS_IMITATED = 20_000  # More teach a linear student nothing.


class EveryNode:
    asks_llm = True
    only_chooses = False
    draws_nodes = False

    def __init__(self, config: PolicyConfig) -> None:
        self.policy_name = config.name

    def check(self, config: EvidenceConfig, evidence: Evidence) -> None:
        if config.answers:
            logger.warning("Policy %s asks about every node. Only a cascade uses evidence.answers.", self.policy_name)

    def policy(self) -> Policy:
        return find_policy(self.policy_name)

    def label(self, session: Session, plan: Plan, run: Run) -> dict[str, Any]:
        bias = calibration.class_bias(session, plan, run, upcoming=len(plan.nodes))
        job = replace(Job.of("Labelling", plan, run), bias=bias)
        is_reviewed = run.folder.exists(REVIEWED)
        if is_reviewed and job.parts.unfinished(plan.nodes, plan.config.run.retry_failed):
            run.folder.delete(METRICS)
        session.execute(job, plan.nodes)
        if is_reviewed and (not run.folder.exists(METRICS) or run.parts().unfinished(plan.nodes, False)):
            session.done_asking()
            run.folder.delete(METRICS)
            run.folder.delete(PREDICTIONS)
            return self.refit(StudentStage(session.compute(plan.graph), run, plan.evidence, plan.nodes))
        return {"warnings": []}

    def estimate(self, session: Session, plan: Plan, run: Run) -> Forecast:
        # Nodes from the calibration would be found in the prefix cache, and look cheaper than they are.
        candidates = np.setdiff1d(plan.nodes, calibration.sample(plan))
        if len(candidates) < sample_size(session, plan, len(plan.nodes)):
            candidates = plan.nodes
        bias = calibration.class_bias(session, plan, run, upcoming=0)
        return run_sample(session, plan, run, candidates, len(plan.nodes), lambda job, _: replace(job, bias=bias))

    def fit(self, stage: StudentStage) -> Fitted:
        parts = stage.run.answer_parts()
        some = np.random.default_rng(0).permutation(stage.nodes)[:_ANSWERS_IMITATED]
        return stage.fit(Answers.of_rows(parts.rows_of(some, stage.nodes), stage.classes), parts)

    def refit(self, stage: StudentStage) -> dict[str, Any]:
        """The answers stand until a review teaches something. An audit alone changes only confidence."""
        run = stage.run
        if not run.folder.exists(REVIEWED):
            run.folder.copy_folder(ANSWERS, run.folder / PREDICTIONS)
        parts = run.answer_parts()
        fitted = Fitted(Predictor(stage.classes))
        if stage.people.has_taught:
            stage.store_prior()
            fitted = self.fit(stage)
            run.current.write_json(SUMMARY, stage.summary)
        stage.spread(fitted, parts)
        return {"warnings": []}
