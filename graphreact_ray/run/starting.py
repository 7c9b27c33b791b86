"""Starting a run in a folder, or taking up the one that is there."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from graphreact_ray.config.loading import dump_config
from graphreact_ray.config.schema import CASCADE, EVERY_NODE, Config, LLMConfig, PolicyConfig
from graphreact_ray.errors import InputError, StorageError, logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.versions import add_user, find_version
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.models import model_identity
from graphreact_ray.reasoning.prompts import built_in_templates
from graphreact_ray.run.class_list import ClassList, read_class_list
from graphreact_ray.run.evidence import Evidence
from graphreact_ray.run.ledger import open_account
from graphreact_ray.run.migrations import migrate, open_store
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.resume import DECISIVE, MANNER, TEACHER, check_same, code_digest, identity_of
from graphreact_ray.run.settings import Settings
from graphreact_ray.run.store import (
    ANNOTATIONS,
    CONFIG,
    DESCRIPTIONS,
    MANIFEST,
    METRICS,
    PENDING,
    TICKET,
    RunManifest,
    Store,
)
from graphreact_ray.storage import Folder, cache_folder, fingerprint

# The settings that leave a run's answers good, and those that leave a cascade's good too.
_FREE = ("policy.token_budget", "policy.max_cost", "policy.student", "policy.examples", "policy.deeper")
_REFITTED = ("policy.budget", "policy.rounds", "evidence.labels", "evidence.descriptions", "evidence.answers")
# What all of a cascade's teachers must have in common.
_SHARED = ("select.", "policy.name", "policy.other", "policy.classes", "policy.multi_label", "embedding.revision")
_PART_FOR_GROUPS = 1024


def earlier_teacher(folder: Folder, config: Config) -> Config | None:
    """The model, revision, backend, policy and group of the folder's first teacher that the settings may mean."""
    if not folder.exists(MANIFEST):
        return None
    model = config.llm.model and model_identity(config.llm.model)
    known = [began for began in _teachers(open_store(folder)).values() if model in (None, began["llm.model"])]
    if not known:
        return None
    began = next((began for began in known if began["policy.teacher"] == config.policy.teacher), known[0])
    group = began["policy.group"] if config.policy.teacher in (None, began["policy.teacher"]) else None
    llm = LLMConfig.model_validate({name: began.get(f"llm.{name}") for name in ("model", "revision", "backend")})
    return Config(llm=llm, policy=PolicyConfig(teacher=began["policy.teacher"], group=group))


def _teachers(store: Store) -> dict[str, dict[str, Any]]:
    """The identities of those that the run may have paid."""
    if store.manifest.strategy != CASCADE:
        return store.manifest.teachers if store.holds_answers() else {}
    paid = {*store.answer_counts(), store.folder.exists(TICKET) and store.folder.read_json(TICKET).get("by")}
    paid |= set(store.parts(PENDING).whole(ANNOTATIONS, ["by"])["by"].unique().to_pylist())
    return {by: began for by, began in store.manifest.teachers.items() if by in paid}


def class_list(graph: Graph, config: Config, folder: Folder | None, settings: Settings) -> ClassList:
    """That of `policy.classes`. Without it, a run keeps its own list, or has the graph's."""
    listed = None if config.policy.classes is None else read_class_list(config)
    store = open_store(folder) if folder and folder.exists(MANIFEST) else None
    has_own = store and (store.manifest.identity.get("policy.classes") or "policy.classes" in settings.gone)
    if store and has_own and not settings.drops("policy.classes"):
        descriptions = {} if settings.drops("evidence.descriptions") else store.descriptions()
        own = ClassList(store.manifest.classes, descriptions, store.class_history())
        if listed is None:
            return own
        if LabelSpace.of(listed.names, config.policy).classes == own.names and own.history.is_reclassed:
            senses = own.history.senses | listed.history.senses
            return replace(listed, history=own.history.model_copy(update={"senses": senses}))
    if not (listed or graph.manifest.classes):
        raise InputError(
            f"{graph.folder} has no classes. Give policy.classes=FILE, with one name on each line, or have a list "
            f"proposed: graphreact classes {graph.folder} --out classes.csv"
        )
    return listed or ClassList(graph.manifest.classes)


def with_kept_evidence(evidence: Evidence, config: Config, folder: Folder | None, settings: Settings) -> Evidence:
    """The run's own copy stands in for a file that has gone, and for one from before `reclass`."""
    kept = set(settings.gone)
    if evidence.history.is_reclassed:  # The old file would have the old classes.
        kept |= {f"evidence.{name}" for name in ("labels", "answers") if not getattr(config.evidence, name)}
    if folder and "evidence.descriptions" in kept:
        evidence = replace(evidence, descriptions=open_store(folder).descriptions())
    return replace(evidence, kept=frozenset(kept & {"evidence.labels", "evidence.answers"}))


