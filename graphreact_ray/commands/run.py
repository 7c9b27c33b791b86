"""`run`: label a graph, with the answers of a teacher."""

from graphreact_ray.config.loading import Layer
from graphreact_ray.config.schema import CASCADE
from graphreact_ray.errors import RunError, counted, logger
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.pipeline.fitting import fit_or_load
from graphreact_ray.pipeline.gathering import gather_answers
from graphreact_ray.pipeline.metrics import strategy_figures, write_metrics
from graphreact_ray.pipeline.planning import plan_run
from graphreact_ray.pipeline.request import RunRequest, read_request
from graphreact_ray.pipeline.resolving import resolve_all
from graphreact_ray.run.folders import check_is_own_or_empty
from graphreact_ray.run.starting import start_or_resume
from graphreact_ray.run.store import MANIFEST, METRICS
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Folder, Location
from graphreact_ray.student.learning import Learner


def run(graph: Location, out: Location, *settings: Layer, engine: EngineFactory | None = None) -> Run:
    """Label a prepared graph. A later call on the same `out` starts from its settings, and gives only what changes.

    `engine` builds a custom engine inside each engine actor, in place of `llm.backend`.
    """
    folder = Folder(out)
    request = read_request(graph, *settings, out=folder)
    check_is_own_or_empty(folder, MANIFEST, "run")
    with open_session(request.config, engine, folder) as session:
        return run_in_session(session, request, folder)


def run_in_session(session: Session, request: RunRequest, folder: Folder) -> Run:
    """Label a graph in an open session. A sweep calls this many times in one session, so its engines stay loaded."""
    plan = plan_run(request, session, folder)
    session.open_pool(plan)
    with lease(folder) as session.guard:
        store = start_or_resume(folder, plan, request.settings)
        llm = f"{plan.config.llm.model} (llm.backend={plan.config.llm.backend})" if plan.policy else "no LLM"
        logger.info(f"Labelling {counted(len(plan.nodes), 'node')} with {llm}")

        with store.timed():
            learner = Learner(session.compute(plan.graph), store, plan.nodes, store.people())
            gather_answers(session, plan, learner)
            # Any new answer or setting deletes the metrics, so if they exist the predictions are still valid.
            if folder.exists(METRICS) and len(store.selected()) == len(plan.nodes):
                figures = {key: value for key, value in folder.read_json(METRICS).items() if key == CASCADE}
            else:
                folder.delete(METRICS)
                learned = fit_or_load(learner)
                resolve_all(learner, learned, store)
                figures = strategy_figures(learned, store)
        write_metrics(store, learner.compute, figures, plan.evidence.warnings)

    finished = Run.open(folder)
    if finished.metrics["failed"] == len(plan.nodes) > 1:
        error = finished.predictions(["error"])["error"][0]
        raise RunError(f"Every node failed. The first error: {error}. Remove the cause and add run.retry_failed=true.")
    return finished
