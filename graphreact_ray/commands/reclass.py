"""`reclass`: make a new run with changed classes from an earlier run's answers and labels. It asks no LLM."""

from typing import Any

from graphreact_ray.config.loading import Layer, load_config
from graphreact_ray.config.schema import APPLY, CASCADE, Config, EvidenceConfig
from graphreact_ray.errors import ConfigError, InputError, counted, logger
from graphreact_ray.execution.session import open_session
from graphreact_ray.labels.annotations import annotation_schema
from graphreact_ray.pipeline.deriving.changes_table import read_changes
from graphreact_ray.pipeline.deriving.classes import descriptions_after, history_after, left_open_by
from graphreact_ray.pipeline.deriving.derivation import Derivation
from graphreact_ray.pipeline.fitting import fit_or_load
from graphreact_ray.pipeline.metrics import strategy_figures, write_metrics
from graphreact_ray.pipeline.resolving import resolve_all
from graphreact_ray.run.evidence import Evidence
from graphreact_ray.run.folders import check_is_own_or_empty
from graphreact_ray.run.migrations import stored_in
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.settings import compute_settings
from graphreact_ray.run.store import CLASS_HISTORY, METRICS
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Folder, Location, fingerprint
from graphreact_ray.student.learning import Learner
from graphreact_ray.student.training_set import read_training_set
from graphreact_ray.tables.reader import Reader

_ALLOWED_SECTIONS = ("source", "run", "ray")


def reclass(run: Location, changes: Any, out: Location, *settings: Layer, graph: Location | None = None) -> Run:
    """Rename, merge, split, add and drop classes, by a table with `old`, `new` and optionally `description`.

    The earlier run stays as it is. The settings of `source`, `run` and `ray` apply. Give `graph` if it has moved.
    """
    given = load_config(*settings)
    if given != Config(**{name: getattr(given, name) for name in _ALLOWED_SECTIONS}):
        raise ConfigError("`reclass` keeps the run's settings. Give others to `run`, on the new folder.")
    earlier = Run.open(run)
    earlier.check_finished("its classes cannot be changed yet")
    old, labelled, folder = earlier.store, earlier.graph(graph), Folder(out)
    config = old.decided_config()
    change = read_changes(changes, earlier.space, config.policy, Reader(config=given.source))
    _check_has_its_annotations(earlier)
    annotated = (len(old.people().rows), old.parts().next_round())
    origin = fingerprint(old.manifest.fingerprint, annotated, change.moves, change.new.classes, change.described)
    if (begun := stored_in(folder)) and begun.manifest.origin != origin:
        raise InputError(
            f"{folder} holds another run than these changes make of {earlier.folder}. Give --out a new folder."
        )
    check_is_own_or_empty(folder, CLASS_HISTORY, "run")
    if folder.exists(METRICS):
        logger.info("%s is finished already", folder)
        return Run.open(folder)

    derivation = Derivation(earlier, labelled, change)
    plan, strategy = _plan(derivation, config)
    history = plan.evidence.history
    with lease(folder), open_session(compute_settings(old, given)) as session:
        compute = session.compute(labelled)
        store = derivation.start(folder, plan, strategy, origin, copy_workers=compute.workers)
        with store.timed():
            learner = Learner(compute, store, plan.nodes, store.people())
            learned = fit_or_load(learner)
            resolve_all(learner, learned, store)
            history.left_open = left_open_by(change, old, store, compute.workers)
            store.write_class_history(history)
        write_metrics(store, compute, strategy_figures(learned, store))

    if not change.keeps_meanings:
        audit = " The audit no longer holds, so the classifier learns from its labels." * bool(old.people().draws)
        logger.info(
            f"The change puts the earlier answers for {counted(len(history.left_open.nodes), 'node')} in doubt. "
            f"`graphreact review`, or `graphreact run` with a larger policy.budget, goes to those first.{audit}"
        )
    return Run.open(folder)


def _plan(derivation: Derivation, config: Config) -> tuple[Plan, str]:
    """Return the new run's plan, which has the earlier run's settings with the new classes, and its strategy."""
    old, change, space = derivation.earlier.store, derivation.change, derivation.change.new
    other = None if space.other is None else space.classes[space.other]
    policy = config.policy.replace(other=other, classes={"label": list(space.classes)})
    strategy = old.manifest.strategy
    # A run from `predict` has answers for only some nodes, so it becomes a cascade and fits a new student.
    if strategy == APPLY:
        strategy, policy = CASCADE, policy.replace(name=CASCADE)
    descriptions = descriptions_after(old, change)
    history = history_after(old, change, derivation.graph.manifest.classes)
    # The user's evidence tables name the old classes, so they are dropped. The copied annotations hold what they gave.
    nothing = annotation_schema(derivation.graph.id_type).empty_table()
    evidence = Evidence(descriptions, nothing, nothing, [], history=history, kept=frozenset({"evidence.labels"}))
    config = config.replace(policy=policy, evidence=EvidenceConfig())
    spec = derivation.spec(config, classes=fingerprint(space.classes), descriptions=history.digest(descriptions))
    return Plan(derivation.graph, old.selected(), space, evidence, spec=spec), strategy


def _check_has_its_annotations(run: Run) -> None:
    """Refuse a run from `predict` that lacks most of its student's training nodes, as a new student needs them."""
    if run.manifest.strategy != APPLY:
        return
    trained_on = set(read_training_set(run.store.student())["id"].to_pylist())
    if len(trained_on & set(map(str, run.annotations(["node_id"])[0].to_pylist()))) < len(trained_on) / 2:
        raise InputError(
            f"The student of {run.folder} learned from nodes that its graph lacks. Change the classes of the run that "
            "it was predicted from, and `predict` again."
        )