def is_multi_label(graph: Graph, folder: Folder | None) -> bool:
    """Where the settings do not say: as the run began, or else as the source was."""
    if folder and folder.exists(MANIFEST):
        return open_store(folder).manifest.space.multi_label
    return graph.manifest.multi_label


def version_to_resume(folder: Folder, graph: Graph) -> Graph:
    """An unfinished run goes on with the version of the graph that it began with."""
    if not folder.exists(MANIFEST) or folder.exists(METRICS):
        return graph
    began_with = find_version(graph.folder, open_store(folder).manifest.identity["graph"])
    if began_with is None or began_with.manifest.fingerprint == graph.manifest.fingerprint:
        return graph
    logger.warning(
        f"{graph.folder} was prepared again, and {folder} resumes on the version that it began with. Afterwards, "
        "`graphreact predict` labels the new version."
    )
    return began_with


def start_or_resume(folder: Folder, plan: Plan) -> Store:
    """The run, with the plan's settings and evidence."""
    store = _resumed(open_store(folder), plan) if folder.exists(MANIFEST) else None
    if store is None:
        strategy = CASCADE if plan.config.policy.name == CASCADE else EVERY_NODE
        store = new_run(folder, strategy, _identity(plan), plan.graph, plan.space, len(plan.nodes))
        store.manifest.templates = plan.user_templates
        if plan.reads_groups:  # Its tasks are cut from the groups, and fewer parts are quicker to merge into.
            store.manifest.part_size = max(store.manifest.part_size, _PART_FOR_GROUPS)
    # A resumed run keeps the built-in templates that it began with, also after an upgrade.
    store.manifest.templates = built_in_templates() | store.manifest.templates
    if plan.policy and plan.teacher:
        store.manifest.teachers[plan.teacher] = store.manifest.identity
    record_inputs(store, plan.graph, plan.config, plan.evidence)
    if plan.settings:
        plan.settings.record(folder, plan.config.llm.model if plan.policy else None)
    if plan.policy and plan.teacher:
        open_account(store, plan.teacher, plan.config.price)
    return store


def new_run(
    folder: Folder, strategy: str, identity: dict[str, Any], graph: Graph, space: LabelSpace, nodes: int
) -> Store:
    manifest = RunManifest(
        fingerprint=fingerprint(identity),
        identity=identity,
        strategy=strategy,
        graph=graph.folder.public_address,
        classes=space.classes,
        id_type=graph.manifest.id_type,
        nodes=nodes,
        part_size=part_size(nodes, strategy),
        templates={},
    )
    return Store(folder, manifest)


@contextmanager
def scratch_run(graph: Graph, command: str) -> Iterator[Folder]:
    parent = graph.folder  # Beside the graph, every machine can reach it.
    name = f".{command}-{uuid.uuid4().hex}"
    try:
        (parent / name).write_text("README", f"The work of `graphreact {command}`. It is safe to delete.\n")
    except StorageError:
        parent = Folder(cache_folder())
    try:
        yield parent / name
    finally:
        with suppress(StorageError):
            parent.delete(name)


