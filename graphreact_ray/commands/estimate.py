"""`estimate`: the tokens, time and money that a run would take, from a real run on a sample."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from graphreact_ray.commands.run import plan_command
from graphreact_ray.config.loading import Layer
from graphreact_ray.config.schema import CASCADE
from graphreact_ray.errors import BudgetSpent
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.starting import scratch_run, start_or_resume
from graphreact_ray.runs.store import ANNOTATIONS, CALIBRATION, SIDE_PART, Store, spent_tokens
from graphreact_ray.storage import Location
from graphreact_ray.strategies.choice import STRATEGIES
from graphreact_ray.students.learning import Learner
from graphreact_ray.teachers.asking import Asking
from graphreact_ray.teachers.trajectories import calibration_nodes

_FEWEST_NODES = 48


def estimate(graph: Location, *settings: Layer, engine: EngineFactory | None = None) -> dict[str, Any]:
    """What `run` would use with the same settings. It spends the calibration and `estimate.nodes` trajectories."""
    plan = plan_command(graph, *settings)
    plan = replace(plan, config=plan.config.replace(llm=plan.config.llm.replace(batch=False)))  # It may take a day.
    price = plan.config.price
    policy = plan.config.policy
    with scratch_run(plan.graph, "estimate") as folder, open_session(plan.config, engine) as session:
        plan = session.admit(plan)
        store = start_or_resume(folder, plan)
        started = time.monotonic()
        llm_nodes, sample_seconds = _run_sample(session, plan, store)
        seconds = time.monotonic() - started - sample_seconds
        labels = store.parts().whole(ANNOTATIONS, ["label"])["label"]
        each = {name: total / max(1, len(labels)) for name, total in store.parts().costs().items()}
        for cap, cost in zip(policy.caps, (spent_tokens(each), price.of(**each)), strict=True):
            if policy.name == CASCADE and cost:
                llm_nodes = int(min(llm_nodes, cap / cost))
        engines = 0
        if len(labels):  # The engines that the pool would ask for, and their time if they scaled perfectly.
            work_seconds = llm_nodes * sample_seconds * max(1, len(session.pool.ready)) / len(labels)
            engines = session.pool.planned(llm_nodes, work_seconds)
            seconds += work_seconds / engines
        total = {name: cost + llm_nodes * each[name] for name, cost in store.parts(CALIBRATION).costs().items()}
    return {
        "nodes": len(plan.nodes),
        "llm_nodes": llm_nodes,
        "sampled": len(labels),
        "failed_in_sample": labels.null_count,
        **{name: round(value) for name, value in total.items()},
        "engines": engines,
        "seconds": round(seconds),
        "cost": round(price.of(**total) + engines * seconds / 3600 * price.engine_hour, 4) if price else None,
    }


def _run_sample(session: Session, plan: Plan, store: Store) -> tuple[int, float]:
    """Returns the nodes that the LLM would see in a run, and the sample's seconds once an engine was ready."""
    nodes = np.setdiff1d(plan.nodes, plan.evidence.labels["node_index"])
    count = len(nodes)
    if plan.config.policy.name == CASCADE:
        nodes = np.setdiff1d(nodes, plan.evidence.answers["node_index"])
        count = min(len(nodes), plan.config.policy.node_budget)
    if not (plan.policy and count):
        return 0, 0.0
    # By default enough to fill an engine's batch, so that the sample runs at full speed.
    size = min(count, plan.config.estimate.nodes or max(_FEWEST_NODES, session.pool.capacity))
    nodes = np.random.default_rng(2).permutation(nodes)
    # Nodes from the calibration would be found in the prefix cache, and look cheaper than they are.
    sample = np.sort(nodes[np.argsort(np.isin(nodes, calibration_nodes(plan)), kind="stable")][:size])
    learner = Learner(session.compute(plan.graph), store, plan.nodes, store.people())
    teacher = STRATEGIES[store.manifest.strategy].trajectories(session, plan, learner, "Sampling")
    asking = Asking(plan.graph, plan.space, replace(store.parts(), size=SIDE_PART), sample)
    before = session.working_seconds
    try:
        asking.ask(teacher, sample)
    except BudgetSpent:
        if not asking.asked():
            raise
    return count, session.working_seconds - before
