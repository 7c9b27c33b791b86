"""Asking the LLM about clusters: to name one, to describe it, and whether two are the same."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphreact_ray.cascade.aside import ask_aside
from graphreact_ray.errors import RunError
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.llm.protocol import Choose, Generate, Request
from graphreact_ray.reasoning.ports import NO_TARGET
from graphreact_ray.reasoning.prompts import Prompts

YES_OR_NO = ["yes", "no"]
_TOKENS = {"name_class": 10, "describe_class": 28}


@dataclass(frozen=True)
class Question:
    template: str
    notes: list[str]
    words: str = ""

    def request(self, prompts: Prompts) -> Request:
        prompt = prompts.build(self.template, NO_TARGET, self.notes, self.words)
        return (
            Generate(prompt, _TOKENS[self.template]) if self.template in _TOKENS else Choose(prompt, tuple(YES_OR_NO))
        )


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
        self.job = replace(self.job, title=title, round=self.job.round + 1)
        prompts = self.job.prompts()
        outcomes = ask_aside(self.session, self.job, [question.request(prompts) for question in questions])
        errors = [each.error for each in outcomes if each.error]
        if errors and not any(each.probabilities for each in outcomes):
            raise RunError(f"Every question failed. The first error: {errors[0]}. Remove the cause, and try again.")
        return [Reply(each.text, each.probabilities[0]) if each.probabilities else None for each in outcomes]
