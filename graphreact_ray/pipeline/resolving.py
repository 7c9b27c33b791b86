"""The third step: give every selected node its prediction. Tasks apply the student, resolve, and write their parts."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from graphreact_ray.audit.judging import judge
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import among
from graphreact_ray.labels.people import IN_CONFLICT
from graphreact_ray.labels.recalibration import Recalibration
from graphreact_ray.labels.space import as_matrix
from graphreact_ray.labels.verdicts import final_labels
from graphreact_ray.pipeline.fitting import Learned
from graphreact_ray.run.store import ANNOTATIONS, TRACES, Store
from graphreact_ray.runtime.console import Progress
from graphreact_ray.runtime.tasks import send_with_its_module
from graphreact_ray.student.labeller import Labeller
from graphreact_ray.student.learning import Learner
from graphreact_ray.student.training_set import TRAINING_SET


def resolve_all(learner: Learner, learned: Learned | None, out: Store) -> None:
    """Score the run on its audit, store its student, and write the predictions. With no student, the answers decide."""
    people = learner.people
    fitted, features, verdicts = (learned.fitted, learned.features, learned.verdicts) if learned else (None, None, {})
    labeller = Labeller(GraphReader(learner.compute.graph), learner.space, out.parts(), fitted, features)
    run_probabilities = partial(_probabilities_without_people, labeller, learner)

    disputed = np.intersect1d(np.array(list(people.nodes(IN_CONFLICT)), int), learner.nodes)
    expected = dict(zip(disputed.tolist(), run_probabilities(disputed), strict=True)) if len(disputed) else {}
    recalibration = fitted.manifest.recalibration if fitted else Recalibration()
    if people.audit:
        recalibration, audit = judge(people, people.audit, run_probabilities, verdicts)
        audit.save(out)

    if learned:
        learned.fitted.manifest.recalibration = recalibration
        out.student().write_table(TRAINING_SET, learned.training_set)
        learned.fitted.save(out.student())
        send_with_its_module(type(learned.fitted.student))
    in_tasks = replace(labeller, features=features and features.here(), recalibration=recalibration)
    _write_predictions(in_tasks, learner, final_labels(people, verdicts, expected))


def _probabilities_without_people(labeller: Labeller, learner: Learner, nodes: np.ndarray) -> np.ndarray:
    """Return the probabilities that the run would give the nodes if no person had decided their labels."""
    answers = labeller.parts.all_of(ANNOTATIONS, nodes, learner.nodes)
    rows = labeller.predict(nodes, pa.concat_tables([answers, learner.people.rows_of(learner.people.open_labels)]))
    return as_matrix(rows["probabilities"], len(labeller.space))


def _write_predictions(labeller: Labeller, learner: Learner, labels: pa.Table) -> None:
    """Write every prediction, in tasks. `labels` has people's labels, and each task gets only those of its nodes."""
    parts, workers = labeller.parts, learner.compute.workers
    if not parts.numbers(TRACES):  # An empty part lets the folder of traces be read as a table even with no traces.
        parts.write(TRACES, 0, parts.schema(TRACES).empty_table())
    members = parts.split(learner.nodes, learner.nodes)
    tasks = ({number: members[number] for number in numbers} for numbers in parts.in_groups(list(members), workers))
    calls = ((labeller, task, labels.filter(among(np.concatenate([*task.values()])))) for task in tasks)
    with Progress("Predicting", len(learner.nodes)) as progress:
        for count in workers.map(Labeller.commit, calls):
            progress.update(progress.done + count)
