"""Starting a run in a folder, or resuming the one that is there."""

from dataclasses import replace

import numpy as np

from graphreact_ray.config.loading import dump_config
from graphreact_ray.config.roles import Role
from graphreact_ray.config.schema import CASCADE, EVERY_NODE
from graphreact_ray.errors import InputError, logger
from graphreact_ray.graph.versions import add_user
from graphreact_ray.reasoning.prompts import built_in_templates
from graphreact_ray.run.evidence import with_evidence
from graphreact_ray.run.guide import Guide, write_table
from graphreact_ray.run.instructions import instructions_of, record_instructions
from graphreact_ray.run.ledger import open_account
from graphreact_ray.run.migrations import migrate, open_store
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.settings import Settings
from graphreact_ray.run.spec import Difference, RunSpec, refuse_to_resume
from graphreact_ray.run.store import (
    ANNOTATIONS,
    CONFIG,
    DESCRIPTIONS,
    MANIFEST,
    METRICS,
    PENDING,
    ROUNDS,
    TICKET,
    RunManifest,
    Store,
)
from graphreact_ray.storage import Folder, fingerprint

_SMALLEST_PART = 16
_PART_FOR_GROUPS = 1024


def start_or_resume(folder: Folder, plan: Plan, settings: Settings | None = None) -> Store:
    """Return the run in the folder, set to the plan's spec and evidence. `settings` are stored for the next command."""
    store = _resumed(open_store(folder), plan) if folder.exists(MANIFEST) else None
    if store is None:
        store = new_run(folder, plan, CASCADE if plan.config.policy.name == CASCADE else EVERY_NODE)
    # A resumed run keeps the built-in templates that it began with, also after an upgrade.
    store.manifest.templates = built_in_templates() | store.manifest.templates
    llm_teacher = plan.teacher if plan.policy else None
    if llm_teacher:
        store.manifest.teachers[llm_teacher] = store.spec
    record_inputs(store, plan)
    if settings:
        settings.record(folder, plan.config.llm.model if llm_teacher else None)
    if llm_teacher:
        open_account(store, llm_teacher, plan.config.price)
    return store


def new_run(folder: Folder, plan: Plan, strategy: str, origin: str | None = None) -> Store:
    """Return a new run, in memory only. Nothing is written until `record_inputs` is called."""
    manifest = RunManifest(
        fingerprint=fingerprint(plan.spec.record(), origin),
        spec=plan.spec.as_stored(),
        strategy=strategy,
        origin=origin,
        graph=plan.graph.folder.public_address,
        classes=plan.space.classes,
        id_type=plan.graph.manifest.id_type,
        nodes=len(plan.nodes),
        part_size=_part_size(plan, strategy),
        templates=plan.user_templates,
    )
    return Store(folder, manifest)


