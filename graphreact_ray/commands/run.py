"""`run`: label the selected nodes of a graph."""

import logging

from graphreact_ray.commands.planning import plan_command
from graphreact_ray.config.layers import Layer
from graphreact_ray.config.loading import dump_config
from graphreact_ray.errors import RunError
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.graph.versions import add_user
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.runs.carrying import record_texts
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.resume import check_is_own_or_empty
from graphreact_ray.runs.scoring import score_run
from graphreact_ray.runs.starting import llm_of, start_or_resume
from graphreact_ray.runs.stored_run import CONFIG, MANIFEST, METRICS, Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Folder, Location
from graphreact_ray.strategies.choice import strategy_for

logger = logging.getLogger(__name__)


def run(graph: Location, out: Location, *settings: Layer, engine: EngineFactory | None = None) -> Run:
    """Label a prepared graph. The same call again resumes.

    `engine` builds a custom engine inside each engine actor, in place of `llm.backend`.
    """
    folder = Folder(out)
    plan = plan_command(graph, *settings, out=folder)
    check_is_own_or_empty(folder, MANIFEST, "run")
    with open_session(plan.config, engine, is_for_one_run=True) as session:
        return run_in_session(session, plan, folder)


def run_in_session(session: Session, plan: Plan, folder: Folder) -> Run:
    plan = session.admit(plan, llm_of(folder))
    config = plan.config
    with lease(folder) as session.guard:
        stored = start_or_resume(folder, plan)
        for used in filter(None, [plan.graph, plan.corpus]):
            add_user(used, folder)
        folder.write_text(CONFIG, dump_config(config))
        plan.evidence.save(folder)
        llm = f"{config.llm.model} on {config.llm.backend}" if plan.asks_llm else "no LLM"
        logger.info("Policy %s, with %s", config.policy.name, llm)
        with stored.timed():
            strategy_metrics = strategy_for(config.policy).label(session, plan, stored)
        metrics = score_run(stored, plan.graph, strategy_metrics)
        metrics["warnings"] += plan.evidence.warnings
        record_texts(stored, plan.graph)
        folder.write_json(METRICS, metrics)
    for warning in metrics["warnings"]:
        logger.warning("%s", warning)
    if metrics["failed"] == metrics["nodes"] > 1:
        error = stored.predictions(["error"])["error"][0]
        raise RunError(
            f"Every node failed. The first error: {error}. Remove the cause, then add run.retry_failed=true."
        )
    return stored
