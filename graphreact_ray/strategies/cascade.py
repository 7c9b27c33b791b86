"""Policy `cascade`: teachers answer for a few nodes, and a student labels all. `docs/method.md` explains it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import RECORDED, RunConfig
from graphreact_ray.errors import BudgetSpent, RunError
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.labels.annotations import ASKED, HAS_LABEL, IS_OPEN, OPENING, among, latest_of_each, said_by
from graphreact_ray.runs.ledger import costs_by_node
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.store import ANNOTATIONS, METRICS, Store
from graphreact_ray.selection.questions import (
    RANDOM_START,
    affordable,
    pool_size,
    question_order,
    reopened,
    round_around,
    trust_needed,
)
from graphreact_ray.strategies.forecast import next_questions
from graphreact_ray.strategies.labelling import by_doubt, label_all
from graphreact_ray.students.learning import Learner
from graphreact_ray.students.saved import Fitted
from graphreact_ray.teachers.asking import Asking
from graphreact_ray.teachers.interface import TEACHERS, Teacher
from graphreact_ray.teachers.recording import named, recordings
from graphreact_ray.teachers.trajectories import Trajectories

_RETRY = "Remove the cause and add run.retry_failed=true."
_SAID = ["node_index", "label", "probabilities", "by", "kind", "purpose", "round", "stop_reason", "error", *OPENING]


def ask(session: Session, plan: Plan, learner: Learner, asking: Asking) -> None:
    """No teacher is asked about a node twice, unless its question failed or the classes have changed."""
    policy = plan.config.policy
    order = question_order(plan.nodes, plan.config.select.seed, learner.people.teaching)
    answers = plan.evidence.answers
    if answers and not plan.evidence.names_teachers:
        answers = named(answers, asking.parts.whole(ANNOTATIONS, _SAID))
    recorded = recordings(answers)
    teachers: list[Teacher] = [*recorded]
    own = said_by(*(teacher.name for teacher in teachers))
    # Beside another teacher, recorded answers are all taken, and are free.
    taken = asking.asked(own)["node_index"] if policy.teacher == RECORDED else order
    for recording in recorded:
        asking.ask(recording, np.intersect1d(recording.differs_from(asking.asked(said_by(recording.name))), taken))
    if not policy.asks:
        return
    last = order[:0]
    if policy.teacher != RECORDED:
        teachers = [trajectories(session, plan, learner, "Asking") if plan.policy else TEACHERS[policy.followed]()]
        own = said_by(teachers[0].name) & (pc.field("purpose") == ASKED)
        order = order[~np.isin(order, asking.asked(said_by(teachers[0].name) & ~own)["node_index"])]
        if not plan.evidence.names_teachers:  # Those answers may be this very teacher's.
            last = np.asarray(answers["node_index"])
    with suppress(BudgetSpent):
        asking.collect_submitted(teachers[0])
        if plan.config.run.retry_failed:
            failed = np.asarray(asking.asked(own).filter(~HAS_LABEL)["node_index"])
            asking.ask(teachers[0], teachers[0].can_answer(failed))
        order = order[np.isin(order, np.concatenate([teacher.can_answer(order) for teacher in teachers]))]
        _Rounds(plan, learner, asking, teachers, own, order, last).ask()
    _check_failures(asking.asked(own), plan.config.run)


@dataclass
class _Rounds:
    plan: Plan
    learner: Learner
    asking: Asking
    teachers: list[Teacher]  # Only a recording has several.
    own: pc.Expression  # the annotations that count towards the budget
    order: np.ndarray  # the nodes that may be asked about, at random
    last: np.ndarray  # those that wait for all others

    def ask(self) -> None:
        config = self.plan.config
        is_capped = bool(self.plan.policy) and config.policy.is_capped
        ranking = lru_cache(1)(self._ranking)
        while True:
            asked = np.asarray(self.asking.asked(self.own)["node_index"])
            urgent, repeats = self._left_open()
            fresh = urgent if len(urgent) else self.order[~np.isin(self.order, asked)]
            size = wanted = min(config.policy.node_budget - len(asked) - repeats, len(fresh))
            if is_capped:
                size = affordable(
                    config.policy, wanted, *costs_by_node(self.learner.store, self.teachers[0].name, asked)
                )
            if size <= 0:
                return
            if size < len(fresh) and not len(urgent):
                begins, ends = round_around(len(asked), config.llm.batch)
                ranked = ranking(begins, ends)
                fresh = ranked[~np.isin(ranked, asked)]
                fresh = fresh[np.argsort(np.isin(fresh, self.last), kind="stable")]
                size = min(size, ends - len(asked))
            upcoming = min(size, wanted - size) if is_capped else wanted - size
            for teacher in self.teachers:
                self.asking.ask(teacher, teacher.can_answer(fresh[:size]), upcoming)

    def _left_open(self) -> tuple[np.ndarray, int]:
        """The nodes that come first after `reclass`, and how many questions have been put a second time."""
        left_open = self.learner.store.class_history().left_open
        if self.plan.config.policy.teacher == RECORDED or not left_open.round:
            return self.order[:0], 0
        rows = self.asking.parts.whole(ANNOTATIONS, _SAID).filter(self.own)
        answered = rows.filter(HAS_LABEL)["node_index"]
        done = rows.filter((pc.field("round") >= left_open.round) | (HAS_LABEL & ~IS_OPEN))["node_index"]
        urgent = reopened(left_open, done.to_pylist())
        return urgent[np.isin(urgent, self.order)], len(answered) - len(answered.unique())

    def _ranking(self, begins: int, ends: int) -> np.ndarray:
        """The nodes in the order for one round, from what was known when it began.

        A teacher that knows no better than the student is most often wrong where the student is in doubt. So its
        questions stay random.
        """
        learner = self.learner
        rows = self.asking.parts.whole(ANNOTATIONS, _SAID).sort_by(
            [("round", "ascending"), ("node_index", "ascending")]
        )
        earlier = np.asarray(rows.filter(self.own)["node_index"].unique())[:begins]
        rows = rows.filter(HAS_LABEL & (~self.own | among(earlier)))
        if begins + len(rows.filter(~self.own)) < RANDOM_START or not rows:
            return self.order
        fitted = learner.in_task(_student_if_trusted, rows, [each.name for each in self.teachers], begins)
        if not fitted:
            return self.order
        pool, rest = np.split(self.order[~np.isin(self.order, earlier)], [pool_size(ends)])
        return np.concatenate([by_doubt(learner, fitted, pool, rows), rest])


def _student_if_trusted(learner: Learner, rows: pa.Table, teachers: list[str], asked: int) -> Fitted | None:
    weighed = learner.panel(rows).weighed
    trusts = [weighed.teachers[name].trust for name in teachers if name in weighed.teachers]
    return None if asked and max(trusts, default=0) <= trust_needed(asked) else learner.student(weighed)


def trajectories(session: Session, plan: Plan, learner: Learner, title: str) -> Trajectories:
    """No calibration comes first: the student removes the class bias from the answers."""
    if not learner.store.folder.exists(METRICS):
        _ = learner.features  # Smoothing comes first, so that no engine waits for it.
    return Trajectories(session, Job.of(title, plan, learner.store), lambda nodes: learner.features.read(nodes).prior)


def fit(learner: Learner) -> tuple[Fitted, pa.Table]:
    return learner.in_task(Learner.fit, learner.store.parts().whole(ANNOTATIONS, _SAID).sort_by("round"), False)


def label(learner: Learner, out: Store) -> dict[str, Any]:
    """Returns entries for `metrics.json`."""
    fitted, memory = fit(learner)
    label_all(learner, (fitted, memory), out)
    rows = out.parts().whole(ANNOTATIONS, ["node_index", "error", "purpose", "by"])
    asked = pa.concat_tables([rows[:0], *latest_of_each(rows).values()])
    failed, questions, first = _failures(asked)
    told = f"{failed:,} of {questions:,} questions failed, and taught nothing. The first error: {first} {_RETRY}"
    counts = {"asked": len(asked), "answered": len(asked) - failed}
    counts["warnings"] = [told] * bool(failed) + learner.summary["warnings"]
    return {"cascade": learner.summary | counts | {"next": next_questions(out, fitted.manifest.teachers)}}


def _check_failures(asked: pa.Table, limits: RunConfig) -> None:
    """Their nodes still get labels, so nothing else would show it."""
    failed, questions, first = _failures(asked)
    if failed == len(asked) > 1:
        raise RunError(f"Every trajectory failed, the first with: {first} {_RETRY}")
    if failed > max(1, limits.max_failure_rate * questions):
        raise RunError(
            f"{failed:,} of {questions:,} questions failed, above run.max_failure_rate={limits.max_failure_rate:g}. "
            f"The first error: {first} The answers are kept. {_RETRY} To do without them, set run.max_failure_rate=1."
        )


def _failures(asked: pa.Table) -> tuple[int, int, str]:
    """How many failed, how many were asked, and the first error."""
    errors = asked["error"].drop_null()
    first = f"{str(errors[0]).rstrip('.')}." if len(errors) else ""
    return len(errors), len(asked.filter(pc.field("purpose") == ASKED)), first
