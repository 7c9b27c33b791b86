"""Measuring the model's class bias: each class's mean log-probability over a fixed sample of the graph.

Removing all of it would even out the classes, so the part that their sizes explain is left in.
The sample depends on the graph alone, so a node's answer does not depend on which nodes are labelled with it.
"""

from dataclasses import replace

import numpy as np

from graphreact_ray.errors import RunError
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.reasoning.policies import direct
from graphreact_ray.runs.parts import CALIBRATION, PREDICTIONS, Parts, probability_matrix
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies.student.stage import StudentStage

_FILE = "bias.json"
_FEWEST_NODES = 8  # The mean of fewer says more about those nodes than about the model.


def sample(plan: Plan) -> np.ndarray:
    """The nodes on which the bias is measured. There are none if it is not."""
    count = plan.graph.manifest.nodes
    size = min(plan.config.calibration.nodes, count)
    if not _strength(plan) or size < _FEWEST_NODES:
        return np.arange(0)
    return np.sort(np.random.default_rng([1, count]).permutation(count)[:size])


def class_bias(session: Session, plan: Plan, run: Run, upcoming: int) -> np.ndarray:
    """What to subtract from each class's log-probability."""
    nodes = sample(plan)
    if not len(nodes):
        return np.zeros(len(run.manifest.classes))
    job = _calibration_job(plan, run)
    if not job.parts.folder.exists(_FILE):
        log_shares = 0
        if plan.config.calibration.shares == "prior":  # This comes first, so that no engine waits for it.
            log_shares = np.log(
                StudentStage(session.compute(plan.graph), run, plan.evidence, plan.nodes).class_shares()
            )
        session.execute(job, nodes, upcoming)
        job.parts.folder.write_json(_FILE, (_mean_log_probabilities(job.parts) - log_shares).tolist())
    return _strength(plan) * np.array(job.parts.folder.read_json(_FILE))


def _calibration_job(plan: Plan, run: Run) -> Job:
    config = plan.config.replace(run=plan.config.run.replace(retry_failed=True))
    policy = plan.policy if config.calibration.policy == "same" else direct
    without_labels = replace(plan, config=config, evidence=replace(plan.evidence, labels={}))
    return replace(Job.of("Calibrating", without_labels, run, CALIBRATION), policy=policy, measures_bias=True)


def _mean_log_probabilities(parts: Parts) -> np.ndarray:
    rows = parts.whole(PREDICTIONS)
    probabilities = probability_matrix(rows, len(parts.classes)).astype(np.float64)
    if len(probabilities) < len(rows) / 2:
        raise RunError(
            f"{len(rows) - len(probabilities)} of {len(rows)} calibration nodes failed. The first error: "
            f"{rows['error'].drop_null()[0]}. Remove the cause, then run the same command again."
        )
    return np.asarray(np.log(np.maximum(probabilities, 1e-38)).mean(0))


def _strength(plan: Plan) -> float:
    config = plan.config
    if config.calibration.strength is not None:
        return config.calibration.strength
    if config.llm.backend == "openai":  # A class outside the top log-probabilities has no measured score to average.
        return 0.0
    # A model that was trained on these very classes has learned how common each is, which is not a bias.
    knows_classes = plan.checkpoint and plan.graph.manifest.classes in plan.checkpoint.manifest.trained_classes
    return 0.0 if knows_classes else 1.0
