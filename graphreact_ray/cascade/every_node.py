"""The strategy of every policy but `cascade`: each selected node gets a trajectory of its own."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.cascade.teachers.asking import Asking
from graphreact_ray.cascade.teachers.readings import Readings
from graphreact_ray.cascade.teachers.trajectories import Trajectories, class_bias
from graphreact_ray.errors import BudgetSpent
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.labels.annotations import HAS_LABEL
from graphreact_ray.pipeline.resolving import label_all
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.store import ANNOTATIONS, Store
from graphreact_ray.student.learning import Learner
from graphreact_ray.student.saved import Fitted

_ANSWERS_IMITATED = 20_000  # More teach a linear student nothing.


def ask(session: Session, plan: Plan, learner: Learner, asking: Asking) -> None:
    """After `reclass`, the nodes that it left open are asked about again."""
    free = np.setdiff1d(plan.nodes, list(learner.people.unaudited))
    again = learner.store.class_history().left_open.nodes
    nodes = asking.unasked(free, plan.config.run.retry_failed, again)
    if not len(free if plan.reads_groups else nodes):  # Groups may have left second looks to be taken.
        return
    teacher = trajectories(session, plan, learner, "Labelling", len(nodes))
    teacher = replace(teacher, job=replace(teacher.job, predicts=True))
    asking.collect_submitted(teacher)
    teacher.ask(asking, asking.unasked(nodes, plan.config.run.retry_failed, again))
    if isinstance(teacher, Readings):
        with suppress(BudgetSpent):  # Every node has an answer.
            teacher.follow_up(asking, free)


def trajectories(session: Session, plan: Plan, learner: Learner, title: str, upcoming: int = 0) -> Trajectories:
    job = Job.of(title, plan, learner.store)
    bias = class_bias(session, job, learner.store, lambda: learner.in_task(Learner.class_shares), upcoming)
    if plan.reads_groups:
        return Readings(session, replace(job, bias=bias), referee=learner.prior_of)
    return Trajectories(session, replace(job, bias=bias))


def fit(learner: Learner) -> tuple[Fitted, pa.Table]:
    some = np.sort(np.random.default_rng(0).permutation(learner.nodes)[:_ANSWERS_IMITATED])
    answers = learner.store.parts().rows_of(ANNOTATIONS, some, learner.nodes)
    return learner.in_task(Learner.fit, answers.filter(HAS_LABEL), True)


def label(learner: Learner, out: Store) -> dict[str, Any]:
    """The answers stand until a review teaches something, or some are open. An audit alone changes only confidence."""
    people = learner.people
    needs_student = people.has_taught or people.open or learner.store.class_history().meanings
    label_all(learner, fit(learner) if needs_student else None, out)
    return {}
