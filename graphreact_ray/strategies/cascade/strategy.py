"""The cascade as a strategy."""

from dataclasses import replace
from typing import Any

import numpy as np

from graphreact_ray.config.schema import RECORDED, EvidenceConfig, PolicyConfig
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.execution.session import Session
from graphreact_ray.reasoning.policies import Policy, direct, find_policy
from graphreact_ray.runs.answers import Answers
from graphreact_ray.runs.evidence import Evidence
from graphreact_ray.runs.parts import spent_tokens
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Folder
from graphreact_ray.strategies.cascade.labelling import CascadeLabelling, refit
from graphreact_ray.strategies.forecast import Forecast, run_sample
from graphreact_ray.strategies.student.stage import Fitted, StudentStage


class Cascade:
    """It needs no calibration job: it removes the class bias from its own answers, inside its budget."""

    def __init__(self, config: PolicyConfig) -> None:
        self._config = config
        self.policy_name = config.teacher
        self.asks_llm = config.node_budget > 0 and config.token_budget != 0 and config.teacher != RECORDED
        self.only_chooses = config.teacher in ("direct", "glimpse")
        self.draws_nodes = config.node_budget > 0

    def check(self, config: EvidenceConfig, evidence: Evidence) -> None:
        if self._config.teacher != RECORDED or evidence.answers:
            return
        if not config.answers:
            raise ConfigError("policy.teacher=recorded needs evidence.answers: a table with id and label, or a run.")
        name = Folder(config.answers) if isinstance(config.answers, str) else "evidence.answers"
        raise InputError(f"{name} holds no answer for a node of this graph, and policy.teacher=recorded needs some.")

    def policy(self) -> Policy:
        if self._config.teacher == RECORDED:  # No trajectory is run.
            return direct
        return find_policy(self.policy_name, "policy.teacher")

    def label(self, session: Session, plan: Plan, run: Run) -> dict[str, Any]:
        return CascadeLabelling(session, plan, run).label()

    def estimate(self, session: Session, plan: Plan, run: Run) -> Forecast:
        if not self.asks_llm:
            return Forecast()
        candidates = np.setdiff1d(plan.nodes, list(plan.evidence.labels))
        if plan.evidence.answers:
            candidates = np.setdiff1d(candidates, plan.evidence.answers.nodes)
        if not len(candidates):
            return Forecast()
        teacher = CascadeLabelling(session, plan, run).llm_teacher()
        llm_nodes = min(len(candidates), self._config.node_budget)
        forecast = run_sample(session, plan, run, candidates, llm_nodes, teacher.with_shortlists)
        if self._config.token_budget is None:
            return forecast
        affordable = int(self._config.token_budget / max(1, spent_tokens(forecast.node_costs)))
        return replace(forecast, llm_nodes=min(forecast.llm_nodes, affordable))

    def fit(self, stage: StudentStage) -> Fitted:
        return stage.fit(Answers.of_rows(stage.run.asked().predictions, stage.classes))

    def refit(self, stage: StudentStage) -> dict[str, Any]:
        return refit(stage)
