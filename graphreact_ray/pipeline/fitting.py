"""The second step: fit a student to the run's annotations, or load the one that the run was predicted with."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphreact_ray.config.schema import APPLY, CASCADE
from graphreact_ray.errors import logger
from graphreact_ray.labels.annotations import HAS_LABEL
from graphreact_ray.labels.people import CHANGED_THE_STUDENT
from graphreact_ray.labels.verdicts import Verdict
from graphreact_ray.run.store import ANNOTATIONS
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Folder, Location
from graphreact_ray.student.answers import sampled_answers
from graphreact_ray.student.features import FeatureReader
from graphreact_ray.student.learning import Learner, open_learner
from graphreact_ray.student.saved import Fitted
from graphreact_ray.student.training_set import TRAINING_SET, read_training_set

_ANSWERS_IMITATED = 20_000  # A linear student gains nothing from more answers than this.


class StoredStudent(NamedTuple):
    fitted: Fitted
    training_set: pa.Table

    @classmethod
    def load(cls, folder: Folder) -> "StoredStudent":
        return cls(Fitted.load(folder), read_training_set(folder))


@dataclass(frozen=True)
class Learned:
    """A run's student, and what was found out while fitting it."""

    fitted: Fitted
    training_set: pa.Table
    features: FeatureReader
    verdicts: dict[int, Verdict]  # The student's judgement of people's labels that are not certain, by node.
    summary: dict[str, Any]  # What `metrics.json` says of the student.


def fit_or_load(learner: Learner, taken_over: StoredStudent | None = None) -> Learned | None:
    """Return the run's student, or None if it needs none because the answers are the labels.

    `predict` passes the earlier run's student as `taken_over`.
    """
    if learner.store.manifest.strategy == APPLY:
        start = taken_over or StoredStudent.load(learner.store.student())
        learner = replace(learner, start=start.fitted)
        student = learner.in_task(Learner.adapt, start.training_set)
    elif _needs_student(learner):
        student = _fit(learner)
    else:
        return None
    return Learned(*student, learner.features, learner.verdicts, learner.summary)


def student_of(run: Run, graph: Location | None = None) -> StoredStudent:
    """Return a finished run's student. If the run stored none, one is fitted now, which needs the run's graph."""
    run.check_finished("it has no student yet")
    store = run.store
    if store.student().exists(TRAINING_SET):
        return StoredStudent.load(store.student())
    labelled = run.graph(graph)
    logger.info("Fitting a classifier to the answers in %s", run.folder)
    with open_learner(store, labelled, store.people()) as learner:
        return StoredStudent(*_fit(learner))


def _needs_student(learner: Learner) -> bool:
    """Whether to fit a student. A cascade always needs one.

    Any other policy has an answer for every node, and uses those until a review teaches something or the classes
    change.
    """
    people, store = learner.people, learner.store
    if store.manifest.strategy == CASCADE:
        return True
    return bool(people.nodes(CHANGED_THE_STUDENT) or people.open_labels or store.class_history().meanings)


def _fit(learner: Learner) -> tuple[Fitted, pa.Table]:
    parts = learner.store.parts()
    if learner.store.manifest.strategy == CASCADE:
        answers, shares = sampled_answers(parts, learner.people)
        return learner.in_task(Learner.fit, answers, False, shares)
    some = np.sort(np.random.default_rng(0).permutation(learner.nodes)[:_ANSWERS_IMITATED])
    return learner.in_task(Learner.fit, parts.rows_of(ANNOTATIONS, some, learner.nodes).filter(HAS_LABEL), True)
