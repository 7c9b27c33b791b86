"""A cascade's stages in order: a prior for every node, a teacher's answers, and a student that spreads them."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.config.schema import RECORDED
from graphreact_ray.errors import RunError
from graphreact_ray.execution.session import Session
from graphreact_ray.runs.answers import CASCADE_FOLDER, Answers
from graphreact_ray.runs.parts import PREDICTIONS, TRACES, Part
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.stored_run import METRICS, Run
from graphreact_ray.storage import fingerprint
from graphreact_ray.strategies.cascade.asking import Asking
from graphreact_ray.strategies.cascade.teachers import RecordedTeacher, TrajectoryTeacher
from graphreact_ray.strategies.student import stored
from graphreact_ray.strategies.student.features import FeatureReader
from graphreact_ray.strategies.student.fitting import fit_student
from graphreact_ray.strategies.student.model import Examples, Student
from graphreact_ray.strategies.student.noise import remove_class_bias
from graphreact_ray.strategies.student.prior_stage import find_prior, sample_nodes
from graphreact_ray.strategies.student.smoothing import smoothed_store
from graphreact_ray.strategies.student.spreading import Spreader
from graphreact_ray.strategies.student.verdict import teacher_warnings

logger = logging.getLogger(__name__)
_STUDENT_VERSION = 1  # Raise it when the same answers would give another student, so that two never share a run.


class CascadeLabelling:
    """Only the answers cannot be made again. The predictions are, whenever what they rest on has changed."""

    def __init__(self, session: Session, plan: Plan, run: Run) -> None:
        self._session = session
        self._plan = plan
        self._run = run
        self._folder = run.folder / CASCADE_FOLDER
        self._compute = session.compute(plan)
        self._constants = stored.read_constants(self._folder)
        self._summary: dict[str, Any] = {}

    def label(self) -> dict[str, Any]:
        """Returns entries for `metrics.json`."""
        self._folder.write_json(stored.CONSTANTS, self._constants.model_dump())
        if not self._run.folder.exists(METRICS):  # Smoothing comes first, so that no engine waits for it.
            self._features.prior.save(self._folder, stored.PRIOR)
        asked = self._ask()
        self._session.done_asking()
        answers = Answers.of_rows(asked.predictions, len(self._run.manifest.classes))
        _report_failures(asked, answers)
        counts = {"asked": len(asked.predictions), "answered": len(answers.nodes)}
        before = self._folder.read_json(stored.SUMMARY) if self._folder.exists(stored.SUMMARY) else {}
        if self._is_finished() and counts.items() <= before.items():
            return _metrics(before)
        self._run.folder.delete(METRICS)
        student = self._fit(answers)
        inputs = fingerprint(_STUDENT_VERSION, self._constants.model_dump(), self._plan.evidence.digests, counts)
        if before.get("inputs") != inputs:
            self._run.folder.delete(PREDICTIONS)
            self._run.folder.delete(TRACES)
        self._summary |= counts | {"inputs": inputs}
        self._folder.write_json(stored.SUMMARY, self._summary)
        spreader = Spreader(self._features, student, self._run.parts(), self._plan.evidence.labels)
        spreader.spread(self._compute, self._plan.nodes, asked)
        return _metrics(self._summary)

    def llm_teacher(self) -> TrajectoryTeacher:
        return TrajectoryTeacher(self._session, self._plan, self._run, lambda nodes: self._features.read(nodes).prior)

    @cached_property
    def _features(self) -> FeatureReader:
        prior, summary = find_prior(self._compute, self._plan, self._constants, self._run.folder)
        self._summary |= summary
        hops = self._constants.smoothing.hops
        smoothed = smoothed_store(self._compute, self._plan.graph, summary["smoothing"], hops, self._run.folder)
        return FeatureReader(self._compute.client, smoothed, prior)

    def _ask(self) -> Part:
        config = self._plan.config
        asking = Asking(self._plan, self._run)
        if self._plan.evidence.answers:
            recorded = RecordedTeacher(self._plan.evidence.answers, self._compute.client, self._run)
            if config.policy.teacher == RECORDED:
                asking.spend_budget(recorded, self._constants.rounds)
            else:
                asking.take_all(recorded)
        if self._plan.asks_llm:
            if config.run.retry_failed:
                asking.retry_failed(self.llm_teacher())
            asking.spend_budget(self.llm_teacher(), self._constants.rounds)
        return asking.asked

    def _is_finished(self) -> bool:
        return self._run.folder.exists(METRICS) and not self._run.parts().unfinished(self._plan.nodes, False)

    def _fit(self, answers: Answers) -> Student:
        """Fit the student, and store what `explain` and the metrics say of it."""
        graph = self._plan.graph
        labels = self._plan.evidence.labels
        read = self._features.read
        one_hot = np.array(list(labels.values()), int)[:, None] == np.arange(len(graph.manifest.classes))
        known = Examples(read(np.array(list(labels), int)), one_hot.astype(np.float32))
        taught = Examples(read(answers.nodes), remove_class_bias(answers.probabilities))
        sample = sample_nodes(graph, self._constants.prior) if len(answers.nodes) or labels else answers.nodes
        student = fit_student(self._features.prior, read(sample), taught, known, self._constants)

        said = answers.probabilities.argmax(1)
        self._folder.write_table(stored.ANSWERS, pa.table({"node_index": answers.nodes, "answer": said}))
        weight = student.teacher_weight
        self._summary["llm_trust"] = weight if len(said) else None
        self._summary["warnings"] = teacher_warnings(graph.manifest, said, taught.nodes.prior.argmax(1), weight)
        return student


def _metrics(summary: dict[str, Any]) -> dict[str, Any]:
    figures = {key: value for key, value in summary.items() if key not in ("inputs", "warnings")}
    return {"warnings": summary.get("warnings", []), "cascade": figures}


def _report_failures(asked: Part, answers: Answers) -> None:
    failed = len(asked.predictions) - len(answers.nodes)
    if not failed:
        return
    first = asked.predictions["error"].drop_null()[0]
    if not len(answers.nodes) and failed > 1:
        raise RunError(
            f"Every trajectory failed, the first with: {first}. Remove the cause and add run.retry_failed=true."
        )
    logger.warning("%d trajectories failed, so their nodes get spread labels. The first error: %s", failed, first)
