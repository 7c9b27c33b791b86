"""`predict`: label a grown graph, or another one, with what a run learned. It asks no LLM."""

import itertools
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.config.loading import Layer, given_settings, load_config
from graphreact_ray.config.memory_tables import NO_CLASS_NAME
from graphreact_ray.config.schema import APPLY, Config, EvidenceConfig
from graphreact_ray.errors import ConfigError, GraphReActError, InputError, logger
from graphreact_ray.execution.session import open_session
from graphreact_ray.graph.format import NO_NODE, Graph
from graphreact_ray.labels.annotations import KNOWN, PERSON, annotate
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.pipeline import gathering as apply
from graphreact_ray.pipeline.drift import check_same_classes, check_same_vectors, describe_growth
from graphreact_ray.pipeline.fitting import student_of
from graphreact_ray.run.class_history import LeftOpen
from graphreact_ray.run.evidence import Carrier, Evidence, earlier_graph
from graphreact_ray.run.migrations import migrate, open_store
from graphreact_ray.run.plan import select_nodes
from graphreact_ray.run.resume import check_is_own_or_empty, check_same
from graphreact_ray.run.scoring import write_metrics
from graphreact_ray.run.setting_tables import listed_nodes, without_unread_columns
from graphreact_ray.run.settings import compute_settings, with_stored
from graphreact_ray.run.starting import new_run, record_inputs, version_to_resume
from graphreact_ray.run.store import MANIFEST, METRICS, PREDICTED_FROM, RECLASSED_FROM
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Folder, Location, fingerprint
from graphreact_ray.student.learning import Learner
from graphreact_ray.student.memory import people_in
from graphreact_ray.student.saved import student_digest
from graphreact_ray.tables.rows import respelled

_OWN_SECTIONS = ("source", "evidence", "select", "run", "ray")
_UNCHANGED = {"is_reclassed": False, "first_review": 0, "left_open": LeftOpen()}  # These are of one run and graph.


def predict(run: Location, graph: Location, out: Location, *settings: Layer, old_graph: Location | None = None) -> Run:
    """Make a new run from an earlier run's student, answers and people's labels. The same call again resumes.

    The settings of `select`, `run` and `ray` apply. Give `old_graph` if the earlier run's graph has moved.
    """
    # A mistyped setting is reported first. What was read here is kept, as a generator gives it once.
    settings = (*settings, given_settings(load_config(*settings)))
    earlier = Run.open(run)
    earlier.check_finished("it cannot predict yet")
    folder = Folder(out)
    check_is_own_or_empty(folder, MANIFEST, "run")
    opened = version_to_resume(folder, Graph.open(graph))
    if folder.exists(MANIFEST):
        config = _config(earlier, with_stored(open_store(folder), ("select.", "run.", "ray."), *settings))
    else:
        config = _config(earlier, compute_settings(earlier.store, *settings))
    has_own_list = earlier.manifest.identity.get("policy.classes") or not opened.manifest.classes
    listed = earlier.space.classes if has_own_list else respelled(opened.manifest.classes, earlier.space.classes)
    space = LabelSpace.of(listed, config.policy)
    check_same_classes(earlier, opened, space.classes)
    nodes = select_nodes(opened, config.select, listed_nodes(opened, config))
    old = earlier.graph(old_graph) if old_graph else earlier_graph(earlier, opened)
    fitted, memory = student_of(earlier, old)
    check_same_vectors(earlier, opened, fitted.manifest)
    with lease(folder), open_session(config) as session:
        identity = _identity(folder, earlier, opened, config, nodes)
        if folder.exists(METRICS):
            logger.info("%s is finished already", folder)
            return Run.open(folder)
        carrier = Carrier(earlier, opened, space, [], old)
        labels = _with_remembered(carrier, carrier.labels(), memory, fitted.manifest.space)
        descriptions = {}
        with suppress(GraphReActError):  # Only a review's page shows them.
            descriptions = earlier.store.descriptions()
        history = earlier.store.class_history().model_copy(update=_UNCHANGED)
        evidence = Evidence(
            descriptions, labels, carrier.answers(), carrier.warnings, True, carrier.draw(nodes), history
        )
        store = new_run(folder, APPLY, identity, opened, space, len(nodes))
        if folder.exists(MANIFEST):
            store = migrate(open_store(folder), opened, nodes)
        record_inputs(store, opened, config, evidence)
        with store.timed():
            learner = Learner(session.compute(opened), store, nodes, store.people(), fitted)
            apply.predict(learner, memory, evidence.answers)
            growth = describe_growth(earlier, learner.compute, nodes, old, folder)
        growth["warnings"] += evidence.warnings
        facts = {
            "run": str(earlier.folder),
            "people_labels": len(learner.people.labels),
            "answers": len(evidence.answers),
        }
        write_metrics(store, opened, learner.compute.workers, {"predicted": facts | growth})
    if evidence.draw and evidence.draw.waiting:
        logger.info(
            f"The audit is kept, and lacks labels for {len(evidence.draw.waiting):,} nodes: "
            f"graphreact review {folder} --audit --out audit.html"
        )
    return Run.open(folder)


