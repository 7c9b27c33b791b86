"""What `predict` takes over from the earlier run, and the checks that the new graph and folder allow it."""

import itertools
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from graphreact_ray.config.loading import Layer
from graphreact_ray.config.memory_tables import NO_CLASS_NAME
from graphreact_ray.config.roles import Role
from graphreact_ray.config.schema import Config, EvidenceConfig
from graphreact_ray.errors import ConfigError, GraphReActError, InputError, logger
from graphreact_ray.graph.format import Graph, describe_vectors, embedding_differences
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.labels.annotations import KNOWN, PERSON, annotate
from graphreact_ray.labels.making import space_of
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.pipeline.deriving.derivation import Derivation
from graphreact_ray.pipeline.fitting import StoredStudent
from graphreact_ray.run.class_history import LeftOpen
from graphreact_ray.run.evidence import Evidence
from graphreact_ray.run.guide import Guide
from graphreact_ray.run.migrations import stored_in
from graphreact_ray.run.setting_tables import without_unread_columns
from graphreact_ray.run.settings import compute_settings, with_stored
from graphreact_ray.run.spec import RunSpec, refuse_to_resume
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.student.saved import StudentManifest, student_digest
from graphreact_ray.student.training_set import peoples_nodes
from graphreact_ray.tables.rows import listed, respelled

_COMMAND_SECTIONS = ("source", "evidence", "select", "run", "ray")
# These fields of the class history hold for only one run and graph, so `predict` resets them.
_NOT_INHERITED = {"is_reclassed": False, "first_review": 0, "left_open": LeftOpen()}


def settings_to_predict(earlier: Run, folder: Folder, settings: Sequence[Layer]) -> Config:
    """The earlier run's settings, with the command's own selection and machines."""
    begun = stored_in(folder)
    if begun:
        given = with_stored(begun, ("select.", "run.", "ray."), *settings)
    else:
        given = compute_settings(earlier.store, *settings)
    if given.evidence != EvidenceConfig():
        raise ConfigError("`predict` takes no evidence. Give labels to `learn` later, and the rest to a new `run`.")
    if given.policy.replace(levels=None) != Config().policy:
        logger.warning("`predict` asks no LLM, so it ignores every policy.* setting but policy.levels.")
    before = earlier.store.decided_config()
    policy = before.policy.replace(levels=given.policy.levels or before.policy.levels)
    sections = {name: getattr(given, name) for name in _COMMAND_SECTIONS}
    return without_unread_columns(before.replace(policy=policy, **sections))


def same_classes_on(graph: Graph, earlier: Run, config: Config) -> LabelSpace:
    """The earlier run's classes, in the order of the graph's list if the run had none of its own."""
    known = earlier.space.classes
    has_own_list = earlier.spec.digests.classes or not graph.manifest.classes
    space = space_of(known if has_own_list else respelled(graph.manifest.classes, known), config.policy)
    differences = {
        "lacks": [name for name in known if name not in space.classes],
        "adds": [name for name in space.classes if name not in known],
    }
    if mismatches := [f"it {verb} {listed(names)}" for verb, names in differences.items() if names]:
        raise InputError(
            f"{graph.folder} has other classes than {earlier.folder}: {', and '.join(mismatches)}. "
            f"Prepare it with the run's classes, or first change those with `graphreact reclass {earlier.folder}`."
        )
    return space


def check_same_vectors(earlier: Run, graph: Graph, learned: StudentManifest) -> None:
    ours = graph.manifest
    remedy = "Prepare the graph with the run's embedder, or start a `run` on it."
    if (ours.embedder, ours.width) != (learned.embedding["model"], learned.width):
        raise InputError(
            f"{graph.folder} has another embedder: it has {ours.vector_kind}, and "
            f"the run's graph has {describe_vectors(learned.embedding['model'], learned.width)}. {remedy}"
        )
    for name in embedding_differences(ours.embedding, learned.embedding) if ours.embedder else ():
        raise InputError(
            f"{graph.folder} was prepared with embedding.{name}={ours.embedding.get(name)!r}, and the graph of "
            f"{earlier.folder} with {learned.embedding.get(name)!r}. {remedy}"
        )


