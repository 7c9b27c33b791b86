"""The teacher that is an LLM: each node gets a trajectory, on any engine."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.teachers.interface import Questions, Teacher

_SHORTLIST = 10
_MOST_LISTED = 100


@dataclass
class Trajectories(Teacher):
    session: Session
    job: Job
    prior: Callable[[np.ndarray], np.ndarray] | None = None  # the class probabilities of nodes, for shortlists

    def collect(self, questions: Questions, ticket: Any) -> Iterable[pa.Table]:
        """The workers commit the answers themselves, so that none passes through the driver."""
        job = replace(self.job, parts=questions.parts, round=questions.round, shortlists=self._shortlists(questions))
        self.session.execute(job, questions.members, questions.upcoming)
        return ()

    def _shortlists(self, questions: Questions) -> dict[int, list[int]]:
        """Each is in the order of the classes, which hides the prior's ranking.

        A shortlist can miss the true class. A served model reads a list of some dozens from its cache instead.
        """
        config = self.job.plan.config
        listed = len(questions.graph.manifest.classes)
        size = config.policy.shortlist
        if size is None:
            is_local = config.llm.backend == "transformers" and not self.session.has_custom_engine
            size = _SHORTLIST if is_local or listed > _MOST_LISTED else 0
        if not (self.prior and 0 < size < listed):
            return {}
        odds = self.prior(questions.nodes)
        if questions.space.other is not None:  # It is always offered, besides the others.
            odds[:, questions.space.other] = np.inf
            size += 1
        offered = np.sort(np.argsort(-odds, axis=1, kind="stable")[:, :size])
        return dict(zip(questions.nodes.tolist(), offered.tolist(), strict=True))
