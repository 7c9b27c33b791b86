"""A cascade that asks nothing: its student, and the answers that still hold, come from another run."""

from dataclasses import replace
from typing import Any

from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.runs.answers import SUMMARY, Answers, round_name
from graphreact_ray.runs.parts import Part
from graphreact_ray.runs.stored_run import METRICS, STUDENT
from graphreact_ray.strategies.cascade.teachers import RecordedTeacher
from graphreact_ray.strategies.student.fitting import with_labels
from graphreact_ray.strategies.student.lessons import Lessons
from graphreact_ray.strategies.student.spreading import Predictor
from graphreact_ray.strategies.student.stage import Fitted, StudentStage
from graphreact_ray.strategies.student.trained import TrainedStudent


def take_over(stage: StudentStage, trained: TrainedStudent, lessons: Lessons, answers: Answers) -> None:
    """Store in a new run all that it inherits."""
    run = stage.run
    trained.save(run.folder / STUDENT)
    lessons.save(run.folder / STUDENT)
    stage.constants = trained.manifest.constants
    stage.store_prior()
    RecordedTeacher(answers, stage.compute.client, run).answer(answers.nodes, round_name(1), 0)


def spread_inherited(stage: StudentStage) -> None:
    asked = stage.run.asked()
    fitted = _fitted(stage, asked)
    stage.run.current.write_json(SUMMARY, stage.summary)
    stage.spread(fitted, asked)


def _fitted(stage: StudentStage, asked: Part) -> Fitted:
    """The student is as it came, until this run's reviews teach. Then it learns from all of people's labels."""
    trained = TrainedStudent.load(stage.run.folder / STUDENT)
    lessons = Lessons.load(stage.run.folder / STUDENT)
    absent = lessons.of_people.only(lessons.of_people.nodes_in(stage.graph) == NO_NODE)
    predictor = Predictor(stage.classes, stage.features, trained.student, trained.manifest.uses_own_answers)
    if not stage.people.has_taught:
        return Fitted(predictor, lessons.of_teacher + absent, trained.manifest.recalibration)
    known = stage.known_examples(asked if predictor.uses_own_answers else None) + absent.examples(trained.prior)
    answers = lessons.of_teacher.examples(trained.prior)
    student = with_labels(trained.student, stage.sample(), answers, known, stage.constants)
    return Fitted(replace(predictor, student=student), lessons.of_teacher + absent)


def refit_inherited(stage: StudentStage) -> dict[str, Any]:
    """Returns entries for `metrics.json`. What `predict` said of the new nodes holds until they are audited."""
    spread_inherited(stage)
    before = stage.run.folder.read_json(METRICS)["predicted"]
    return {"predicted": before, "warnings": [] if stage.people.audit else before["warnings"]}
