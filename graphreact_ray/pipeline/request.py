"""Opening the inputs that the user's settings name. Mistakes are found here, before Ray or an engine starts."""

from dataclasses import dataclass, replace

from graphreact_ray.cascade.teachers.interface import TEACHERS
from graphreact_ray.config.loading import PRESETS, Layer, given_settings, load_config
from graphreact_ray.config.schema import CASCADE, RECORDED, Config, PolicyConfig
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.errors import ConfigError, InputError, logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.versions import find_version
from graphreact_ray.labels.making import space_of
from graphreact_ray.llm.backends import check_backend
from graphreact_ray.pipeline.evidence import class_list, read_evidence, with_kept_evidence
from graphreact_ray.reasoning.policies import POLICIES, Policy
from graphreact_ray.reasoning.prompts import Prompts, built_in_templates, user_templates
from graphreact_ray.run.evidence import Evidence
from graphreact_ray.run.migrations import open_store, stored_in
from graphreact_ray.run.plan import Inputs, select_nodes
from graphreact_ray.run.setting_tables import listed_nodes, without_unread_columns
from graphreact_ray.run.settings import Settings
from graphreact_ray.run.store import CONFIG, MANIFEST, METRICS, Store
from graphreact_ray.storage import Folder, Location
from graphreact_ray.student.saved import STUDENTS


@dataclass(frozen=True)
class RunRequest:
    """What the user asks for. The defaults that depend on the machines are still open: `plan_run` decides those."""

    config: Config
    inputs: Inputs
    only_chooses: bool  # Whether a model that is good at choosing a class, and poor at writing, would do.
    settings: Settings | None = None  # The settings as they were given, for the run to keep.

    def with_seed(self, seed: int) -> "RunRequest":
        select, inputs = self.config.select.replace(seed=seed), self.inputs
        nodes = select_nodes(inputs.graph, select, inputs.listed)
        evidence = replace(inputs.evidence, draw=None)  # An earlier run's audit was drawn from other nodes.
        inputs = replace(inputs, nodes=nodes, evidence=evidence)
        return replace(self, config=self.config.replace(select=select), inputs=inputs)


def read_request(graph: Location, *settings: Layer, out: Folder | None = None) -> RunRequest:
    """Return the request of one command. If `out` holds a run, the settings override those that the run has stored."""
    # The settings are checked first, so that a typo is reported before a missing graph. The result is kept, since a
    # setting may hold a generator, which can be read only once.
    checked = given_settings(load_config(*settings))
    opened = version_to_resume(out, Graph.open(graph)) if out else Graph.open(graph)
    # A run that has begun has already stored the benchmark's wording.
    wording = [] if out and out.exists(CONFIG) else benchmark_wording(opened)
    given = Settings.of(out, *wording, *settings, checked)
    return open_inputs(opened, given.config(), stored_in(out), given)


def open_inputs(
    graph: Graph, config: Config, stored: Store | None = None, settings: Settings | None = None
) -> RunRequest:
    """Open and check all that the settings name. `stored` is the run that is being resumed, if there is one."""
    if config.policy.multi_label is None:  # The default is the stored run's value, or else the graph's.
        multi_label = stored.spec.config.policy.multi_label if stored else graph.manifest.multi_label
        config = config.replace(policy=config.policy.replace(multi_label=multi_label))
    policy = policy_of(config.policy)
    STUDENTS.find(config.policy.student, "policy.student")
    check_backend(config.llm)
    classes = class_list(graph, config, stored, settings or Settings())
    templates = user_templates(config.prompts.folder)
    space = space_of(classes.names, config.policy)
    Prompts(built_in_templates() | templates, config, space.classes).check()
    listed = listed_nodes(graph, config)
    nodes = select_nodes(graph, config.select, listed)
    evidence = read_evidence(graph, space, config, nodes, classes)
    evidence = with_kept_evidence(evidence, config, stored, settings or Settings())
    _check_answers(config, evidence)
    _check_cap(config, policy)
    checkpoint, corpus = _open_checkpoint(graph, config), _open_corpus(graph, config)
    inputs = Inputs(graph, nodes, space, evidence, templates, checkpoint, corpus, listed)
    return RunRequest(without_unread_columns(config), inputs, config.policy.only_chooses, settings)


def version_to_resume(folder: Folder, graph: Graph) -> Graph:
    """Return the version of the graph to label. An unfinished run goes on with the version that it began with."""
    if not folder.exists(MANIFEST) or folder.exists(METRICS):
        return graph
    began_with = find_version(graph.folder, open_store(folder).spec.digests.graph)
    if began_with is None or began_with.manifest.fingerprint == graph.manifest.fingerprint:
        return graph
    logger.warning(
        f"{graph.folder} was prepared again, and {folder} resumes on the version that it began with. Afterwards, "
        "`graphreact predict` labels the new version."
    )
    return began_with


def benchmark_wording(graph: Graph) -> list[Layer]:
    """Return the preset with the prompt wording for a published benchmark, if any. The user's settings override it."""
    wanted = (graph.manifest.benchmark or "").removeprefix("ogbn-")
    return [path for path in PRESETS.glob("*.yaml") if path.stem == wanted]


def policy_of(config: PolicyConfig) -> Policy | None:
    """Return the policy by which the LLM is asked, or None if no LLM is asked."""
    if config.name != CASCADE:
        return POLICIES.find(config.name, "policy.name", [CASCADE])
    if config.teacher in (*TEACHERS, RECORDED):
        return None
    policy = POLICIES.find(config.followed, "policy.teacher", [*TEACHERS, RECORDED])
    return policy if config.asks else None


def _check_answers(config: Config, evidence: Evidence) -> None:
    source = config.evidence.answers
    if config.policy.name != CASCADE and source:
        logger.warning(
            f"policy.name={config.policy.name} asks the LLM about every node, and ignores evidence.answers. To use "
            "those answers, set policy.name=cascade."
        )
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
