"""`estimate`: the tokens, time and money that a run would take, from a real run on a sample."""

import time
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from graphreact_ray.commands.run import check_settings, plan_job, settings_for
from graphreact_ray.config.loading import Layer
from graphreact_ray.config.schema import Config, PriceConfig
from graphreact_ray.errors import StorageError
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.selection import select_nodes
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.runs.parts import COSTS, PREDICTIONS, spent_tokens
from graphreact_ray.runs.scoring import costs
from graphreact_ray.runs.stored_run import start_or_resume
from graphreact_ray.storage import Folder, Location, cache_folder
from graphreact_ray.strategies import calibration


def estimate(graph: Location, *settings: Layer, engine: EngineFactory | None = None) -> dict[str, Any]:
    """What `run` would use with the same settings. It spends the calibration and `estimate.nodes` trajectories."""
    config = settings_for(opened := Graph.open(graph), *settings)
    check_settings(opened, config)
    parent, name = opened.folder, f".estimate-{uuid.uuid4().hex}"
    try:  # Beside the graph, every machine can reach it.
        (parent / name).write_text("README", "A sample run of `graphreact estimate`. It is safe to delete.\n")
    except StorageError:
        parent = Folder(cache_folder())
    try:
        with open_session(config, engine) as session:
            return _measure(session, opened, parent / name, config.replace(llm=session.llm))
    finally:
        with suppress(StorageError):
            parent.delete(name)


def _measure(session: Session, graph: Graph, folder: Folder, config: Config) -> dict[str, Any]:
    selected, policy = select_nodes(graph, config.select), config.policy
    candidates = np.arange(graph.manifest.nodes) if policy.name == "cascade" else selected
    nodes = min(len(candidates), policy.node_budget) if policy.name == "cascade" else len(selected)
    # Nodes from the calibration would be found in the prefix cache, and look cheaper than they are.
    fresh = np.setdiff1d(candidates, calibration.sample(graph, config))
    size = min(nodes, config.estimate.nodes or max(48, session.pool.capacity))
    sample = np.sort(np.random.default_rng(2).permutation(fresh if len(fresh) >= size else candidates)[:size])
    run = start_or_resume(folder, graph, config, len(sample))
    total, seconds, start_up = dict.fromkeys(COSTS, 0.0), 0.0, 0.0
    if size:
        started, job = time.monotonic(), plan_job(run, graph, config)
        job = replace(job, title="Sampling", bias=calibration.class_bias(session, run, job, 0))
        working = session.working_seconds
        session.execute(job, sample)
        seconds = session.working_seconds - working
        start_up = time.monotonic() - started - seconds
        each, fixed = {k: v / size for k, v in costs(run.parts()).items()}, costs(run.parts(calibration.FOLDER))
        if policy.name == "cascade" and policy.token_budget is not None:
            nodes = int(np.clip((policy.token_budget - spent_tokens(fixed)) / max(1, spent_tokens(each)), 0, nodes))
        total = {name: fixed[name] + nodes * each[name] for name in COSTS}
    engines = min(int(session.llm.max_replicas or 1), max(1, nodes // (2 * session.pool.capacity)))
    seconds = start_up + seconds * max(1, len(session.pool.ready)) / max(1, size) * nodes / engines
    return {
        "nodes": len(selected),
        "llm_nodes": nodes,
        "sampled": size,
        "failed_in_sample": run.parts().whole(PREDICTIONS, ["label"])["label"].null_count,
        **{name: round(value) for name, value in total.items()},
        "engines": engines,
        "seconds": round(seconds),
        "cost": _money(total, engines * seconds / 3600, config.price),
    }


def _money(tokens: dict[str, float], engine_hours: float, price: PriceConfig) -> float | None:
    if price == PriceConfig():
        return None
    cached = price.prompt if price.cached is None else price.cached
    per_million = (tokens["prompt_tokens"] - tokens["cached_tokens"]) * price.prompt + tokens["cached_tokens"] * cached
    return round(
        (per_million + tokens["generated_tokens"] * price.generated) / 1e6 + engine_hours * price.engine_hour, 4
    )
