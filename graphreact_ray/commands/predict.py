"""`predict`: label a grown graph, or another one, with what a run learned. It asks no LLM."""

from graphreact_ray.config.loading import Layer, given_settings, load_config
from graphreact_ray.config.schema import APPLY
from graphreact_ray.errors import command, counted, logger
from graphreact_ray.execution.session import open_session
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.people import IS_LABELLED
from graphreact_ray.pipeline.deriving.derivation import Derivation
from graphreact_ray.pipeline.deriving.drift import describe_growth
from graphreact_ray.pipeline.deriving.predicting import (
    check_is_same_prediction,
    check_same_vectors,
    evidence_to_predict,
    layout_warnings,
    prediction_origin,
    same_classes_on,
    settings_to_predict,
)
from graphreact_ray.pipeline.fitting import fit_or_load, student_of
from graphreact_ray.pipeline.gathering import gather_recorded
from graphreact_ray.pipeline.metrics import write_metrics
from graphreact_ray.pipeline.request import version_to_resume
from graphreact_ray.pipeline.resolving import resolve_all
from graphreact_ray.run.folders import check_is_own_or_empty
from graphreact_ray.run.plan import Plan, select_nodes
from graphreact_ray.run.setting_tables import listed_nodes
from graphreact_ray.run.store import MANIFEST, METRICS
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Folder, Location, fingerprint
from graphreact_ray.student.learning import Learner


def predict(run: Location, graph: Location, out: Location, *settings: Layer, old_graph: Location | None = None) -> Run:
    """Make a new run from an earlier run's student, answers and people's labels. The same call again resumes.

    The settings of `select`, `run` and `ray` apply. Give `old_graph` if the earlier run's graph has moved.
    """
    # Loading the settings now reports a mistyped one first. The loaded values are kept, since a setting that is a
    # generator can be read only once.
    settings = (*settings, given_settings(load_config(*settings)))
    earlier = Run.open(run)
    earlier.check_finished("it cannot predict yet")
    folder = Folder(out)
    check_is_own_or_empty(folder, MANIFEST, "run")
    opened = version_to_resume(folder, Graph.open(graph))
    config = settings_to_predict(earlier, folder, settings)
    derivation = Derivation.onto(earlier, opened, same_classes_on(opened, earlier, config), old_graph)
    nodes = select_nodes(opened, config.select, listed_nodes(opened, config))
    student = student_of(earlier, derivation.old_graph)
    check_same_vectors(earlier, opened, student.fitted.manifest)
    derivation.warnings.extend(layout_warnings(earlier, opened, student.fitted.manifest))
    spec = derivation.spec(config, ids=fingerprint(nodes.tolist()) if config.select.ids else None)
    origin = prediction_origin(earlier)

    with lease(folder), open_session(config) as session:
        check_is_same_prediction(folder, derivation, spec, origin)
        if folder.exists(METRICS):
            logger.info("%s is finished already", folder)
            return Run.open(folder)
        evidence = evidence_to_predict(derivation, student, nodes)
        plan = Plan(opened, nodes, derivation.change.new, evidence, spec=spec)
        store = derivation.start(folder, plan, APPLY, origin)

        with store.timed():
            learner = Learner(session.compute(opened), store, nodes, store.people())
            gather_recorded(store, plan)
            resolve_all(learner, fit_or_load(learner, student), store)
            growth = describe_growth(earlier, learner.compute, nodes, derivation.old_graph, folder)
        growth["warnings"] += evidence.warnings
        kept = {"people_labels": len(learner.people.nodes(IS_LABELLED)), "answers": len(evidence.answers)}
        write_metrics(store, learner.compute, {"predicted": {"run": str(earlier.folder)} | kept | growth})

    if evidence.draw and evidence.draw.waiting:
        audit = command("review", folder, "--audit", "--out", "audit.html")
        waiting = counted(len(evidence.draw.waiting), "node")
        logger.info(f"The earlier audit is kept. To cover what is new, it needs labels for {waiting}: {audit}")
    return Run.open(folder)