def layout_warnings(earlier: Run, graph: Graph, learned: StudentManifest) -> list[str]:
    if learned.text_layout == graph.manifest.text_layout or graph.manifest.supplied:
        return []
    return [
        f"The texts of {graph.folder} have other fields, or other boilerplate left out, than those that "
        f"{earlier.folder} learned from, so its labels may be worse. To learn again from the same answers, at no "
        f"cost: graphreact run {graph.folder} --out NEW_RUN policy.teacher=recorded evidence.answers={earlier.folder} "
        f"evidence.labels={earlier.folder}"
    ]


def prediction_origin(earlier: Run) -> str:
    """Return a digest of the earlier run's state. It changes whenever that run learns more."""
    learned = student_digest(earlier.store.student()) or earlier.metrics["llm_calls"]
    return fingerprint(earlier.manifest.fingerprint, len(earlier.store.people().learned), learned)


def check_is_same_prediction(folder: Folder, derivation: Derivation, spec: RunSpec, origin: str) -> None:
    """Refuse a folder that holds a run, unless the same `predict` command began it."""
    if not (begun := stored_in(folder)):
        return
    earlier, graph = derivation.earlier.folder, derivation.graph.folder
    remedy = f"Give --out a new folder: graphreact predict {earlier} {graph} --out {_next_name(folder)}"
    if begun.manifest.origin != origin:
        raise InputError(f"{folder} was not predicted from {earlier} as it is now. {remedy}")
    if begun.spec.digests.graph != spec.digests.graph:
        raise InputError(
            f"{folder} holds the labels of another graph, or of {graph} before it was prepared again, and "
            f"those are never replaced. {remedy}"
        )
    refuse_to_resume(folder, (each for each in spec.differences_from(begun.spec) if each.role is Role.RUN))


def _next_name(folder: Folder) -> Folder:
    parent, name = Folder.of_file(folder)
    names = (parent / f"{name}-{number}" for number in itertools.count(2))
    return next(each for each in names if not each.exists())


def evidence_to_predict(derivation: Derivation, student: StoredStudent, nodes: np.ndarray) -> Evidence:
    """All of the earlier run's annotations that still hold on the new graph."""
    store = derivation.earlier.store
    labels = _with_students_labels(derivation.labels(), derivation, student)
    descriptions, history = {}, store.class_history()
    with suppress(GraphReActError):  # Missing descriptions are no error, since only a review's page shows them.
        guide = Guide.of(store)
        descriptions, history = guide.descriptions, guide.history
    history = history.model_copy(update=_NOT_INHERITED)
    answers = derivation.answers()
    return Evidence(descriptions, labels, answers, derivation.warnings, draw=derivation.draw(nodes), history=history)


def _with_students_labels(labels: pa.Table, derivation: Derivation, student: StoredStudent) -> pa.Table:
    """Add people's labels that only the student's training set still has.

    They are for nodes that the earlier run's graph lacked, and that the new graph may have again.
    """
    nodes, student_space = peoples_nodes(student.training_set, derivation.graph), student.fitted.manifest.space
    is_back = ~np.isin(nodes, [NO_NODE, *labels["node_index"].to_pylist()])
    names = student_space.labels_of(student_space.matrix(student.training_set.filter(is_back))).fill_null(NO_CLASS_NAME)
    columns = {
        "label": names,
        "confidence": 1.0,
        "by": str(derivation.earlier.folder),
        "kind": PERSON,
        "purpose": KNOWN,
    }
    return pa.concat_tables([labels, annotate(derivation.graph, derivation.change.new, nodes[is_back], **columns)])
