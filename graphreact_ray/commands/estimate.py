"""`estimate`: the tokens, time and money that a run would take, from a real run on a sample."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from graphreact_ray.commands.planning import plan_command
from graphreact_ray.config.layers import Layer
from graphreact_ray.config.schema import PriceConfig
from graphreact_ray.errors import StorageError
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.graph.format import Graph
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.runs.parts import CALIBRATION, COSTS
from graphreact_ray.runs.scoring import costs
from graphreact_ray.runs.starting import start_or_resume
from graphreact_ray.storage import Folder, Location, cache_folder
from graphreact_ray.strategies.choice import strategy_for
from graphreact_ray.strategies.forecast import Forecast


def estimate(graph: Location, *settings: Layer, engine: EngineFactory | None = None) -> dict[str, Any]:
    """What `run` would use with the same settings. It spends the calibration and `estimate.nodes` trajectories."""
    plan = plan_command(graph, *settings)
    with _scratch_folder(plan.graph) as folder, open_session(plan.config, engine) as session:
        plan = session.admit(plan)
        run = start_or_resume(folder, plan)
        started = time.monotonic()
        forecast = strategy_for(plan.config.policy).estimate(session, plan, run)
        start_up = time.monotonic() - started - forecast.seconds
        engines, labelling_seconds = _engines_and_seconds(session, forecast)
        calibration = costs(run.parts(CALIBRATION))
    seconds = start_up + labelling_seconds
    total = {name: calibration[name] + forecast.llm_nodes * forecast.node_costs[name] for name in COSTS}
    return {
        "nodes": len(plan.nodes),
        "llm_nodes": forecast.llm_nodes,
        "sampled": forecast.sampled,
        "failed_in_sample": forecast.failed,
        **{name: round(value) for name, value in total.items()},
        "engines": engines,
        "seconds": round(seconds),
        "cost": _money(total, engines * seconds / 3600, plan.config.price),
    }


@contextmanager
def _scratch_folder(graph: Graph) -> Iterator[Folder]:
    parent = graph.folder  # Beside the graph, every machine can reach it.
    name = f".estimate-{uuid.uuid4().hex}"
    try:
        (parent / name).write_text("README", "A sample run of `graphreact estimate`. It is safe to delete.\n")
    except StorageError:
        parent = Folder(cache_folder())
    try:
        yield parent / name
    finally:
        with suppress(StorageError):
            parent.delete(name)


def _engines_and_seconds(session: Session, forecast: Forecast) -> tuple[int, float]:
    """The engines that the pool would ask for, and their time if they scaled perfectly."""
    if not forecast.sampled:
        return 0, 0.0
    pool = session.pool
    work_seconds = forecast.llm_nodes * forecast.seconds * max(1, len(pool.ready)) / forecast.sampled
    engines = pool.planned(forecast.llm_nodes, work_seconds)
    return engines, work_seconds / engines


def _money(tokens: dict[str, float], engine_hours: float, price: PriceConfig) -> float | None:
    if price == PriceConfig():
        return None
    cached = price.prompt if price.cached is None else price.cached
    computed_tokens = tokens["prompt_tokens"] - tokens["cached_tokens"]
    prompt_cost = computed_tokens * price.prompt + tokens["cached_tokens"] * cached
    token_cost = (prompt_cost + tokens["generated_tokens"] * price.generated) / 1e6
    return round(token_cost + engine_hours * price.engine_hour, 4)
