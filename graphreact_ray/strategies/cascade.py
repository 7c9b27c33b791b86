"""Policy `cascade`: teachers answer for a few nodes, and a student labels all. `docs/method.md` explains it."""

from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import RECORDED, RunConfig
from graphreact_ray.errors import BudgetSpent, RunError
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.labels.annotations import ASKED, HAS_LABEL, among, latest
from graphreact_ray.runs.ledger import costs_by_node
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.store import ANNOTATIONS, METRICS, Store
from graphreact_ray.selection.questions import RANDOM_START, affordable, pool_size, question_order, round_around
from graphreact_ray.strategies.forecast import next_questions
from graphreact_ray.strategies.labelling import by_doubt, label_all
from graphreact_ray.students.learning import Learner
from graphreact_ray.students.saved import Fitted
from graphreact_ray.teachers.asking import Asking
from graphreact_ray.teachers.interface import TEACHERS, Teacher
from graphreact_ray.teachers.recording import named, recordings
from graphreact_ray.teachers.trajectories import Trajectories

_RETRY = "Remove the cause and add run.retry_failed=true."
_SAID = ["node_index", "label", "probabilities", "by", "kind", "purpose", "round", "stop_reason", "error"]


def ask(session: Session, plan: Plan, learner: Learner, asking: Asking) -> None:
    """No teacher is asked about a node twice, unless its question failed."""
    policy = plan.config.policy
    order = question_order(plan.nodes, plan.config.select.seed, learner.people.teaching)
    answers = plan.evidence.answers
    anonymous = np.zeros(0, np.int64)  # Their answers may be this very teacher's, so these nodes come last.
    if answers and not plan.evidence.names_teachers:
        answers = named(answers, asking.parts.whole(ANNOTATIONS, ["node_index", "label", "by", "purpose"]))
        anonymous = anonymous if policy.teacher == RECORDED else np.asarray(answers["node_index"])
    teachers: list[Teacher] = [*recordings(answers)]
    taken = order  # Beside another teacher, recorded answers are all taken, and are free.
    if policy.teacher == RECORDED:
        taken = np.asarray(asking.asked([teacher.name for teacher in teachers])["node_index"])
    for recording in recordings(answers):
        asking.ask(recording, np.intersect1d(recording.differs_from(asking.asked([recording.name])), taken))
    if not policy.asks:
        return
    if policy.teacher != RECORDED:
        teachers = [trajectories(session, plan, learner, "Asking") if plan.policy else TEACHERS[policy.followed]()]
    names = [teacher.name for teacher in teachers]
    with suppress(BudgetSpent):
        for teacher in teachers:
            asking.collect_submitted(teacher)
            if plan.config.run.retry_failed:
                failed = np.asarray(asking.asked([teacher.name]).filter(~HAS_LABEL)["node_index"])
                asking.ask(teacher, teacher.can_answer(failed))
        order = order[np.isin(order, np.concatenate([teacher.can_answer(order) for teacher in teachers]))]
        _ask_in_rounds(plan, learner, asking, teachers, order, anonymous)
    _check_failures(asking.asked(names), plan.config.run)


def _ask_in_rounds(
    plan: Plan, learner: Learner, asking: Asking, teachers: list[Teacher], order: np.ndarray, last: np.ndarray
) -> None:
    policy = plan.config.policy
    names = [teacher.name for teacher in teachers]
    ranking = cache(partial(_ranking, learner, names, order))
    while True:
        asked = np.asarray(asking.asked(names)["node_index"])
        fresh = order[~np.isin(order, asked)]
        wanted = min(policy.node_budget - len(asked), len(fresh))
        size = wanted
        if plan.policy and np.isfinite(policy.caps).any():
            size = affordable(policy, wanted, *costs_by_node(learner.store, names[0], asked))
        if size <= 0:
            return
        if size < len(fresh):
            begins, ends = round_around(len(asked), plan.config.llm.batch)
            ranked = ranking(begins, ends)
            fresh = ranked[~np.isin(ranked, asked)]
            fresh = fresh[np.argsort(np.isin(fresh, last), kind="stable")]
            size = min(size, ends - len(asked))
        for teacher in teachers:
            upcoming = wanted - size if size == wanted or not np.isfinite(policy.caps).any() else size
            asking.ask(teacher, teacher.can_answer(fresh[:size]), upcoming)


def _ranking(learner: Learner, names: list[str], order: np.ndarray, begins: int, ends: int) -> np.ndarray:
    """The nodes in the order for one round, from what was known when it began.

    A teacher that knows no better than the student is most often wrong where the student is in doubt. So its questions
    stay random.
    """
    rows = (
        learner.store.parts().whole(ANNOTATIONS, _SAID).sort_by([("round", "ascending"), ("node_index", "ascending")])
    )
    is_own = pc.field("by").isin(names)
    earlier = np.asarray(rows.filter(is_own)["node_index"].unique())[:begins]
    rows = rows.filter(HAS_LABEL & (~is_own | among(earlier)))
    if begins + len(rows.filter(~is_own)) < RANDOM_START or not rows:
        return order
    if begins:
        teachers = learner.panel(rows)[1].weigh().teachers
        if max((teachers[name].trust for name in names if name in teachers), default=0) < 0.5:
            return order
    pool, rest = np.split(order[~np.isin(order, earlier)], [pool_size(ends)])
    return np.concatenate([by_doubt(learner, learner.fit(rows, uses_own_answers=False)[0], pool, rows), rest])


def trajectories(session: Session, plan: Plan, learner: Learner, title: str) -> Trajectories:
    """No calibration comes first: the student removes the class bias from the answers."""
    if not learner.store.folder.exists(METRICS):
        _ = learner.features  # Smoothing comes first, so that no engine waits for it.
    return Trajectories(session, Job.of(title, plan, learner.store), lambda nodes: learner.features.read(nodes).prior)


def fit(learner: Learner) -> tuple[Fitted, pa.Table]:
    return learner.fit(learner.store.parts().whole(ANNOTATIONS, _SAID).sort_by("round"), uses_own_answers=False)


def label(learner: Learner, out: Store) -> dict[str, Any]:
    """Returns entries for `metrics.json`."""
    fitted, memory = fit(learner)
    label_all(learner, (fitted, memory), out)
    rows = out.parts().whole(ANNOTATIONS, ["node_index", "error", "purpose", "by"])
    asked = pa.concat_tables([rows[:0], *(latest(rows.filter(pc.field("by") == by)) for by in rows["by"].unique())])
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
