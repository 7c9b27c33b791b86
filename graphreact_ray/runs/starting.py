"""Starting a run in a folder, or taking up the one that is there."""

import logging
from typing import Any

from graphreact_ray.config.schema import CASCADE, Config
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.versions import find_version
from graphreact_ray.reasoning.prompts import built_in_templates
from graphreact_ray.runs.answers import CASCADE_FOLDER, IS_ANSWER, round_name, round_numbers
from graphreact_ray.runs.drafts import settle_draft
from graphreact_ray.runs.parts import CALIBRATION, PREDICTIONS, TRACES, part_size
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.resume import check_same, identity_of
from graphreact_ray.runs.reviews import AUDIT, Reviews, drawn_for_audit
from graphreact_ray.runs.stored_run import ANSWERS, MANIFEST, METRICS, STUDENT, Run, RunManifest
from graphreact_ray.storage import Folder, fingerprint

logger = logging.getLogger(__name__)
# The settings that can change a prediction. All others may differ when a run resumes.
_DECISIVE = (
    *("llm.model", "llm.context", "llm.chat_template", "prompts.node_chars", "prompts.retrieved_chars"),
    *("policy.", "domain.", "calibration.", "select.", "index.probes", "index.space"),
)
# Of those, the ones that leave a cascade's answers good. It fits its student again.
_REFITTED = ("policy.budget", "policy.token_budget", "policy.rounds", "evidence.labels", "evidence.descriptions")


def model_of(folder: Folder) -> str | None:
    """The model whose answers the folder holds. It outranks a default, which depends on release and machine."""
    if not folder.exists(MANIFEST):
        return None
    run = Run.open(folder)
    return run.manifest.identity["llm.model"] if _holds_answers(run) else None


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
    before = identity_of(Config(), _DECISIVE, {}) | run.manifest.identity  # An earlier release lacked some settings.
    if before["graph"] != identity["graph"]:
        raise InputError(
            f"Cannot resume {folder}: graph was {before['graph']!r} and is {identity['graph']!r}. Give --out a new "
            f"folder. With evidence.answers={folder} it reuses the answers, and `graphreact predict` needs no LLM."
        )
    if not plan.asks_llm:  # The default model depends on the machine, and decides nothing where it is not asked.
        identity["llm.model"] = before["llm.model"]
    changed = [key for key, value in identity.items() if before.get(key) != value]
    if changed and not _holds_answers(run):
        if len(drawn_for_audit(run)) or Reviews.read(run).labels(AUDIT):  # An audit speaks for one selection.
            check_same(folder, {key: before.get(key) for key in changed if key.startswith("select.")}, identity)
        if len(Reviews.read(run)) and before["policy.other"]:  # A person may have given that label.
            check_same(folder, {"policy.other": before["policy.other"]}, identity)
        logger.info("%s holds no answers, so it starts again with the new %s", folder, ", ".join(changed))
        for name in (METRICS, PREDICTIONS, ANSWERS, TRACES, CALIBRATION, CASCADE_FOLDER, STUDENT):
            folder.delete(name)
        return _start(folder, plan, _identity(plan))
    if changed:
        free: tuple[str, ...] = _REFITTED if before["policy.name"] == CASCADE else ()
        if before["llm.model"] is None:  # Its answers were all recorded ones.
            free = (*free, "llm.model")
        check_same(folder, {key: before.get(key) for key in changed if key not in free}, identity)
        logger.info("Keeping the answers in %s, and refitting for the new %s", folder, ", ".join(changed))
        folder.delete(METRICS)
        run.manifest.identity = identity
    run.manifest.templates = built_in_templates() | run.manifest.templates
    run.manifest.graph = plan.graph.folder.public_address
    run.save()
    return run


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
        "llm.checkpoint": plan.checkpoint and plan.checkpoint.manifest.fingerprint,
        **plan.evidence.digests,
        "policy.corpus": plan.corpus and plan.corpus.manifest.fingerprint,
    }
