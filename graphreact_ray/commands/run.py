"""`run`: label the selected nodes of a graph."""

from graphreact_ray.commands.planning import plan_command
from graphreact_ray.config.loading import Layer
from graphreact_ray.config.schema import CASCADE
from graphreact_ray.errors import RunError, logger
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.graph.versions import add_user
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.resume import check_is_own_or_empty
from graphreact_ray.runs.scoring import write_metrics
from graphreact_ray.runs.starting import llm_of, start_or_resume
from graphreact_ray.runs.store import MANIFEST, METRICS
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Folder, Location
from graphreact_ray.strategies.choice import STRATEGIES
from graphreact_ray.students.learning import Learner
from graphreact_ray.teachers.asking import Asking


def run(graph: Location, out: Location, *settings: Layer, engine: EngineFactory | None = None) -> Run:
    """Label a prepared graph. The same call again resumes.

    `engine` builds a custom engine inside each engine actor, in place of `llm.backend`.
    """
    folder = Folder(out)
    plan = plan_command(graph, *settings, out=folder)
    check_is_own_or_empty(folder, MANIFEST, "run")
    with open_session(plan.config, engine, one_run=True) as session:
        return run_in_session(session, plan, folder)


def run_in_session(session: Session, plan: Plan, folder: Folder) -> Run:
    plan = session.admit(plan, llm_of(folder))
    config = plan.config
    with lease(folder) as session.guard:
        store = start_or_resume(folder, plan)
        if plan.corpus:
            add_user(plan.corpus, folder)
        llm = f"{config.llm.model} on {config.llm.backend}" if plan.policy else "no LLM"
        logger.info("Policy %s, with %s", config.policy.name, llm)
        strategy = STRATEGIES[store.manifest.strategy]
        with store.timed():
            learner = Learner(session.compute(plan.graph), store, plan.nodes, store.people())
            strategy.ask(session, plan, learner, Asking(plan.graph, plan.space, store.parts(), plan.nodes))
            session.done_asking()
            if folder.exists(METRICS) and len(store.selected()) == len(plan.nodes):  # Nothing is new.
                figures = {key: value for key, value in folder.read_json(METRICS).items() if key == CASCADE}
            else:
                folder.delete(METRICS)
                figures = strategy.label(learner, store)
        write_metrics(store, plan.graph, figures, plan.evidence.warnings)
    finished = Run.open(folder)
    if finished.metrics["failed"] == len(plan.nodes) > 1:
        error = finished.predictions(["error"])["error"][0]
        raise RunError(
            f"Every node failed. The first error: {error}. Remove the cause, then add run.retry_failed=true."
        )
    return finished
