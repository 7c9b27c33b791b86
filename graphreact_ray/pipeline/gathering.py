"""The strategy of `predict`: the student comes from another run, and nothing is asked."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from graphreact_ray.cascade.teachers.asking import Asking
from graphreact_ray.cascade.teachers.recording import recordings
from graphreact_ray.labels.annotations import AUDIT, said_by
from graphreact_ray.pipeline.resolving import label_all
from graphreact_ray.run.store import METRICS, Store
from graphreact_ray.student.learning import Learner
from graphreact_ray.student.memory import read_memory
from graphreact_ray.student.saved import Fitted


def label(learner: Learner, out: Store) -> dict[str, Any]:
    """For `learn`. What `predict` said of the new nodes holds until they are audited."""
    folder = learner.store.student()
    learner = replace(learner, start=Fitted.load(folder))
    label_all(learner, learner.in_task(Learner.adapt, read_memory(folder)), out)
    facts = learner.store.folder.read_json(METRICS)["predicted"]
    is_audited = any(row.purpose == AUDIT and row.round for row in learner.people.log)
    return {"predicted": facts | {"warnings": []} if is_audited else facts}


def predict(learner: Learner, memory: pa.Table, answers: pa.Table) -> None:
    """Keep the answers that still hold, and apply `learner.start`."""
    asking = Asking(learner.compute.graph, learner.space, learner.store.parts(), learner.nodes)
    for recording in recordings(answers):
        asking.ask(recording, recording.differs_from(asking.asked(said_by(recording.name))))
    label_all(learner, learner.in_task(Learner.adapt, memory), learner.store)
