"""A cascade that asks nothing: its student, and the answers that still hold, come from another run."""

from typing import Any

from graphreact_ray.runs.answers import SUMMARY, Answers, round_name
from graphreact_ray.runs.reviews import AUDIT
from graphreact_ray.runs.stored_run import METRICS, STUDENT
from graphreact_ray.strategies.cascade.teachers import RecordedTeacher
from graphreact_ray.strategies.student.lessons import Lessons
from graphreact_ray.strategies.student.stage import StudentStage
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
    run = stage.run
    asked = run.asked()
    predictor = stage.inherit(TrainedStudent.load(run.folder / STUDENT), Lessons.load(run.folder / STUDENT), asked)
    run.current.write_json(SUMMARY, stage.summary)
    stage.spread(predictor, asked)


def refit_inherited(stage: StudentStage) -> dict[str, Any]:
    """Returns entries for `metrics.json`. What `predict` said of the new nodes holds until they are audited."""
    spread_inherited(stage)
    before = stage.run.folder.read_json(METRICS)["predicted"]
    return {"predicted": before, "warnings": [] if stage.reviews.labels(AUDIT) else before["warnings"]}
