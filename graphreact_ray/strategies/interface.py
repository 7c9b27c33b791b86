"""What every way of labelling a graph offers."""

from typing import Any, Protocol

from graphreact_ray.config.schema import EvidenceConfig
from graphreact_ray.execution.session import Session
from graphreact_ray.reasoning.policies import Policy
from graphreact_ray.runs.evidence import Evidence
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies.forecast import Forecast
from graphreact_ray.strategies.student.stage import Fitted, StudentStage


class Strategy(Protocol):
    policy_name: str  # of the policy that its trajectories follow
    asks_llm: bool
    only_chooses: bool  # whether the LLM's whole work is to choose a class for a few nodes
    draws_nodes: bool  # whether `select.seed` matters even when every node is selected

    def check(self, config: EvidenceConfig, evidence: Evidence) -> None:
        """Raise if it lacks evidence that it needs."""
        ...

    def policy(self) -> Policy:
        """The function of that name. Reading a run does not need it, so a user's policy need not be registered."""
        ...

    def label(self, session: Session, plan: Plan, run: Run) -> dict[str, Any]:
        """Give every selected node a row, resuming what the run holds.

        Returns entries for `metrics.json`, among them `warnings`, a list of sentences.
        """
        ...

    def estimate(self, session: Session, plan: Plan, run: Run) -> Forecast:
        """What `label` would ask of the LLM, from a sample that is really run in a scratch run."""
        ...

    def fit(self, stage: StudentStage) -> Fitted:
        """A student from the run's answers and people's labels, with no LLM. Nothing is written to the run."""
        ...

    def refit(self, stage: StudentStage) -> dict[str, Any]:
        """Write the predictions anew from the run's answers and people's labels, with no LLM. It returns as `label`."""
        ...