def _part_size(plan: Plan, strategy: str) -> int:
    """Return the number of nodes in one part (file) of the run.

    Parts must be small enough to share a small run between engines, and large enough to keep a large run to a few
    thousand files. With groups they are larger: tasks do not follow the parts then, and fewer parts merge faster.
    """
    least = _PART_FOR_GROUPS if plan.reads_groups else _SMALLEST_PART
    return int(np.clip(len(plan.nodes) // 64, least, 1024 if strategy == EVERY_NODE else 65_536))


def record_inputs(store: Store, plan: Plan) -> None:
    """Write all that a later command needs, so that it does not depend on the user's files."""
    evidence = plan.evidence
    store.manifest.graph = plan.graph.folder.public_address
    store.manifest.levels = plan.config.policy.levels
    store.save()
    for graph in filter(None, (plan.graph, plan.corpus)):
        add_user(graph, store.folder)
    store.folder.write_text(CONFIG, dump_config(plan.config))
    store.write_classes(evidence.descriptions, evidence.history)
    write_table(store, plan.config.evidence.descriptions)
    if evidence.draw and not store.people().draws:
        store.write_draw(evidence.draw)
    if "evidence.labels" not in evidence.kept:
        store.write_people(with_evidence(store.people(), evidence.labels))


def paid_teachers(store: Store) -> dict[str, RunSpec]:
    """Return the spec of each teacher that the run may have paid for, by the teacher's name."""
    if store.manifest.strategy != CASCADE:
        return store.manifest.teachers if store.holds_answers() else {}
    paid = {*store.answer_counts(), _awaited_teacher(store.folder)}
    paid |= set(store.parts(PENDING).whole(ANNOTATIONS, ["by"])["by"].unique().to_pylist())
    return {by: spec for by, spec in store.manifest.teachers.items() if by in paid}


def _awaited_teacher(folder: Folder) -> str | None:
    return folder.read_json(TICKET).get("by") if folder.exists(TICKET) else None


def _resumed(store: Store, plan: Plan) -> Store | None:
    """Check that the stored run can go on with this plan, and return it.

    Return None if the settings have changed and the run holds no answers. It is then cleared to start again, but keeps
    people's labels.
    """
    folder = store.folder
    differences = plan.spec.differences_from(store.spec)
    changed = [each.key for each in differences]
    _check_is_same_work(store, plan, changed)
    starts_again = changed and not store.holds_answers()
    if starts_again:
        _check_people_survive(store, differences)
    else:
        store.manifest.changes += _check_answers_survive(store, plan, differences)
    if not folder.exists(DESCRIPTIONS):  # The oldest runs stored no descriptions, and `migrate` needs them.
        folder.write_json(DESCRIPTIONS, plan.evidence.descriptions)
    store = migrate(store, plan.graph, plan.nodes)
    # The answers of a released or reclassed run have no record of their instructions, so the old ones are noted now.
    for by, spec in paid_teachers(store).items():
        if not instructions_of(store, by):
            record_instructions(store, by, spec.config)
    # How a teacher is reached or asked changes no label, until it gives a new answer.
    if starts_again or any(each.role not in (Role.SERVER, Role.MANNER) for each in differences):
        folder.delete(METRICS)
    if starts_again:
        logger.info("%s holds no answers yet, so it takes the new settings", folder)
        store.clear()
        return None
    if changed:
        folder.delete(ROUNDS)
        logger.info("Keeping the answers in %s, and going on with the new %s", folder, ", ".join(changed))
    store.manifest.spec = plan.spec.as_stored()
    # A resumed run is no longer only the output of `reclass`, so `reclass` must not overwrite it.
    store.manifest.origin = None
    if plan.policy and plan.teacher not in [entry.by for entry in store.ledger()[-1:]]:
        store.manifest.templates = plan.user_templates
    return store


def _check_is_same_work(store: Store, plan: Plan, changed: list[str]) -> None:
    """Refuse a change of the graph, of a teacher whose answers are awaited, or of the classes.

    Each has its own remedy.
    """
    folder = store.folder
    if "graph" in changed:
        raise InputError(
            f"Cannot resume {folder}: its graph was prepared again from other data, or {plan.graph.folder} is another. "
            f"Give --out a new folder. With evidence.answers={folder} it reuses the answers, and `graphreact predict` "
            "needs no LLM."
        )
    awaited = _awaited_teacher(folder)
    if awaited and (awaited != plan.teacher or "policy.group" in changed):
        raise InputError(f"{folder} awaits answers from {awaited}. First give the command that asked it again.")
    if awaited and _changes_instructions(store, plan, changed):
        raise InputError(
            f"{folder} awaits answers from {awaited}. First collect them with the descriptions and the domain.advice "
            "that they were asked with, and then change those."
        )
    if "policy.classes" in changed and (store.holds_answers() or store.people().rows):
        raise InputError(
            f"{folder} holds annotations that were made with other classes than those of policy.classes. Give the "
            "list that it began with, or change the classes with `graphreact reclass`, which keeps them."
        )


def _changes_instructions(store: Store, plan: Plan, changed: list[str]) -> bool:
    guide = Guide.of(store)
    is_reworded = replace(guide, given=plan.evidence.descriptions).descriptions != guide.descriptions
    return bool(plan.policy) and (is_reworded or "domain.advice" in changed)


def _check_people_survive(store: Store, differences: list[Difference]) -> None:
    """Refuse a change of settings that would make people's labels invalid."""
    people = store.people()
    fixed = ["select."] * bool(people.draws)  # An audit is valid only for the selection that it was drawn from.
    # A person may have given `policy.other` as a label.
    fixed += ["policy.other"] * bool(people.learned and store.spec.config.policy.other)
    fixed += ["policy.multi_label"] * bool(people.rows)
    refuse_to_resume(store.folder, (each for each in differences if each.key.startswith(tuple(fixed))))


def _check_answers_survive(store: Store, plan: Plan, differences: list[Difference]) -> list[str]:
    """Refuse a change that would make the run's answers invalid, and return a warning for each that is tolerated."""
    # A teacher is compared only with its own earlier settings, so a cascade's new teacher may have others.
    if store.spec.config.policy.name == CASCADE:
        teacher_differences = plan.spec.differences_from(paid_teachers(store).get(str(plan.teacher), plan.spec))
        differences = [each for each in differences if each.role is Role.RUN]
        differences += [each for each in teacher_differences if each.role not in (Role.RUN, Role.REFIT)]
    else:
        differences = [each for each in differences if each.key != "policy.teacher"]  # Only a cascade reads it.
    # If the model's revision was unknown before, a known one does not count as a change.
    differences = [
        each
        for each in differences
        if each.role is not Role.RELABEL and (each.key, each.before) != ("llm.revision", None)
    ]
    allowed = plan.config.run.allow_change
    refused = [each for each in differences if each.role is not Role.MANNER and each.key not in allowed]
    remedy = f" To mix their answers, add run.allow_change={','.join(each.key for each in refused)}."
    refuse_to_resume(store.folder, refused, remedy * all(each.role is Role.SERVER for each in refused))
    return [
        "The first answers were given with {} {!r}, and any later ones with {!r}.".format(*each) for each in differences
    ]