def _config(earlier: Run, given: Config) -> Config:
    if given.evidence != EvidenceConfig():
        raise ConfigError("`predict` takes no evidence. Give labels to `learn` later, and the rest to a new `run`.")
    if given.policy.replace(levels=None) != Config().policy:
        logger.warning(f"`predict` keeps the policy of {earlier.folder}. Of its settings, only policy.levels applies.")
    before = earlier.store.config()
    policy = before.policy.replace(levels=given.policy.levels or before.policy.levels)
    own = {name: getattr(given, name) for name in _OWN_SECTIONS}
    return without_unread_columns(before.replace(policy=policy, **own))


def _identity(folder: Folder, earlier: Run, graph: Graph, config: Config, nodes: np.ndarray) -> dict[str, Any]:
    """A run that is in the folder already must have the same."""
    own: dict[str, Any] = {f"select.{name}": value for name, value in config.select if name != "ids"}
    own["select.ids"] = config.select.ids and fingerprint(nodes.tolist())
    own["graph"] = graph.manifest.fingerprint
    learned = student_digest(earlier.store.student()) or earlier.metrics["llm_calls"]
    own[PREDICTED_FROM] = fingerprint(earlier.manifest.fingerprint, len(earlier.store.people().log), learned)

    def again() -> str:
        return f"Give --out a new folder: graphreact predict {earlier.folder} {graph.folder} --out {_next_name(folder)}"

    if folder.exists(MANIFEST):
        began = open_store(folder).manifest.identity
        if began.get(PREDICTED_FROM) != own[PREDICTED_FROM]:
            raise InputError(f"{folder} was not predicted from {earlier.folder} as it is now. {again()}")
        if began["graph"] != own["graph"]:
            raise InputError(
                f"{folder} holds the labels of another graph, or of {graph.folder} before it was prepared again, and "
                f"those are never replaced. {again()}"
            )
        check_same(folder, {key: began[key] for key in own}, own)
    return {key: value for key, value in earlier.manifest.identity.items() if key != RECLASSED_FROM} | own


def _next_name(folder: Folder) -> Folder:
    parent, name = Folder.of_file(folder)
    names = (parent / f"{name}-{number}" for number in itertools.count(2))
    return next(each for each in names if not each.exists())


def _with_remembered(carrier: Carrier, labels: pa.Table, memory: pa.Table, theirs: LabelSpace) -> pa.Table:
    """The student remembers people's labels of nodes that the earlier graph lacked, and this one may have."""
    nodes = people_in(memory, carrier.graph)
    is_back = ~np.isin(nodes, [NO_NODE, *labels["node_index"].to_pylist()])
    names = theirs.said(theirs.matrix(memory.filter(is_back))).fill_null(NO_CLASS_NAME)
    columns = {"label": names, "confidence": 1.0, "by": str(carrier.run.folder), "kind": PERSON, "purpose": KNOWN}
    return pa.concat_tables([labels, annotate(carrier.graph, carrier.space, nodes[is_back], **columns)])
