"""`predict`: label a grown graph, or another one, with what a run learned. It asks no LLM."""

import logging
from typing import Any

import numpy as np

from graphreact_ray.analysis.differences import check_same_classes, check_same_vectors, describe_growth, peoples_labels
from graphreact_ray.analysis.opening import require_graph, student_of
from graphreact_ray.commands.planning import check_classes
from graphreact_ray.config.layers import Layer
from graphreact_ray.config.loading import dump_config, load_config
from graphreact_ray.config.schema import CASCADE, RECORDED, Config, EvidenceConfig
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.execution.session import open_session
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.selection import select_nodes
from graphreact_ray.graph.versions import add_user
from graphreact_ray.runs.carrying import carried_answers, checked_among, earlier_graph, record_texts
from graphreact_ray.runs.evidence import EVIDENCE, Evidence
from graphreact_ray.runs.resume import check_is_own_or_empty, check_same
from graphreact_ray.runs.reviews import Reviews
from graphreact_ray.runs.scoring import score_run
from graphreact_ray.runs.setting_tables import listed_nodes, without_unread_columns
from graphreact_ray.runs.starting import new_run, version_to_resume
from graphreact_ray.runs.stored_run import CONFIG, INHERITED, MANIFEST, METRICS, Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Folder, Location, fingerprint
from graphreact_ray.strategies.choice import label_with
from graphreact_ray.strategies.student.stage import StudentStage
from graphreact_ray.strategies.student.trained import TrainedStudent

logger = logging.getLogger(__name__)
_OWN_SECTIONS = ("source", "evidence", "select", "run", "ray")


def predict(run: Location, graph: Location, out: Location, *settings: Layer, old_graph: Location | None = None) -> Run:
    """Make a new run from an earlier run's student, answers and people's labels. The same call again resumes.

    The settings of `select`, `run` and `ray` apply. Give `old_graph` if the earlier run's graph has moved.
    """
    given = load_config(*settings)
    earlier = Run.open(run)
    earlier.check_finished("it cannot predict yet")
    folder = Folder(out)
    check_is_own_or_empty(folder, MANIFEST, "run")
    opened = version_to_resume(folder, Graph.open(graph))
    config = _config(earlier, given)
    classes = config.policy.classes_for(opened.manifest.classes)
    check_same_classes(earlier, opened, classes)
    check_classes(classes, config.policy)
    listed = listed_nodes(opened, config)
    nodes = select_nodes(opened, config.select, listed)
    old = require_graph(earlier, old_graph) if old_graph else earlier_graph(earlier, opened)
    trained, lessons = student_of(earlier, old)
    check_same_vectors(earlier, opened, trained)
    lessons = lessons.reordered([trained.manifest.classes.index(name) for name in classes])
    trained = trained.with_classes(classes)

    with lease(folder), open_session(config) as session:
        stored = _start_or_resume(folder, earlier, opened, config, nodes, trained)
        add_user(opened, folder)
        folder.write_text(CONFIG, dump_config(config))
        if folder.exists(METRICS):
            logger.info("%s is finished already", folder)
            return stored
        labels, warnings = peoples_labels(lessons.of_people, classes, opened)
        evidence = Evidence(_descriptions(earlier), labels, checked_among(labels, earlier, opened))
        evidence.save(folder)
        with stored.timed():
            answers, _ = carried_answers(earlier, opened, classes)
            label_with(StudentStage(session.compute(opened), stored, evidence, nodes), trained, lessons, answers)
            growth = describe_growth(earlier, opened, nodes, old)
        growth["warnings"] += warnings
        record_texts(stored, opened)
        facts = {"run": str(earlier.folder), "people_labels": len(labels), "answers": len(answers.nodes), **growth}
        folder.write_json(METRICS, score_run(stored, opened, {"predicted": facts, "warnings": growth["warnings"]}))
    for warning in growth["warnings"]:
        logger.warning("%s", warning)
    return stored


def _config(earlier: Run, given: Config) -> Config:
    if given.evidence != EvidenceConfig():
        raise ConfigError(
            "`predict` takes no evidence. Give labels to `learn` afterwards, and the rest to a new `run`."
        )
    if given.policy.replace(levels=None) != Config().policy:
        logger.warning(
            "`predict` keeps the policy of %s. Of the policy's settings, only levels applies.", earlier.folder
        )
    before = earlier.config()
    levels = given.policy.levels or before.policy.levels
    policy = before.policy.replace(name=CASCADE, teacher=RECORDED, levels=levels)
    return without_unread_columns(
        before.replace(policy=policy, **{name: getattr(given, name) for name in _OWN_SECTIONS})
    )


def _start_or_resume(
    folder: Folder, earlier: Run, graph: Graph, config: Config, nodes: np.ndarray, trained: TrainedStudent
) -> Run:
    own: dict[str, Any] = {f"select.{name}": value for name, value in config.select if name != "ids"}
    own["select.ids"] = config.select.ids and fingerprint(nodes.tolist())
    own["graph"] = graph.manifest.fingerprint
    own[INHERITED] = fingerprint(earlier.manifest.fingerprint, len(Reviews.read(earlier)), trained.digest)
    if folder.exists(MANIFEST):
        stored = Run.open(folder)
        if stored.manifest.identity.get(INHERITED) != own[INHERITED]:
            raise InputError(f"{folder} was not predicted from {earlier.folder} as it is now. Give --out a new folder.")
        check_same(folder, {key: stored.manifest.identity[key] for key in own}, own)
        return stored
    identity = earlier.manifest.identity | own | {"policy.name": CASCADE, "policy.teacher": RECORDED}
    return new_run(folder, identity, graph, trained.manifest.classes, len(nodes), templates={})


def _descriptions(earlier: Run) -> dict[str, str]:
    """Only a review's page shows them."""
    return Evidence.load(earlier.folder).descriptions if earlier.folder.exists(EVIDENCE) else {}
