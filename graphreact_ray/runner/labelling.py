"""`run`: label the selected nodes of a graph."""

import logging
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from graphreact_ray.config import Config
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.errors import ConfigError, RunError, StorageError
from graphreact_ray.evaluation.scorer import score_run
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.selection import select_nodes
from graphreact_ray.lease import lease
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.reasoning.policies import find_policy
from graphreact_ray.reasoning.prompts import Prompts, built_in_templates, user_templates
from graphreact_ray.resume import check_is_own_or_empty
from graphreact_ray.runner import calibration
from graphreact_ray.runner.job import Job
from graphreact_ray.runner.run_folder import MANIFEST, METRICS, Run, start_or_resume
from graphreact_ray.runner.session import Session, open_session
from graphreact_ray.settings import Layer, dump_config, load_config
from graphreact_ray.storage import Folder, Location

logger = logging.getLogger(__name__)


def run(graph: Location, out: Location, *settings: Layer, engine: EngineFactory | None = None) -> Run:
    """Label a prepared graph. The same call again resumes.

    `engine` builds a custom engine inside each engine actor, in place of `llm.backend`.
    """
    config, opened = load_config(*settings), Graph.open(graph)
    check_settings(opened, config)
    check_is_own_or_empty(Folder(out), MANIFEST, "run")
    with open_session(config, engine) as session:
        return run_in_session(session, opened, Folder(out), config)


def check_settings(graph: Graph, config: Config) -> None:
    """Find mistakes before Ray or an engine starts."""
    find_policy(config.policy.name)
    select_nodes(graph, config.select)
    if config.llm.checkpoint:
        Checkpoint.open(config.llm.checkpoint).check(graph, config.llm)
    elif config.index.space == "encoder":
        raise ConfigError("index.space=encoder needs an encoder. Set llm.checkpoint, or use index.space=text.")
    Prompts(built_in_templates() | user_templates(config.prompts.folder), config, graph.manifest.classes).check()


def run_in_session(session: Session, graph: Graph, folder: Folder, config: Config) -> Run:
    config = config.replace(llm=session.llm)
    nodes = select_nodes(graph, config.select)
    with lease(folder) as session.guard:
        stored = start_or_resume(folder, graph, config, len(nodes))
        folder.write_text("config.yaml", dump_config(config))
        logger.info("Policy %s, with %s on %s", config.policy.name, config.llm.model, config.llm.backend)
        started = time.monotonic()
        try:
            _label(session, stored, graph, config, nodes)
        finally:
            stored.manifest.seconds += time.monotonic() - started
            with suppress(StorageError):
                stored.save()
        metrics = score_run(stored, graph)
        folder.write_json(METRICS, metrics)
    if metrics["failed"] == metrics["nodes"] > 1:
        error = stored.predictions(["error"])["error"][0]
        raise RunError(
            f"Every node failed. The first error: {error}. Remove the cause, then add run.retry_failed=true."
        )
    return stored


def _label(session: Session, stored: Run, graph: Graph, config: Config, nodes: np.ndarray) -> None:
    policy, unbiased = find_policy(config.policy.name), np.zeros(len(graph.manifest.classes))
    job = Job("Labelling", graph, stored.parts(), config, policy, stored.manifest.templates, unbiased)
    job = replace(job, bias=calibration.class_bias(session, stored, job, len(nodes)))
    session.execute(job, nodes)