def part_size(nodes: int, strategy: str) -> int:
    """Small enough to share a small run between engines, and large enough to keep any to a few thousand files."""
    return int(np.clip(nodes // 64, 16, 1024 if strategy == EVERY_NODE else 65_536))


def record_inputs(store: Store, graph: Graph, config: Config, evidence: Evidence) -> None:
    store.manifest.graph = graph.folder.public_address
    store.manifest.levels = config.policy.levels
    store.save()
    add_user(graph, store.folder)
    store.folder.write_text(CONFIG, dump_config(config))
    store.folder.write_json(DESCRIPTIONS, evidence.descriptions)
    store.write_class_history(evidence.history)
    if evidence.draw and not store.people().draws:
        store.write_draw(evidence.draw)
    if "evidence.labels" not in evidence.kept:
        store.write_people(store.people().with_evidence(evidence.labels))


def _resumed(store: Store, plan: Plan) -> Store | None:
    """None if the run holds no answers, and must start again with other settings. People's labels stay."""
    folder = store.folder
    identity = _identity(plan)
    before = identity | store.manifest.identity
    if before["graph"] != identity["graph"]:
        raise InputError(
            f"Cannot resume {folder}: its graph was prepared again from other data, or {plan.graph.folder} is another. "
            f"Give --out a new folder. With evidence.answers={folder} it reuses the answers, and `graphreact predict` "
            "needs no LLM."
        )
    waits_for = folder.read_json(TICKET).get("by") if folder.exists(TICKET) else None
    is_asked_as_before = waits_for == plan.teacher and (
        not plan.policy or before["policy.group"] == identity["policy.group"]
    )
    if waits_for and not is_asked_as_before:
        raise InputError(f"{folder} awaits answers from {waits_for}. First give the command that asked it again.")
    if not plan.policy:  # The default model depends on the machine, and decides nothing where it is not asked.
        identity |= {key: before[key] for key in ("llm.model", *TEACHER, *MANNER)}
    identity |= {key: before[key] for key in plan.evidence.kept}
    changed = [key for key, value in identity.items() if before[key] != value]
    if "policy.classes" in changed and (store.holds_answers() or store.people().rows):
        raise InputError(
            f"{folder} holds annotations that were made with other classes than those of policy.classes. Give the "
            "list that it began with, or change the classes with `graphreact reclass`, which keeps them."
        )
    starts_again = changed and not store.holds_answers()
    if starts_again:
        people = store.people()
        fixed = ["select."] * bool(people.draws)  # An audit speaks for one selection.
        fixed += ["policy.other"] * bool(people.log and before["policy.other"])  # A person may have given that label.
        fixed += ["policy.multi_label"] * bool(people.rows)
        check_same(folder, {key: before[key] for key in changed if key.startswith(tuple(fixed))}, identity)
    else:
        if before["policy.name"] == CASCADE:  # A new teacher may be asked in any way.
            own = _teachers(store).get(str(plan.teacher), {})
            before = identity | own | {key: value for key, value in before.items() if key.startswith(_SHARED)}
        store.manifest.changes += _check_changes(folder, before, identity, plan.config.run.allow_change)
    folder.write_json(DESCRIPTIONS, plan.evidence.descriptions)
    store = migrate(store, plan.graph, plan.nodes)
    if changed:
        folder.delete(METRICS)
    if starts_again:
        logger.info("%s holds no answers, so it starts again with the new %s", folder, ", ".join(changed))
        store.clear()
        return None
    if changed:
        logger.info("Keeping the answers in %s, and going on with the new %s", folder, ", ".join(changed))
    store.manifest.identity = identity
    if plan.policy and plan.teacher not in [entry.by for entry in store.ledger()[-1:]]:
        store.manifest.templates = plan.user_templates
    return store


def _check_changes(folder: Folder, before: dict[str, Any], now: dict[str, Any], allowed: Sequence[str]) -> list[str]:
    """Refuse what the run's answers would not survive, and return a warning for each change that they must bear."""
    free = [*_FREE, *(_REFITTED if before["policy.name"] == CASCADE else ["policy.teacher"])]
    if before["llm.revision"] is None:  # It was not known.
        free.append("llm.revision")
    changed = [key for key, value in now.items() if before.get(key) != value and key not in free]
    refused = [key for key in changed if key not in (*MANNER, *allowed)]
    may_allow = f" To mix their answers, add run.allow_change={','.join(refused)}."
    check_same(folder, {key: before.get(key) for key in refused}, now, may_allow * (set(refused) <= set(TEACHER)))
    told = "The first answers were given with {} {!r}, and any later ones with {!r}."
    return [told.format(key, before[key], now[key]) for key in changed]


def _identity(plan: Plan) -> dict[str, Any]:
    """What a resume must match. Inputs count by their content, so they may move."""
    settings = identity_of(plan.config, DECISIVE, plan.user_templates)
    has_own_list = plan.listed_classes != plan.graph.manifest.classes or plan.evidence.history.is_reclassed
    del settings["policy.levels"]  # It changes how predictions are read, and none of them.
    return {
        **settings,
        "select.ids": None if plan.listed is None else fingerprint(plan.listed.tolist()),
        "graph": plan.graph.manifest.fingerprint,
        "policy.classes": fingerprint(plan.space.classes) if has_own_list else None,
        "policy.multi_label": plan.space.multi_label or None,
        "embedding.revision": plan.graph.manifest.embedder_revision,
        "policy.code": plan.policy and code_digest(plan.policy),
        "llm.base_url": plan.config.llm.base_url and plan.config.llm.base_url.rstrip("/"),
        "llm.checkpoint": plan.checkpoint and plan.checkpoint.manifest.fingerprint,
        **plan.evidence.digests(plan.space),
        "policy.corpus": plan.corpus and plan.corpus.manifest.fingerprint,
    }
