"""Measuring the model's class bias: each class's mean log-probability over a fixed sample of the graph.

The sample depends on the graph alone, so a node's answer does not depend on which nodes are labelled with it.
"""

from dataclasses import replace

import numpy as np

from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.errors import RunError
from graphreact_ray.reasoning.policies import direct
from graphreact_ray.runner.job import Job
from graphreact_ray.runner.parts import PREDICTIONS, probability_matrix
from graphreact_ray.runner.run_folder import Run
from graphreact_ray.runner.session import Session

FOLDER = "calibration"
_FILE = "bias.json"
_FEWEST_NODES = 8  # The mean of fewer says more about those nodes than about the model.


def class_bias(session: Session, run: Run, job: Job, upcoming: int) -> np.ndarray:
    settings, count = job.config.calibration, job.graph.manifest.nodes
    strength = _default_strength(job) if settings.strength is None else settings.strength
    if not strength or min(settings.nodes, count) < _FEWEST_NODES:
        return np.zeros_like(job.bias)
    parts = run.parts(FOLDER)
    if not parts.folder.exists(_FILE):
        sample = np.sort(np.random.default_rng([1, count]).permutation(count)[: settings.nodes])
        config = job.config.replace(run=job.config.run.replace(retry_failed=True))
        policy = job.policy if settings.policy == "same" else direct
        session.execute(replace(job, title="Calibrating", parts=parts, config=config, policy=policy), sample, upcoming)
        rows = parts.whole(PREDICTIONS)
        probabilities = probability_matrix(rows, len(job.bias)).astype(np.float64)
        if len(probabilities) < len(sample) / 2:
            raise RunError(
                f"{len(sample) - len(probabilities)} of {len(sample)} calibration nodes failed. The first error: "
                f"{rows['error'].drop_null()[0]}. Remove the cause, then run the same command again."
            )
        parts.folder.write_json(_FILE, np.log(np.maximum(probabilities, 1e-38)).mean(0).tolist())
    return strength * np.array(parts.folder.read_json(_FILE))


def _default_strength(job: Job) -> float:
    """A model that was trained on these very classes has learned how common each is, which is not a bias."""
    checkpoint = job.config.llm.checkpoint
    return (
        0.0
        if checkpoint and job.graph.manifest.classes in Checkpoint.open(checkpoint).manifest.trained_classes
        else 1.0
    )
