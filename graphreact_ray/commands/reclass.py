"""`reclass`: a new run with other classes, from all that a run has paid for. It asks no LLM."""

from typing import Any

from graphreact_ray.config.loading import Layer, load_config
from graphreact_ray.config.schema import APPLY, Config
from graphreact_ray.errors import ConfigError, InputError, logger
from graphreact_ray.execution.session import open_session
from graphreact_ray.graph.versions import add_user
from graphreact_ray.pipeline.fitting import STRATEGIES
from graphreact_ray.run.class_changes import read_changes
from graphreact_ray.run.migrations import open_store
from graphreact_ray.run.reclassing import Reclassing
from graphreact_ray.run.resume import check_is_own_or_empty
from graphreact_ray.run.scoring import write_metrics
from graphreact_ray.run.settings import compute_settings
from graphreact_ray.run.store import CLASS_HISTORY, MANIFEST, METRICS, RECLASSED_FROM
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Folder, Location, fingerprint
from graphreact_ray.student.learning import Learner
from graphreact_ray.student.memory import read_memory
from graphreact_ray.tables.reader import Reader

_OWN_SECTIONS = ("source", "run", "ray")


def reclass(run: Location, changes: Any, out: Location, *settings: Layer, graph: Location | None = None) -> Run:
    """Rename, merge, split, add and drop classes, by a table with `old`, `new` and optionally `description`.

    The earlier run stays as it is. The settings of `source`, `run` and `ray` apply. Give `graph` if it has moved.
    """
    given = load_config(*settings)
    if given != Config(**{name: getattr(given, name) for name in _OWN_SECTIONS}):
        raise ConfigError("`reclass` keeps the run's settings. Give others to `run`, on the new folder.")
    earlier = Run.open(run)
    earlier.check_finished("its classes cannot be changed yet")
    old, labelled, folder = earlier.store, earlier.graph(graph), Folder(out)
    config = old.config()
    change, described = read_changes(changes, earlier.space, config.policy, Reader(config=given.source))
    _check_has_its_annotations(earlier)
    said = (len(old.people().rows), old.parts().next_round())
    origin = fingerprint(old.manifest.fingerprint, said, change.moves, change.new.classes, described)
    if folder.exists(MANIFEST) and open_store(folder).manifest.identity.get(RECLASSED_FROM) != origin:
        raise InputError(
            f"{folder} holds another run than these changes make of {earlier.folder}. Give --out a new folder."
        )
    check_is_own_or_empty(folder, CLASS_HISTORY, "run")
    if folder.exists(METRICS):
        logger.info("%s is finished already", folder)
        return Run.open(folder)
    reclassing = Reclassing(old, change, described)
    with lease(folder), open_session(compute_settings(old, given)) as session:
        compute, history = session.compute(labelled), reclassing.history(labelled.manifest.classes)
        store = reclassing.copy(folder, origin, history, config, compute.workers)
        store.manifest.graph = labelled.folder.public_address
        add_user(labelled, folder)
        with store.timed():
            figures = STRATEGIES[store.manifest.strategy].label(
                Learner(compute, store, old.selected(), store.people()), store
            )
            history.left_open = reclassing.left_open(store, compute.workers)
            store.write_class_history(history)
        write_metrics(store, labelled, compute.workers, figures)
    if not change.keeps_meanings:
        audit = " The audit does not hold for the new classes, so its labels now teach." * bool(old.people().draws)
        logger.info(
            f"The change leaves {len(history.left_open.nodes):,} nodes open. The next review, or the next `run` with a "
            f"larger budget, goes to them first.{audit}"
        )
    return Run.open(folder)


def _check_has_its_annotations(run: Run) -> None:
    """A predicted run's student may have learned on another graph, and a new one could not."""
    if run.manifest.strategy != APPLY:
        return
    remembered = set(read_memory(run.store.student())["id"].to_pylist())
    if len(remembered & set(map(str, run.annotations(["node_id"])[0].to_pylist()))) < len(remembered) / 2:
        raise InputError(
            f"The student of {run.folder} learned from nodes that its graph lacks. Change the classes of the run that "
            "it was predicted from, and `predict` again."
        )
