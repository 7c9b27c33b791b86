"""Policy `cascade`: a teacher answers for a few nodes, and a student labels all. `docs/method.md` explains it."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import RECORDED, PolicyConfig, RunConfig
from graphreact_ray.errors import BudgetSpent, RunError
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.labels.annotations import ASKED, HAS_LABEL, latest
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.store import ANNOTATIONS, COSTS, METRICS, TRACES, Store, spent_tokens
from graphreact_ray.selection.questions import question_order, round_size
from graphreact_ray.strategies.labelling import label_all
from graphreact_ray.students.learning import Learner
from graphreact_ray.students.saved import Fitted
from graphreact_ray.teachers.asking import Asking
from graphreact_ray.teachers.interface import TEACHERS, Recording, Teacher
from graphreact_ray.teachers.trajectories import Trajectories

_RETRY = "Remove the cause and add run.retry_failed=true."


def ask(session: Session, plan: Plan, learner: Learner, asking: Asking) -> None:
    """No node is asked about twice, unless its question failed."""
    policy = plan.config.policy
    order = question_order(plan.nodes, plan.config.select.seed, learner.people.teaching)
    teacher: Teacher = Recording(plan.evidence.answers)
    if policy.teacher != RECORDED:  # Beside another teacher, recorded answers are all taken, and are free.
        recording, teacher = teacher, TEACHERS.get(policy.teacher, Teacher)()
        asking.collect_submitted(teacher)
        asking.ask(recording, recording.can_answer(asking.unasked(order)))
    if plan.policy:
        teacher = trajectories(session, plan, learner, "Asking")
    with suppress(BudgetSpent):
        if plan.config.run.retry_failed and policy.asks:
            failed = np.asarray(asking.asked().filter(~HAS_LABEL)["node_index"])
            asking.ask(teacher, teacher.can_answer(failed))
        while policy.asks:
            fresh = teacher.can_answer(asking.unasked(order))
            costs = _costs(asking, policy)
            size = round_size(policy, len(fresh) + len(costs), costs)
            if size <= 0:
                break
            is_last = size == len(fresh) or len(costs) + size >= policy.node_budget
            asking.ask(teacher, fresh[:size], upcoming=0 if is_last else size)
    _check_failures(asking.asked(), plan.config.run)


def trajectories(session: Session, plan: Plan, learner: Learner, title: str) -> Trajectories:
    """No calibration comes first: the student removes the class bias from the answers."""
    if not learner.store.folder.exists(METRICS):
        _ = learner.features  # Smoothing comes first, so that no engine waits for it.
    return Trajectories(session, Job.of(title, plan, learner.store), lambda nodes: learner.features.read(nodes).prior)


def fit(learner: Learner) -> tuple[Fitted, pa.Table]:
    """An answer counts only through the student, which errs less often."""
    answers = learner.store.parts().whole(ANNOTATIONS, ["node_index", "label", "probabilities"])
    return learner.fit(latest(answers.filter(HAS_LABEL)), uses_own_answers=False)


def label(learner: Learner, out: Store) -> dict[str, Any]:
    """Returns entries for `metrics.json`."""
    label_all(learner, fit(learner), out)
    asked = latest(out.parts().whole(ANNOTATIONS, ["node_index", "error", "purpose"]))
    failed, questions, first = _failures(asked)
    told = f"{failed:,} of {questions:,} questions failed, and taught nothing. The first error: {first} {_RETRY}"
    warnings = [told] * bool(failed) + learner.summary["warnings"]
    return {"cascade": learner.summary | {"asked": len(asked), "answered": len(asked) - failed, "warnings": warnings}}


def _costs(asking: Asking, policy: PolicyConfig) -> np.ndarray:
    """The tokens spent on each node that counts towards the budget."""
    asked = asking.asked()
    steps = asking.parts.whole(TRACES, ["node_index", *COSTS])
    tokens = spent_tokens({name: np.asarray(steps[name]) for name in COSTS})
    size = asking.graph.manifest.nodes
    counted = asked if policy.teacher == RECORDED else asked.filter(pc.field("purpose") == ASKED)
    return np.bincount(np.asarray(steps["node_index"]), tokens, size)[np.asarray(counted["node_index"])]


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
