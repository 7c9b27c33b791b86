"""The strategy of every policy but `cascade`: each selected node gets a trajectory of its own."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from graphreact_ray.cascade.teachers.asking import Asking
from graphreact_ray.cascade.teachers.readings import Readings
from graphreact_ray.cascade.teachers.trajectories import Trajectories, class_bias
from graphreact_ray.errors import BudgetSpent
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.labels.people import WAS_LABELLED_BEFORE_AUDIT
from graphreact_ray.run.plan import Plan
from graphreact_ray.student.learning import Learner


def ask(session: Session, plan: Plan, learner: Learner, asking: Asking) -> None:
    """After `reclass`, the nodes that it left open are asked about again."""
    free = np.setdiff1d(plan.nodes, list(learner.people.nodes(WAS_LABELLED_BEFORE_AUDIT)))
    again = learner.store.class_history().left_open.nodes
    nodes = asking.unasked(free, plan.config.run.retry_failed, again)
    if not len(free if plan.reads_groups else nodes):  # Groups may have left second looks to be taken.
        return
    teacher = trajectories(session, plan, learner, "Labelling", len(nodes))
    teacher = replace(teacher, job=replace(teacher.job, predicts=True))
    asking.collect_submitted(teacher)
    teacher.ask(asking, asking.unasked(nodes, plan.config.run.retry_failed, again))
    with suppress(BudgetSpent):  # Every node has an answer.
        teacher.follow_up(asking, free)


def trajectories(session: Session, plan: Plan, learner: Learner, title: str, upcoming: int = 0) -> Trajectories:
    job = Job.of(title, plan, learner.store)
    bias = class_bias(session, job, learner.store, lambda: learner.in_task(Learner.class_shares), upcoming)
    if plan.reads_groups:
        return Readings(session, replace(job, bias=bias), referee=learner.prior_of)
    return Trajectories(session, replace(job, bias=bias))
