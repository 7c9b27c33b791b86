"""Asking the LLM about clusters: to name one, to describe it, and whether two are the same.

Each question takes the place of a node's trajectory in a small run. So it has a run's backends and caps.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.errors import BudgetSpent, RunError
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.labels.annotations import HAS_LABEL, aligned
from graphreact_ray.llm.protocol import Choose, Generate
from graphreact_ray.reasoning.ports import Answer
from graphreact_ray.reasoning.trajectory import Trajectory
from graphreact_ray.run.store import ANNOTATIONS, TRACES

YES_OR_NO = ["yes", "no"]
_TOKENS = {"name_class": 10, "describe_class": 28}


@dataclass(frozen=True)
class Question:
    template: str
    notes: list[str]
    words: str = ""


@dataclass(frozen=True)
class Reply:
    """The LLM's reply about clusters. If the question failed or was not asked, it has no text and even odds."""

    text: str = ""
    yes: float = 0.5


@dataclass
class ClusterNamer:
    session: Session
    job: Job | None  # None where the LLM is not asked
    left: int  # how many more questions may be asked
    unanswered: int = 0

    def ask(self, title: str, questions: Sequence[Question], reserved: int = 0) -> list[Reply]:
        """Ask the first of the questions, as many as the budget allows while it keeps `reserved` for later.

        Every question gets a `Reply`, which is empty if it was not answered.
        """
        count = max(0, min(len(questions), self.left - reserved, self.job.plan.graph.manifest.nodes)) if self.job else 0
        replies = self._replies(title, questions[:count]) if count else []
        self.left -= count
        self.unanswered += len(questions) - len(list(filter(None, replies)))
        return [reply or Reply() for reply in [*replies, *[None] * (len(questions) - count)]]

    def _replies(self, title: str, questions: Sequence[Question]) -> list[Reply | None]:
        assert self.job
        self.job = job = replace(self.job, title=title, round=self.job.round + 1, policy=partial(_answer, questions))
        nodes = np.arange(len(questions))
        with suppress(BudgetSpent):
            self.session.execute(job, job.parts.split(nodes, np.arange(job.plan.graph.manifest.nodes)))
        rows, steps = (job.parts.whole(kind).filter(pc.field("round") == job.round) for kind in (ANNOTATIONS, TRACES))
        if rows and not rows.filter(HAS_LABEL):
            raise RunError(
                f"Every question failed, the first with: {rows['error'][0]}. Remove the cause, and try again."
            )
        found = zip(
            aligned(steps, nodes)["output"].to_pylist(), aligned(rows, nodes)["probabilities"].to_pylist(), strict=True
        )
        return [odds and Reply(text, odds[0]) for text, odds in found]


async def _answer(questions: Sequence[Question], trajectory: Trajectory) -> Answer:
    question = questions[trajectory.node.index]
    setting = trajectory.setting
    prompt = setting.prompts.build(question.template, trajectory.node, question.notes, question.words)
    if question.template in _TOKENS:
        reply = await trajectory.ask(Generate(prompt, _TOKENS[question.template]))
    else:
        reply = await trajectory.ask(Choose(prompt, tuple(YES_OR_NO)))
    trajectory.record(question.template, reply.text.strip(), reply=reply)
    return Answer(np.full(2, 0.5) if reply.scores is None else np.exp(reply.scores))
