"""`run`: from settings to a plan, and from the plan to labels. Each mistake is found before Ray or an engine starts."""

from graphreact_ray.cascade.teachers.asking import Asking
from graphreact_ray.cascade.teachers.interface import TEACHERS
from graphreact_ray.config.loading import PRESETS, Layer, given_settings, load_config
from graphreact_ray.config.schema import CASCADE, RECORDED, Config, PolicyConfig
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.errors import ConfigError, InputError, RunError, logger
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.versions import add_user
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.llm.backends import EngineFactory, check_backend
from graphreact_ray.pipeline.fitting import STRATEGIES
from graphreact_ray.reasoning.policies import POLICIES, Policy
from graphreact_ray.reasoning.prompts import Prompts, built_in_templates, user_templates
from graphreact_ray.run.evidence import Evidence, read_evidence
from graphreact_ray.run.pending import merge_pending
from graphreact_ray.run.plan import Plan, select_nodes
from graphreact_ray.run.resume import check_is_own_or_empty
from graphreact_ray.run.scoring import write_metrics
from graphreact_ray.run.setting_tables import listed_nodes, without_unread_columns
from graphreact_ray.run.settings import Settings
from graphreact_ray.run.starting import (
    class_list,
    earlier_teacher,
    is_multi_label,
    start_or_resume,
    version_to_resume,
    with_kept_evidence,
)
from graphreact_ray.run.store import CONFIG, MANIFEST, METRICS
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Folder, Location
from graphreact_ray.student.learning import Learner
from graphreact_ray.student.saved import STUDENTS


def run(graph: Location, out: Location, *settings: Layer, engine: EngineFactory | None = None) -> Run:
    """Label a prepared graph. A later call on the same `out` starts from its settings, and gives only what changes.

    `engine` builds a custom engine inside each engine actor, in place of `llm.backend`.
    """
    folder = Folder(out)
    plan = plan_command(graph, *settings, out=folder)
    check_is_own_or_empty(folder, MANIFEST, "run")
    with open_session(plan.config, engine, folder) as session:
        return run_in_session(session, plan, folder)


def run_in_session(session: Session, plan: Plan, folder: Folder) -> Run:
    plan = session.admit(plan, earlier_teacher(folder, plan.config))
    config = plan.config
    with lease(folder) as session.guard:
        store = start_or_resume(folder, plan)
        if plan.corpus:
            add_user(plan.corpus, folder)
        llm = f"{config.llm.model} on {config.llm.backend}" if plan.policy else "no LLM"
        logger.info("Policy %s, with %s", config.policy.name, llm)
        strategy = STRATEGIES[store.manifest.strategy]
        with store.timed():
            learner = Learner(session.compute(plan.graph), store, plan.nodes, store.people())
            merge_pending(store.parts(), plan.nodes, learner.compute.workers)
            strategy.ask(session, plan, learner, Asking(plan.graph, plan.space, store.parts(), plan.nodes))
            session.done_asking(folder)
            if folder.exists(METRICS) and len(store.selected()) == len(plan.nodes):  # Nothing is new.
                figures = {key: value for key, value in folder.read_json(METRICS).items() if key == CASCADE}
            else:
                folder.delete(METRICS)
                figures = strategy.label(learner, store)
        write_metrics(store, plan.graph, learner.compute.workers, figures, plan.evidence.warnings)
    finished = Run.open(folder)
    if finished.metrics["failed"] == len(plan.nodes) > 1:
        error = finished.predictions(["error"])["error"][0]
        raise RunError(f"Every node failed. The first error: {error}. Remove the cause and add run.retry_failed=true.")
    return finished


def plan_command(graph: Location, *settings: Layer, out: Folder | None = None) -> Plan:
    """`out` is the run's folder, if it has one."""
    # A mistyped setting is reported before a missing graph. What was read here is kept, as a generator gives it once.
    checked = given_settings(load_config(*settings))
    opened = version_to_resume(out, Graph.open(graph)) if out else Graph.open(graph)
    wording = [] if out and out.exists(CONFIG) else benchmark_wording(opened)  # A run that has begun has it.
    given = Settings.of(out, *wording, *settings, checked)
    return plan_run(opened, given.config(), out, given)


