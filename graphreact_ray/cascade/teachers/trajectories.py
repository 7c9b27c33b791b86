"""The teacher that is an LLM: each node gets a trajectory, on any engine.

A model's class bias is measured on a sample. Removing all of it would even out the classes, so the part that their
sizes explain is left in. The sample depends on the graph alone, so a node's answer does not depend on which nodes
are labelled with it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.cascade.teachers.asking import Asker
from graphreact_ray.cascade.teachers.interface import Questions, Teacher
from graphreact_ray.errors import RunError
from graphreact_ray.execution.groups import Groups
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.labels.annotations import HAS_LABEL, latest
from graphreact_ray.reasoning.policies import direct
from graphreact_ray.run.instructions import classes_that_fit
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.store import ANNOTATIONS, CALIBRATION, Store

_SHORTLIST = 10
_FILE = "bias.json"
_FEWEST_NODES = 8  # The mean of fewer nodes says more about those nodes than about the model's bias.


@dataclass
class TrajectoryTeacher(Teacher):
    session: Session
    job: Job
    prior: Callable[[np.ndarray], np.ndarray] | None = None  # returns nodes' class probabilities, for shortlists

    @property
    def name(self) -> str:
        return str(self.job.plan.teacher)

    def ask(self, asker: Asker, nodes: np.ndarray, upcoming: int = 0) -> None:
        asker.ask(self, nodes, upcoming)

    def follow_up(self, asker: Asker, allowed: np.ndarray) -> bool:
        """Ask again about those of the `allowed` nodes that need it. Returns whether there were any."""
        return False

    def owed(self, allowed: np.ndarray) -> np.ndarray:
        """Estimate the tokens and the money that `follow_up` would take now."""
        return np.zeros(2)

    def submit(self, questions: Questions) -> Any:
        """With the Batch API, return a ticket, so that an interrupted round is resumed with the same nodes."""
        return "batch" if self.job.plan.config.llm.batch else None

    def collect(self, questions: Questions, ticket: Any) -> Iterable[pa.Table]:
        """Run the round's trajectories. The workers commit the answers, so that none passes through the driver."""
        job = replace(self.job, parts=questions.parts, round=questions.round, upcoming=questions.upcoming)
        if ticket:
            job = replace(job, in_batches=True, order=questions.order.tolist())
        self.session.execute(replace(job, shortlists=self._shortlists(questions)), questions.members)
        return ()

    def _shortlists(self, questions: Questions, groups: Groups | None = None) -> dict[int, list[int]]:
        """Return the classes to offer for each node, or nothing if all classes are offered.

        A shortlist can miss the true class. So by default a chat model, which can cache the list, sees as many classes
        as its context has room for. The members of one of the `groups` share a list. Each list is in the order of the
        classes, which hides the prior's ranking.
        """
        plan, other = self.job.plan, questions.space.other
        size, most = plan.config.policy.shortlist, len(questions.space)
        if size is None and (plan.spec.chats or self.session.has_custom_engine):
            size = most = max(
                _SHORTLIST, classes_that_fit(plan.space.classes, plan.evidence.descriptions, plan.config.llm.context)
            )
        elif size is None:
            size = _SHORTLIST
        if not (self.prior and 0 < size < len(questions.space) - (other is not None)):
            return {}
        odds = self.prior(questions.nodes)
        if other is not None:  # `policy.other` is always offered, on top of the shortlist.
            odds[:, other] = np.inf
            size += 1
        ranked = np.argsort(-odds, axis=1, kind="stable")[:, :size]
        shortlists: dict[int, list[int]] = {}
        for members in questions.nodes[:, None] if groups is None else groups.split(groups.nodes):
            in_turn = ranked[np.searchsorted(questions.nodes, members)].T.ravel().tolist()
            shortlists |= dict.fromkeys(members.tolist(), sorted(list(dict.fromkeys(in_turn))[:most]))
        return shortlists


def calibration_nodes(plan: Plan) -> np.ndarray:
    """Return the nodes on which the class bias is measured. There are none if calibration is off."""
    count = plan.graph.manifest.nodes
    size = min(plan.config.calibration.nodes, count)
    if not _strength(plan) or size < _FEWEST_NODES:
        return np.arange(0)
    return np.sort(np.random.default_rng([1, count]).permutation(count)[:size])


def class_bias(session: Session, job: Job, store: Store, shares: Callable[[], np.ndarray], upcoming: int) -> np.ndarray:
    """Return what to subtract from each class's log-probability. `shares` returns the classes' shares of the graph."""
    plan = job.plan
    nodes = calibration_nodes(plan)
    if not len(nodes):
        return job.bias
    parts = store.parts(CALIBRATION)
    if not parts.folder.exists(_FILE):
        # The shares are computed first, so that no engine sits idle waiting for them.
        log_shares = np.log(shares()) if plan.config.calibration.shares == "prior" else 0
        policy = job.policy if plan.config.calibration.policy == "same" else direct
        patient = plan.for_side_job("run", retry_failed=True)
        job = replace(job, title="Calibrating", plan=patient, policy=policy, measures_bias=True)
        asker = Asker(plan.graph, plan.space, parts, nodes)
        teacher = TrajectoryTeacher(session, job)
        asker.collect_submitted(teacher)
        asker.ask(teacher, asker.unasked(nodes, or_failed=True, again=nodes), upcoming)
        rows = latest(parts.whole(ANNOTATIONS))
        probabilities = plan.space.matrix(rows.filter(HAS_LABEL)).astype(np.float64)
        if len(probabilities) < len(rows) / 2:
            raise RunError(
                f"{len(rows) - len(probabilities)} of {len(rows)} calibration nodes failed. The first error: "
                f"{rows['error'].drop_null()[0]}. Remove the cause, then run the same command again."
            )
        parts.folder.write_json(_FILE, (np.log(np.maximum(probabilities, 1e-38)).mean(0) - log_shares).tolist())
    return _strength(plan) * np.array(parts.folder.read_json(_FILE))


def _strength(plan: Plan) -> float:
    config = plan.config
    if config.calibration.strength is not None:
        return config.calibration.strength
    if config.llm.backend == "openai":  # A class outside the top log-probabilities has no measured score to average.
        return 0.0
    # A model that was trained on these very classes has learned how common each is, which is not a bias.
    knows_classes = plan.checkpoint and plan.listed_classes in plan.checkpoint.manifest.trained_classes
    return 0.0 if knows_classes else 1.0
