"""Reading what the user already knows: the classes, and annotations from tables or from an earlier run."""

from dataclasses import replace

import numpy as np

from graphreact_ray.config.memory_tables import Columns
from graphreact_ray.config.schema import Config
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.making import space_of
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.pipeline.deriving.derivation import Derivation
from graphreact_ray.run.class_list import ClassList, read_class_list
from graphreact_ray.run.evidence import Evidence
from graphreact_ray.run.setting_tables import graph_descriptions, read_answers, read_descriptions, read_known
from graphreact_ray.run.settings import Settings
from graphreact_ray.run.store import Store
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Folder


def class_list(graph: Graph, config: Config, store: Store | None, settings: Settings) -> ClassList:
    """Return the class list of `policy.classes`.

    Without that setting, a run keeps its own list, or uses the graph's.
    """
    listed = None if config.policy.classes is None else read_class_list(config)
    has_stored_list = store and (store.spec.digests.classes or "policy.classes" in settings.gone)
    if store and has_stored_list and not settings.drops("policy.classes"):
        stored = ClassList(store.manifest.classes, store.descriptions(), store.class_history())
        if settings.drops("evidence.descriptions"):
            stored = ClassList(stored.names, {}, stored.history.without_texts())
        if listed is None:
            return stored
        if space_of(listed.names, config.policy).classes == stored.names and stored.history.is_reclassed:
            wordings = stored.history.senses | listed.history.senses
            return replace(listed, history=stored.history.model_copy(update={"senses": wordings}))
    if not (listed or graph.manifest.classes):
        raise InputError(
            f"{graph.folder} has no classes. Give policy.classes=FILE, with one name on each line, or have a list "
            f"proposed: graphreact classes {graph.folder} --out classes.csv"
        )
    return listed or ClassList(graph.manifest.classes)


def with_kept_evidence(evidence: Evidence, config: Config, store: Store | None, settings: Settings) -> Evidence:
    """Use the run's stored copy of any evidence whose file has gone, or dates from before `reclass`."""
    kept = set(settings.gone)
    if evidence.history.is_reclassed:  # The old file would have the old classes.
        kept |= {f"evidence.{name}" for name in ("labels", "answers") if not getattr(config.evidence, name)}
    if store and "evidence.descriptions" in kept:
        evidence = replace(evidence, descriptions=store.descriptions(), history=store.class_history())
    return replace(evidence, kept=frozenset(kept & {"evidence.labels", "evidence.answers"}))


def read_evidence(graph: Graph, space: LabelSpace, config: Config, nodes: np.ndarray, listed: ClassList) -> Evidence:
    warnings: list[str] = []
    draw = None
    of_graph, given = graph_descriptions(graph, space), read_descriptions(config, space)
    descriptions = of_graph.descriptions | listed.descriptions | given.descriptions
    lacking = {name: texts for name, texts in of_graph.examples.items() if not listed.history.examples_of(name)}
    history = listed.history.with_examples(lacking | given.examples)
    if earlier := _earlier_run(config.evidence.labels, space):
        earlier.check_finished("its labels may be incomplete")
        derivation = Derivation.onto(earlier, graph, space)
        labels, draw = derivation.labels(), derivation.draw(nodes)
        warnings += derivation.warnings
    else:
        labels = read_known(config, graph, space)
    if earlier := _earlier_run(config.evidence.answers, space):
        derivation = Derivation.onto(earlier, graph, space)
        answers, is_named = derivation.answers(), True
        warnings += derivation.warnings
    else:
        answers, is_named = read_answers(config, graph, space)
    evidence = Evidence(descriptions, labels, answers, warnings, is_named, draw, history)
    held = {"descriptions": descriptions or given.examples, "labels": labels, "answers": answers}
    warnings += [
        f"evidence.{setting} holds no {setting} for this graph, so it changes nothing. Fill it in, or leave it out."
        for setting, table in config.evidence
        if table not in (None, "") and not held[setting]
    ]
    return evidence


def _earlier_run(source: str | Columns | None, space: LabelSpace) -> Run | None:
    """Return the run that a setting names, or None if it names no run. All its classes must be in `space`."""
    if not (source and isinstance(source, str) and Folder(source).is_folder()):
        return None
    run = Run.open(source)
    if type(run.space) is not type(space):
        setting = f"policy.multi_label={str(run.spec.config.policy.multi_label).lower()}"
        raise InputError(f"{run.folder} had {setting}. Set that here too.")
    for number, name in enumerate(run.space.classes):
        if number == run.space.other and name not in space.classes:
            raise InputError(f"{run.folder} could say that no class fits. Add policy.other={name}.")
        if name not in space.classes:
            raise InputError(
                f"{run.folder}: {name!r} is not a class here. List it, or change that run with `graphreact reclass`."
            )
    return run
