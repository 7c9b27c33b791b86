"""Measuring the model's class bias: each class's mean log-probability over a fixed sample of the graph.

The sample depends on the graph alone, so a node's answer does not depend on which nodes are labelled with it.
"""

from dataclasses import replace

import numpy as np

from graphreact_ray.config.schema import Config
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.errors import RunError
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.graph.format import Graph
from graphreact_ray.reasoning.policies import CASCADE, direct
from graphreact_ray.runs.parts import PREDICTIONS, probability_matrix
from graphreact_ray.runs.stored_run import Run

FOLDER = "calibration"
_FILE = "bias.json"
_FEWEST_NODES = 8  # The mean of fewer says more about those nodes than about the model.


def sample(graph: Graph, config: Config) -> np.ndarray:
    """The nodes on which the bias is measured. There are none if it is not."""
    count = graph.manifest.nodes
    if not _strength(graph, config) or min(config.calibration.nodes, count) < _FEWEST_NODES:
        return np.arange(0)
    return np.sort(np.random.default_rng([1, count]).permutation(count)[: config.calibration.nodes])


def class_bias(session: Session, run: Run, job: Job, upcoming: int) -> np.ndarray:
    if not len(nodes := sample(job.graph, job.config)):
        return np.zeros_like(job.bias)
    parts = run.parts(FOLDER)
    if not parts.folder.exists(_FILE):
        config = job.config.replace(run=job.config.run.replace(retry_failed=True))
        policy = job.policy if config.calibration.policy == "same" else direct
        evidence = replace(job.evidence, labels={})
        session.execute(
            replace(job, title="Calibrating", parts=parts, config=config, policy=policy, evidence=evidence),
            nodes,
            upcoming,
        )
        rows = parts.whole(PREDICTIONS)
        probabilities = probability_matrix(rows, len(job.bias)).astype(np.float64)
        if len(probabilities) < len(nodes) / 2:
            raise RunError(
                f"{len(nodes) - len(probabilities)} of {len(nodes)} calibration nodes failed. The first error: "
                f"{rows['error'].drop_null()[0]}. Remove the cause, then run the same command again."
            )
        parts.folder.write_json(_FILE, np.log(np.maximum(probabilities, 1e-38)).mean(0).tolist())
    return _strength(job.graph, job.config) * np.array(parts.folder.read_json(_FILE))


def _strength(graph: Graph, config: Config) -> float:
    if config.policy.name == CASCADE:  # It removes the bias from its own answers, inside its budget.
        return 0.0
    if config.calibration.strength is not None:
        return config.calibration.strength
    if config.llm.backend == "openai":  # A class outside the top log-probabilities has no measured score to average.
        return 0.0
    # A model that was trained on these very classes has learned how common each is, which is not a bias.
    checkpoint = config.llm.checkpoint
    return float(not checkpoint or graph.manifest.classes not in Checkpoint.open(checkpoint).manifest.trained_classes)
