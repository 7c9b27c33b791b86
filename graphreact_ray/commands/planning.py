"""From settings to a plan. Each input is opened once, and each mistake is found before Ray or an engine starts."""

from graphreact_ray.config.loading import PRESETS, Layer, load_config
from graphreact_ray.config.schema import CASCADE, RECORDED, Config, PolicyConfig
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.errors import ConfigError, InputError, logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.selection import select_nodes
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.llm.backends import check_backend
from graphreact_ray.reasoning.policies import POLICIES, Policy
from graphreact_ray.reasoning.prompts import Prompts, built_in_templates, user_templates
from graphreact_ray.runs.evidence import Evidence, read_evidence
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.setting_tables import listed_nodes, without_unread_columns
from graphreact_ray.runs.starting import version_to_resume
from graphreact_ray.storage import Folder, Location
from graphreact_ray.students.saved import STUDENTS
from graphreact_ray.teachers.interface import TEACHERS


def plan_command(graph: Location, *settings: Layer, out: Folder | None = None) -> Plan:
    """`out` is the run's folder, if it has one."""
    config = load_config(*settings)  # A mistyped setting is reported before a missing graph.
    opened = version_to_resume(out, Graph.open(graph)) if out else Graph.open(graph)
    wording = benchmark_wording(opened)
    return plan_run(opened, load_config(*wording, *settings) if wording else config)


def benchmark_wording(graph: Graph) -> list[Layer]:
    """A published benchmark brings its wording, in the preset of its name. It goes under the user's settings."""
    wanted = (graph.manifest.benchmark or "").removeprefix("ogbn-")
    return [path for path in PRESETS.glob("*.yaml") if path.stem == wanted]


def plan_run(graph: Graph, config: Config) -> Plan:
    policy = policy_of(config.policy)
    STUDENTS.find(config.policy.student, "policy.student")
    check_backend(config.llm)
    if not graph.manifest.classes:
        raise InputError(f"{graph.folder} is a corpus and has no classes. Prepare it with a classes.txt to label it.")
    templates = user_templates(config.prompts.folder)
    space = LabelSpace.of(graph.manifest.classes, config.policy)
    Prompts(built_in_templates() | templates, config, space.classes).check()
    evidence = read_evidence(graph, space, config)
    listed = listed_nodes(graph, config)
    _check_answers(config, evidence)
    return Plan(
        graph=graph,
        config=without_unread_columns(config),
        nodes=select_nodes(graph, config.select, listed),
        space=space,
        policy=policy,
        only_chooses=config.policy.only_chooses,
        evidence=evidence,
        user_templates=templates,
        checkpoint=_open_checkpoint(graph, config),
        corpus=_open_corpus(graph, config),
        listed=listed,
    )


def policy_of(config: PolicyConfig) -> Policy | None:
    """What trajectories follow, if the LLM is asked."""
    if config.name != CASCADE:
        return POLICIES.find(config.name, "policy.name", [CASCADE])
    if config.teacher in (*TEACHERS, RECORDED):
        return None
    policy = POLICIES.find(config.teacher, "policy.teacher", [*TEACHERS, RECORDED])
    return policy if config.asks else None


def _check_answers(config: Config, evidence: Evidence) -> None:
    source = config.evidence.answers
    if config.policy.name != CASCADE and source:
        logger.warning("Policy %s asks about every node. Only a cascade uses evidence.answers.", config.policy.name)
    if config.policy.followed == RECORDED and not evidence.answers:
        if not source:
            raise ConfigError("policy.teacher=recorded needs evidence.answers: a table with id and label, or a run.")
        name = Folder(source) if isinstance(source, str) else "evidence.answers"
        raise InputError(f"{name} holds no answer for a node of this graph, and policy.teacher=recorded needs some.")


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
    ours = graph.manifest.vector_kind
    theirs = corpus.manifest.vector_kind
    if ours != theirs:
        raise ConfigError(
            f"policy.corpus has {theirs}, and the graph has {ours}. Prepare both with one embedding.model."
        )
    return corpus
