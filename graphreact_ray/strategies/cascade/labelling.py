"""A cascade's stages in order: a prior for every node, a teacher's answers, and a student that spreads them."""

from typing import Any

from graphreact_ray.config.schema import RECORDED
from graphreact_ray.execution.session import Session
from graphreact_ray.runs.answers import SUMMARY, Answers
from graphreact_ray.runs.parts import PREDICTIONS, TRACES, Part
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.stored_run import METRICS, Run
from graphreact_ray.storage import fingerprint
from graphreact_ray.strategies.cascade.asking import Asking
from graphreact_ray.strategies.cascade.failures import check_failures, failure_warnings
from graphreact_ray.strategies.cascade.teachers import RecordedTeacher, TrajectoryTeacher
from graphreact_ray.strategies.student.stage import StudentStage

_STUDENT_VERSION = 2  # Raise it when the same answers would give another student, so that two never share a run.


class CascadeLabelling:
    """Only the answers cannot be made again. The predictions are, whenever what they rest on has changed."""

    def __init__(self, session: Session, plan: Plan, run: Run) -> None:
        self._session = session
        self._plan = plan
        self._run = run
        self._stage = StudentStage(session.compute(plan.graph), run, plan.evidence, plan.nodes)

    def label(self) -> dict[str, Any]:
        """Returns entries for `metrics.json`."""
        stage = self._stage
        folder = self._run.folder
        if not folder.exists(METRICS):  # Smoothing comes first, so that no engine waits for it.
            stage.store_prior()
        asked = self._ask()
        self._session.done_asking()
        answers = Answers.of_rows(asked.predictions, stage.classes)
        check_failures(asked, self._plan.config.run)
        counts = _counts(asked, answers)
        before = folder.read_json(SUMMARY) if folder.exists(SUMMARY) else {}
        if self._is_finished() and counts.items() <= before.items():
            return _metrics(before, asked)
        folder.delete(METRICS)
        fitted = stage.fit(answers)
        inputs = fingerprint(_STUDENT_VERSION, stage.constants.model_dump(), self._plan.evidence.digests, counts)
        if before.get("inputs") != inputs:
            folder.delete(PREDICTIONS)
            folder.delete(TRACES)
        summary = stage.summary | counts | {"inputs": inputs}
        folder.write_json(SUMMARY, summary)
        stage.spread(fitted, asked)
        return _metrics(summary, asked)

    def llm_teacher(self) -> TrajectoryTeacher:
        return TrajectoryTeacher(
            self._session, self._plan, self._run, lambda nodes: self._stage.features.read(nodes).prior
        )

    def _ask(self) -> Part:
        config = self._plan.config
        rounds = self._stage.constants.rounds
        asking = Asking(self._plan, self._run, self._stage.known)
        if self._plan.evidence.answers:
            recorded = RecordedTeacher(self._plan.evidence.answers, self._stage.compute.client, self._run)
            if config.policy.teacher == RECORDED:
                asking.spend_budget(recorded, rounds)
            else:
                asking.take_all(recorded)
        if self._plan.asks_llm:
            if config.run.retry_failed:
                asking.retry_failed(self.llm_teacher())
            asking.spend_budget(self.llm_teacher(), rounds)
        return asking.asked

    def _is_finished(self) -> bool:
        return self._run.folder.exists(METRICS) and not self._run.parts().unfinished(self._plan.nodes, False)


def refit(stage: StudentStage) -> dict[str, Any]:
    """Write a draft's predictions from the answers that the run holds. Returns entries for `metrics.json`."""
    stage.store_prior()
    asked = stage.run.asked()
    answers = Answers.of_rows(asked.predictions, stage.classes)
    stage.spread(stage.fit(answers), asked)
    summary = stage.summary | _counts(asked, answers)
    stage.run.current.write_json(SUMMARY, summary)
    return _metrics(summary, asked)


def _counts(asked: Part, answers: Answers) -> dict[str, int]:
    return {"asked": len(asked.predictions), "answered": len(answers.nodes)}


def _metrics(summary: dict[str, Any], asked: Part) -> dict[str, Any]:
    figures = {key: value for key, value in summary.items() if key not in ("inputs", "warnings")}
    return {"warnings": [*failure_warnings(asked), *summary.get("warnings", [])], "cascade": figures}
