"""Starting a run in a folder, or taking up the one that is there."""

import logging
from collections.abc import Sequence
from typing import Any

from graphreact_ray.config.schema import CASCADE, LLMConfig
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.versions import find_version
from graphreact_ray.reasoning.prompts import built_in_templates
from graphreact_ray.runs import migrations
from graphreact_ray.runs.answers import CASCADE_FOLDER, IS_ANSWER, round_name, round_numbers
from graphreact_ray.runs.drafts import settle_draft
from graphreact_ray.runs.parts import CALIBRATION, PREDICTIONS, TRACES, part_size
from graphreact_ray.runs.people import People
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.resume import check_same, code_digest, identity_of
from graphreact_ray.runs.stored_run import ANSWERS, MANIFEST, METRICS, STUDENT, Run, RunManifest
from graphreact_ray.storage import Folder, fingerprint

logger = logging.getLogger(__name__)
# Who answers. A resume with another is refused, unless `run.allow_change` names it.
_TEACHER = ("llm.base_url", "llm.backend", "llm.revision", "policy.code")
# How it is asked. These must be free to mend a failure, so a change is allowed, and the run tells of it.
_MANNER = ("llm.dtype", "llm.request_args", "llm.engine_args", "llm.top_logprobs")
# The settings that can change a prediction. All others may differ when a run resumes.
_DECISIVE = (
    *("llm.model", "llm.context", "llm.chat_template", "prompts.node_chars", "prompts.retrieved_chars"),
    *("policy.", "domain.", "calibration.", "select.", "index.probes", "index.space", *_TEACHER, *_MANNER),
)
# Of those, the ones that leave a cascade's answers good. It fits its student again.
_REFITTED = ("policy.budget", "policy.rounds", "evidence.labels", "evidence.descriptions")


def llm_of(folder: Folder) -> LLMConfig | None:
    """The model, revision and backend whose answers the folder holds."""
    if not folder.exists(MANIFEST) or not _holds_answers(run := Run.open(folder)):
        return None
    keys = {f"llm.{name}": name for name in ("model", "revision", "backend")}
    identity = migrations.identity(run, dict.fromkeys(keys))
    return LLMConfig(**{name: identity[key] for key, name in keys.items()}) if identity["llm.model"] else None


def version_to_resume(folder: Folder, graph: Graph) -> Graph:
    """An unfinished run goes on with the version of the graph that it began with."""
    if not folder.exists(MANIFEST) or folder.exists(METRICS):
        return graph
    run = Run.open(folder)
    began_with = find_version(graph.folder, run.manifest.identity["graph"])
    if began_with is None or began_with.manifest.fingerprint == graph.manifest.fingerprint:
        return graph
    logger.warning(
        "%s was prepared again, and %s resumes on the version that it began with. Afterwards, `graphreact predict` "
        "labels the new version.",
        *(graph.folder, folder),
    )
    return began_with


def start_or_resume(folder: Folder, plan: Plan) -> Run:
    """A resumed run keeps the built-in templates that it began with, also after an upgrade."""
    identity = _identity(plan)
    if not folder.exists(MANIFEST):
        return _start(folder, plan, identity)
    run = Run.open(folder)
    if run.is_predicted:
        raise InputError(f"{folder} was made by `predict`. Give --out a new folder, and evidence.answers={folder}.")
    settle_draft(run)
    people = People.of(run)
    people.settle_draws()
    before = migrations.identity(run, identity)
    if before["graph"] != identity["graph"]:
        raise InputError(
            f"Cannot resume {folder}: graph was {before['graph']!r} and is {identity['graph']!r}. Give --out a new "
            f"folder. With evidence.answers={folder} it reuses the answers, and `graphreact predict` needs no LLM."
        )
    if not plan.asks_llm:  # The default model depends on the machine, and decides nothing where it is not asked.
        identity |= {key: before[key] for key in ("llm.model", *_TEACHER, *_MANNER)}
    changed = [key for key, value in identity.items() if before.get(key) != value]
    if changed and not _holds_answers(run):
        if people.draws:  # An audit speaks for one selection.
            check_same(folder, {key: before.get(key) for key in changed if key.startswith("select.")}, identity)
        if len(people.reviews) and before["policy.other"]:  # A person may have given that label.
            check_same(folder, {"policy.other": before["policy.other"]}, identity)
        logger.info("%s holds no answers, so it starts again with the new %s", folder, ", ".join(changed))
        for name in (METRICS, PREDICTIONS, ANSWERS, TRACES, CALIBRATION, CASCADE_FOLDER, STUDENT):
            folder.delete(name)
        return _start(folder, plan, _identity(plan))
    if changed:
        run.manifest.changes += _check_changes(folder, before, identity, plan.config.run.allow_change)
        logger.info("Keeping the answers in %s, and going on with the new %s", folder, ", ".join(changed))
        folder.delete(METRICS)
    run.manifest.identity = identity
    run.manifest.templates = built_in_templates() | run.manifest.templates
    run.manifest.graph = plan.graph.folder.public_address
    run.save()
    return run


