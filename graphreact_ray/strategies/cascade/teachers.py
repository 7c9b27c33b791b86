"""Teachers: anything that gives class probabilities for nodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from graphreact_ray.config.schema import RECORDED
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.reasoning.ports import Node
from graphreact_ray.reasoning.trace import Answer, Step
from graphreact_ray.runs.answers import Answers
from graphreact_ray.runs.parts import NodeResult, part_size
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.runtime.event_loop import block_on

_SHORTLIST = 10
_MOST_LISTED = 100
_RECORDED_A_PART = 8192


class Teacher(Protocol):
    def can_answer(self, nodes: np.ndarray) -> np.ndarray:
        """Those of the nodes that it may be asked about."""
        ...

    def answer(self, nodes: np.ndarray, subfolder: str, upcoming: int) -> None:
        """Commit a row for each node to a subfolder of the run. About `upcoming` more questions will follow."""
        ...


@dataclass(frozen=True)
class TrajectoryTeacher:
    """An LLM that follows `policy.teacher`, on any engine."""

    session: Session
    plan: Plan
    run: Run
    prior: Callable[[np.ndarray], np.ndarray]  # the class probabilities of some nodes

    def can_answer(self, nodes: np.ndarray) -> np.ndarray:
        return nodes

    def answer(self, nodes: np.ndarray, subfolder: str, upcoming: int) -> None:
        job = Job.of("Asking", self.plan, self.run, subfolder)
        job = replace(job, parts=replace(job.parts, size=part_size(len(nodes))))  # A round is never resumed.
        self.session.execute(self.with_shortlists(job, nodes), nodes, upcoming)

    def with_shortlists(self, job: Job, nodes: np.ndarray) -> Job:
        """A shortlist is in the order of the classes, which hides the prior's ranking from the teacher."""
        size = self._shortlist_size()
        if not 0 < size < len(self.plan.graph.manifest.classes):
            return job
        odds = self.prior(nodes)
        if self.run.other is not None:  # It is always offered, besides the others.
            odds[:, self.run.other] = np.inf
            size += 1
        likeliest = np.sort(np.argsort(-odds, axis=1, kind="stable")[:, :size])
        return replace(job, shortlists=dict(zip(nodes.tolist(), likeliest.tolist(), strict=True)))

    def _shortlist_size(self) -> int:
        """A shortlist can miss the true class. A served model reads a list of some dozens from its cache instead."""
        config = self.plan.config
        if config.policy.shortlist is not None:
            return config.policy.shortlist
        is_local = config.llm.backend == "transformers" and not self.session.has_custom_engine
        return _SHORTLIST if is_local or len(self.plan.graph.manifest.classes) > _MOST_LISTED else 0


@dataclass(frozen=True)
class RecordedTeacher:
    """`evidence.answers`. Those that are used are copied into the run."""

    answers: Answers
    client: GraphClient
    run: Run

    def can_answer(self, nodes: np.ndarray) -> np.ndarray:
        return nodes[np.isin(nodes, self.answers.nodes)]

    def answer(self, nodes: np.ndarray, subfolder: str, upcoming: int) -> None:
        parts = self.run.parts(subfolder)
        for number, start in enumerate(range(0, len(nodes), _RECORDED_A_PART)):
            parts.commit(number, parts.tabulate(self._results(nodes[start : start + _RECORDED_A_PART])))

    def _results(self, nodes: np.ndarray) -> list[NodeResult]:
        ids = block_on(self.client.ids(nodes)).tolist()
        rows = self.answers.probabilities[np.searchsorted(self.answers.nodes, nodes)]
        classes = self.run.manifest.classes
        return [
            NodeResult(Node(node, name, "", ""), [Step(RECORDED, classes[row.argmax()])], Answer(row))
            for node, name, row in zip(nodes.tolist(), ids, rows, strict=True)
        ]