def benchmark_wording(graph: Graph) -> list[Layer]:
    """A published benchmark brings its wording, in the preset of its name. It goes under the user's settings."""
    wanted = (graph.manifest.benchmark or "").removeprefix("ogbn-")
    return [path for path in PRESETS.glob("*.yaml") if path.stem == wanted]


def plan_run(graph: Graph, config: Config, out: Folder | None = None, settings: Settings | None = None) -> Plan:
    if config.policy.multi_label is None:
        config = config.replace(policy=config.policy.replace(multi_label=is_multi_label(graph, out)))
    policy = policy_of(config.policy)
    STUDENTS.find(config.policy.student, "policy.student")
    check_backend(config.llm)
    classes = class_list(graph, config, out, settings or Settings())
    templates = user_templates(config.prompts.folder)
    space = LabelSpace.of(classes.names, config.policy)
    Prompts(built_in_templates() | templates, config, space.classes).check()
    listed = listed_nodes(graph, config)
    nodes = select_nodes(graph, config.select, listed)
    evidence = read_evidence(graph, space, config, nodes, classes)
    evidence = with_kept_evidence(evidence, config, out, settings or Settings())
    _check_answers(config, evidence)
    _check_cap(config, policy)
    return Plan(
        graph=graph,
        config=without_unread_columns(config),
        nodes=nodes,
        space=space,
        policy=policy,
        only_chooses=config.policy.only_chooses,
        evidence=evidence,
        user_templates=templates,
        checkpoint=_open_checkpoint(graph, config),
        corpus=_open_corpus(graph, config),
        listed=listed,
        settings=settings,
    )


def policy_of(config: PolicyConfig) -> Policy | None:
    """What trajectories follow, if the LLM is asked."""
    if config.name != CASCADE:
        return POLICIES.find(config.name, "policy.name", [CASCADE])
    if config.teacher in (*TEACHERS, RECORDED):
        return None
    policy = POLICIES.find(config.followed, "policy.teacher", [*TEACHERS, RECORDED])
    return policy if config.asks else None


def _check_answers(config: Config, evidence: Evidence) -> None:
    source = config.evidence.answers
    if config.policy.name != CASCADE and source:
        logger.warning("Policy %s asks about every node. Only a cascade uses evidence.answers.", config.policy.name)
    if config.policy.followed == RECORDED and not (evidence.answers or "evidence.answers" in evidence.kept):
        if not source:
            raise ConfigError("policy.teacher=recorded needs evidence.answers: a table with id and label, or a run.")
        name = Folder(source) if isinstance(source, str) else "evidence.answers"
        raise InputError(f"{name} holds no answer for a node of this graph, and policy.teacher=recorded needs some.")


def _check_cap(config: Config, policy: Policy | None) -> None:
    if not config.policy.max_cost:
        return
    if config.policy.followed in TEACHERS:
        raise ConfigError("policy.max_cost cannot bind a teacher of your own. Limit it with policy.budget instead.")
    price = config.price
    has_both = all(getattr(price, name) or name in price.model_fields_set for name in ("prompt", "generated"))
    pays_for_time_alone = price.engine_hour and not price.is_for_tokens and config.llm.backend != "openai"
    if policy and not (has_both or pays_for_time_alone):
        raise ConfigError(
            f"policy.max_cost={config.policy.max_cost:g} needs prices for {config.llm.model or 'the model'}. Give both "
            "price.prompt and price.generated, for a million tokens. Write 0 for what is free."
        )


def _open_checkpoint(graph: Graph, config: Config) -> Checkpoint | None:
    if not config.llm.checkpoint:
        if config.index.space == "encoder":
            raise ConfigError("index.space=encoder needs an encoder. Set llm.checkpoint, or use index.space=text.")
        return None
    checkpoint = Checkpoint.open(config.llm.checkpoint)
    checkpoint.check(graph, config.llm)
    return checkpoint


def _open_corpus(graph: Graph, config: Config) -> Graph | None:
    if not config.policy.corpus:
        return None
    corpus = Graph.open(config.policy.corpus)
    ours, theirs = graph.manifest.vector_kind, corpus.manifest.vector_kind
    if ours != theirs:
        raise ConfigError(f"policy.corpus has {theirs}, and the graph has {ours}. Give both one embedding.model.")
    return corpus