def _check_changes(folder: Folder, before: dict[str, Any], now: dict[str, Any], allowed: Sequence[str]) -> list[str]:
    """Refuse what the run's answers would not survive, and return a warning for each change that they must bear."""
    free = ["policy.token_budget", *(_REFITTED if before["policy.name"] == CASCADE else ())]
    if before["llm.model"] is None:  # Its answers were all recorded ones.
        free += ["llm.model", *_TEACHER, *_MANNER]
    if before["llm.backend"] == "auto":  # The last `run` asked nothing, so it chose none.
        free.append("llm.backend")
    if before["llm.revision"] is None:  # It was not known.
        free.append("llm.revision")
    changed = [key for key, value in now.items() if before.get(key) != value and key not in free]
    refused = [key for key in changed if key not in (*_MANNER, *allowed)]
    may_allow = f" To mix their answers, add run.allow_change={','.join(refused)}."
    check_same(folder, {key: before.get(key) for key in refused}, now, may_allow * (set(refused) <= set(_TEACHER)))
    return [
        f"The first answers were given with {key} {before[key]!r}, and any later ones with {now[key]!r}."
        for key in changed
    ]


def new_run(
    folder: Folder, identity: dict[str, Any], graph: Graph, classes: list[str], nodes: int, templates: dict[str, str]
) -> Run:
    manifest = RunManifest(
        fingerprint=fingerprint(identity),
        identity=identity,
        graph=graph.folder.public_address,
        classes=classes,
        id_type=graph.manifest.id_type,
        nodes=nodes,
        part_size=part_size(nodes, for_engines=identity["policy.name"] != CASCADE),
        templates=templates,
    )
    run = Run(folder, manifest)
    run.save()
    return run


def _start(folder: Folder, plan: Plan, identity: dict[str, Any]) -> Run:
    templates = built_in_templates() | plan.user_templates
    return new_run(folder, identity, plan.graph, plan.classes, len(plan.nodes), templates)


def _holds_answers(run: Run) -> bool:
    def any_in(below: str | None) -> bool:
        parts = run.parts(below) if below else run.answer_parts()
        return any(parts.map(lambda n: len(parts.table(PREDICTIONS, n, ["source", "status"]).filter(IS_ANSWER))))

    return any(map(any_in, [*map(round_name, round_numbers(run.folder)), CALIBRATION, None]))


def _identity(plan: Plan) -> dict[str, Any]:
    """What a resume must match. Inputs count by their content, so they may move."""
    settings = identity_of(plan.config, _DECISIVE, plan.user_templates)
    del settings["policy.levels"]  # It changes how predictions are read, and none of them.
    return {
        **settings,
        "select.ids": None if plan.listed is None else fingerprint(plan.listed.tolist()),
        "graph": plan.graph.manifest.fingerprint,
        "embedding.revision": plan.graph.manifest.embedder_revision,
        "policy.code": code_digest(plan.policy),
        "llm.base_url": plan.config.llm.base_url and plan.config.llm.base_url.rstrip("/"),
        "llm.checkpoint": plan.checkpoint and plan.checkpoint.manifest.fingerprint,
        **plan.evidence.digests,
        "policy.corpus": plan.corpus and plan.corpus.manifest.fingerprint,
    }
