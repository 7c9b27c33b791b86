"""`run`: label the selected nodes of a graph."""

import logging
import sys
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
from ray import cloudpickle

from graphreact_ray.config.loading import PRESETS, Layer, dump_config, load_config
from graphreact_ray.config.schema import Config
from graphreact_ray.encoder.checkpoint import Checkpoint, describe_vectors
from graphreact_ray.errors import ConfigError, InputError, RunError, StorageError
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.selection import select_nodes
from graphreact_ray.llm.backends import EngineFactory, check_backend
from graphreact_ray.reasoning.policies import CASCADE, find_policy
from graphreact_ray.reasoning.prompts import Prompts, built_in_templates, user_templates
from graphreact_ray.runs.evidence import read_evidence
from graphreact_ray.runs.resume import check_is_own_or_empty
from graphreact_ray.runs.scoring import score_run
from graphreact_ray.runs.stored_run import MANIFEST, METRICS, Run, start_or_resume
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Folder, Location
from graphreact_ray.strategies import calibration

logger = logging.getLogger(__name__)


def run(graph: Location, out: Location, *settings: Layer, engine: EngineFactory | None = None) -> Run:
    """Label a prepared graph. The same call again resumes.

    `engine` builds a custom engine inside each engine actor, in place of `llm.backend`.
    """
    load_config(*settings)  # A mistyped setting is reported before a missing graph.
    config = settings_for(opened := Graph.open(graph), *settings)
    check_settings(opened, config)
    check_is_own_or_empty(Folder(out), MANIFEST, "run")
    with open_session(config, engine) as session:
        return run_in_session(session, opened, Folder(out), config)


def settings_for(graph: Graph, *settings: Layer) -> Config:
    """A published benchmark brings its wording, in the preset of its name."""
    wanted = (graph.manifest.benchmark or "").removeprefix("ogbn-")
    return load_config(*(path for path in PRESETS.glob("*.yaml") if path.stem == wanted), *settings)


def check_settings(graph: Graph, config: Config) -> None:
    """Find mistakes before Ray or an engine starts."""
    find_policy(config.policy)
    check_backend(config.llm)
    select_nodes(graph, config.select)
    read_evidence(graph, config.evidence)
    if not graph.manifest.classes:
        raise InputError(f"{graph.folder} is a corpus and has no classes. Prepare it with a classes.txt to label it.")
    if config.policy.corpus:
        _check_corpus(graph, Graph.open(config.policy.corpus))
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


def plan_job(stored: Run, graph: Graph, config: Config) -> Job:
    """The labelling job, before calibration."""
    policy, unbiased = find_policy(config.policy), np.zeros(len(graph.manifest.classes))
    if not policy.__module__.startswith("graphreact_ray."):  # Workers may not be able to import the user's module.
        cloudpickle.register_pickle_by_value(sys.modules[policy.__module__])
    evidence = read_evidence(graph, config.evidence)
    return Job("Labelling", graph, stored.parts(), config, policy, stored.manifest.templates, unbiased, evidence)


def _label(session: Session, stored: Run, graph: Graph, config: Config, nodes: np.ndarray) -> None:
    job = plan_job(stored, graph, config)
    if config.policy.name == CASCADE:
        from graphreact_ray.strategies.cascade.strategy import Cascade  # It imports scikit-learn, which takes a second.

        Cascade(session, stored, job).label(nodes)
    else:
        session.execute(replace(job, bias=calibration.class_bias(session, stored, job, len(nodes))), nodes)


def _check_corpus(graph: Graph, corpus: Graph) -> None:
    ours, theirs = (describe_vectors(g.manifest.embedder, g.manifest.width) for g in (graph, corpus))
    if ours != theirs:
        raise ConfigError(
            f"policy.corpus has {theirs}, and the graph has {ours}. Prepare both with one embedding.model."
        )
