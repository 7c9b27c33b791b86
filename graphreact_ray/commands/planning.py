"""From settings to a plan. Each input is opened once, and each mistake is found before Ray or an engine starts."""

import sys

from ray import cloudpickle

from graphreact_ray.config.layers import PRESETS, Layer
from graphreact_ray.config.loading import load_config
from graphreact_ray.config.schema import Config, PolicyConfig
from graphreact_ray.encoder.checkpoint import Checkpoint, describe_vectors
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.selection import select_nodes
from graphreact_ray.llm.backends import check_backend
from graphreact_ray.reasoning.policies import Policy
from graphreact_ray.reasoning.prompts import Prompts, built_in_templates, user_templates
from graphreact_ray.runs.evidence_reader import read_evidence
from graphreact_ray.runs.levels import Levels
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.setting_tables import listed_nodes, without_unread_columns
from graphreact_ray.runs.starting import version_to_resume
from graphreact_ray.storage import Folder, Location
from graphreact_ray.strategies.choice import strategy_for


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
    strategy = strategy_for(config.policy)
    policy = strategy.policy()
    _send_with_its_module(policy)
    check_backend(config.llm)
    if not graph.manifest.classes:
        raise InputError(f"{graph.folder} is a corpus and has no classes. Prepare it with a classes.txt to label it.")
    templates = user_templates(config.prompts.folder)
    classes = config.policy.classes_for(graph.manifest.classes)
    check_classes(classes, config.policy)
    Prompts(built_in_templates() | templates, config, classes).check()
    evidence = read_evidence(graph, classes, config)
    listed = listed_nodes(graph, config)
    strategy.check(config.evidence, evidence)
    return Plan(
        graph=graph,
        config=without_unread_columns(config),
        nodes=select_nodes(graph, config.select, listed),
        policy=policy,
        asks_llm=strategy.asks_llm,
        only_chooses=strategy.only_chooses,
        evidence=evidence,
        user_templates=templates,
        checkpoint=_open_checkpoint(graph, config),
        corpus=_open_corpus(graph, config),
        listed=listed,
    )


def check_classes(classes: list[str], policy: PolicyConfig) -> None:
    if policy.other and len(classes) < 3:
        raise ConfigError(f"policy.other needs two classes besides {policy.other!r}. Leave it out, or list more.")
    twins = [name for name in classes if name.casefold() == str(policy.other).casefold() and name != policy.other]
    if policy.other and twins:
        raise ConfigError(f"policy.other={policy.other} is nearly the class {twins[0]!r}. Spell it so, or use another.")
    if policy.levels and not Levels(classes, policy.levels).parents:
        raise ConfigError(
            f"No class name holds policy.levels={policy.levels!r}. "
            "Give what separates the levels, such as > for `Media > Sound`."
        )


def _send_with_its_module(policy: Policy) -> None:
    """Workers may not be able to import the module of a user's policy."""
    if not policy.__module__.startswith("graphreact_ray."):
        cloudpickle.register_pickle_by_value(sys.modules[policy.__module__])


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
    ours = describe_vectors(graph.manifest.embedder, graph.manifest.width)
    theirs = describe_vectors(corpus.manifest.embedder, corpus.manifest.width)
    if ours != theirs:
        raise ConfigError(
            f"policy.corpus has {theirs}, and the graph has {ours}. Prepare both with one embedding.model."
        )
    return corpus
