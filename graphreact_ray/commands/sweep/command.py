"""Listing and running a sweep's runs, beside a baseline with no LLM and a ceiling that is trained on true labels."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from graphreact_ray.commands.run import run_in_session
from graphreact_ray.commands.sweep import tables
from graphreact_ray.config.loading import Layer, dump_config, load_config
from graphreact_ray.config.schema import CASCADE, Config
from graphreact_ray.datasets.prepare import prepare_if_missing
from graphreact_ray.datasets.published import published_name
from graphreact_ray.errors import ConfigError, logger, nearest
from graphreact_ray.execution.compute import Compute
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.graph.format import MANIFEST, Graph
from graphreact_ray.graph.reader import GraphShard
from graphreact_ray.labels.space import NO_ANSWER
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.outputs import Output
from graphreact_ray.pipeline.request import RunRequest, benchmark_wording, open_inputs, policy_of
from graphreact_ray.run.folders import check_is_own_or_empty
from graphreact_ray.run.setting_tables import without_unread_columns
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Folder, Location, as_list, fingerprint
from graphreact_ray.tables.spreadsheet import CSV_ENCODING, as_csv

_SEARCH = "Search instead"
_TOKENS = "LLM with graph tokens"
_SETTINGS = "sweep.yaml"
_WITH_CEILING = ("main", "policies", "ceiling")
_HOPS = 10
_OWN_WEIGHT = 0.2


@dataclass(frozen=True)
class Variant:
    experiment: str
    name: str
    config: Config
    runs: dict[str, int]  # Each run's seed, by folder name. Variants with equal settings share their runs.


def variants_of(config: Config) -> list[Variant]:
    known: dict[str, Any] = yaml.safe_load((Path(__file__).parent / "experiments.yaml").read_text())
    experiments = {}
    default = [] if config.sweep.variants else ["main", "ablation"]
    for name in default if config.sweep.experiments is None else config.sweep.experiments:
        if name not in known:
            raise ConfigError(
                f"Unknown experiment {name}. Did you mean {nearest(name, known)}? Choose from: {', '.join(known)}."
            )
        experiments[name] = known[name]
    if config.sweep.variants:
        experiments["variants"] = config.sweep.variants
    if not experiments:
        raise ConfigError("There is nothing to sweep. Set sweep.experiments or sweep.variants.")
    # The baselines ask about each node alone, as the paper's do.
    base = load_config(
        config, {"policy.name": "paper", "policy.corpus": None, "policy.group": config.policy.group or 1}
    )
    variants = []
    for experiment, rows in experiments.items():
        for name, changes in rows.items():
            if name == _SEARCH and not config.policy.corpus:
                logger.warning("The Search row is left out. It needs policy.corpus.")
            elif name != _TOKENS or config.llm.checkpoint:
                corpus = {"policy.corpus": config.policy.corpus} if name == _SEARCH else {}
                changed = load_config(base, corpus, changes)
                variants.append(Variant(experiment, name, changed, _runs(base, changed)))
    return variants


def _runs(base: Config, config: Config) -> dict[str, int]:
    """Return the seed of each of a variant's runs, by folder name.

    A seed picks the sample of nodes and a cascade's questions. Where it can change neither, one run is enough.
    """
    if config.llm != base.llm:
        raise ConfigError("A variant cannot change llm settings, since a sweep shares its engines. Run two sweeps.")
    seed_matters = config.select.limit or (config.policy.name == CASCADE and config.policy.asks)
    seeds = config.sweep.seeds if seed_matters else config.sweep.seeds[:1]
    before = base.model_dump()
    after = config.model_dump()
    changed = {key: value for name in after for key, value in after[name].items() if before[name][key] != value}
    words = [config.policy.name, *(f"{key}_{value}" for key, value in changed.items() if key != "name")]
    name = re.sub(r"[^\w-]+", "_", "-".join(words)).lower()[:60]
    return {f"{name}-{fingerprint(changed)[:6]}-seed{seed}": seed for seed in seeds}


def sweep(
    graphs: Location | Sequence[Location], out: Location, *settings: Layer, engine: EngineFactory | None = None
) -> list[tables.Row]:
    """Run each experiment on each graph, and return the rows of `results.csv`. The same call again resumes.

    A benchmark's name in place of a graph prepares it in `out`.
    """
    config = load_config(*settings)
    folder = Folder(out)
    check_is_own_or_empty(folder, _SETTINGS, "sweep")
    variants_of(config)  # A mistyped experiment is reported before a graph is prepared.
    table, page = (Output(folder, name, "sweep") for name in ("results.csv", "results.md"))
    table.check()
    page.check()
    folder.write_text(_SETTINGS, dump_config(without_unread_columns(config)))
    opened = _open(as_list(graphs), folder, settings)
    strays = [name for name in config.sweep.presets if name not in opened]
    if strays:
        raise ConfigError(f"sweep.presets names {strays[0]}, and the graphs are: {', '.join(opened)}.")
    requested = {name: _requests(graph, config.sweep.presets.get(name), settings) for name, graph in opened.items()}
    rows: list[tables.Row] = []
    with open_session(config, engine) as session:
        for name, requests in requested.items():
            for experiment_rows in _run_experiments(session, name, requests, folder / name):
                rows += experiment_rows
                model = str(session.started.config.llm.model) if session.started else "no LLM"
                table.write_text(as_csv([rows[0], *map(dict.values, rows)], "\n"), CSV_ENCODING)
                page.write_text(tables.as_markdown(rows, model))
    return rows


def _requests(graph: Graph, preset: str | None, settings: Sequence[Layer]) -> list[tuple[Variant, RunRequest]]:
    config = load_config(*benchmark_wording(graph), *filter(None, [preset]), *settings)
    requests = [(variant, open_inputs(graph, variant.config)) for variant in variants_of(config)]
    # The variants share one model, so it must be able to generate text if any of them needs that.
    only_chooses = all(request.only_chooses for _, request in requests if policy_of(request.config.policy))
    return [(variant, replace(request, only_chooses=only_chooses)) for variant, request in requests]


def _run_experiments(
    session: Session, name: str, requests: list[tuple[Variant, RunRequest]], folder: Folder
) -> Iterator[list[tables.Row]]:
    """Run each experiment on one graph, and yield its rows of results."""
    _, first = requests[0]
    graph = first.inputs.graph
    compute = session.compute(graph)
    baseline = functools.cache(functools.partial(baseline_classes, graph, compute))
    ceiling = None
    if any(variant.experiment in _WITH_CEILING for variant, _ in requests):
        ceiling = _ceiling(first)
    done: dict[str, Run] = {}
    for experiment, group in itertools.groupby(requests, lambda pair: pair[0].experiment):
        results = {}
        members = list(group)
        for variant, request in members:
            logger.info("%s, %s: %s", name, experiment, variant.name)
            for run, seed in variant.runs.items():
                if run not in done:
                    done[run] = run_in_session(session, request.with_seed(seed), folder / run)
            results[variant.name] = [done[run] for run in variant.runs]
        _, leading = members[0]
        listed = tuple(leading.inputs.listed_classes)
        references = {"no-LLM baseline": tables.Reference(listed, baseline(listed))}
        if experiment in _WITH_CEILING:
            references["supervised GraphSAGE"] = tables.Reference(graph.manifest.classes, ceiling)
        yield tables.experiment_rows(name, graph, experiment, results, references)


def _ceiling(request: RunRequest) -> np.ndarray | None:
    """Return a supervised model's class for each node that a run may select. Its training nodes get `NO_ANSWER`."""
    from graphreact_ray.training.supervised import supervised_classes, training_nodes

    trained_on = training_nodes(request.inputs.graph)
    if not len(trained_on):
        return None
    logger.info("Training a GraphSAGE on %s true labels", f"{len(trained_on):,}")
    selected = np.concatenate([request.with_seed(seed).inputs.nodes for seed in request.config.sweep.seeds])
    unseen = np.setdiff1d(selected, trained_on)
    classes = np.full(request.inputs.graph.manifest.nodes, NO_ANSWER)
    if len(unseen):
        classes[unseen] = supervised_classes(request.inputs.graph, trained_on, unseen)
    return classes


def _open(graphs: Sequence[Location], folder: Folder, settings: Sequence[Layer]) -> dict[str, Graph]:
    """Open the graphs, preparing any missing benchmark, and return them by the names of their folders."""
    opened: dict[str, Graph] = {}
    for location in graphs:
        benchmark = published_name(str(location))
        if benchmark and not Folder(location).exists(MANIFEST):
            location = prepare_if_missing(benchmark, folder / "graphs" / benchmark, *settings).folder
        names = str(Folder(location)).split("/")
        name = "-".join(names[-2:]) if names[-1] in opened else names[-1]
        if name in opened:
            raise ConfigError(f"Two graphs are called {name}. Give each once, in a folder with a name of its own.")
        opened[name] = Graph.open(location)
    if not opened:
        raise ConfigError("Give at least one graph to sweep.")
    return opened


def baseline_classes(graph: Graph, compute: Compute, classes: Sequence[str]) -> np.ndarray | None:
    """Label each node by its similarity to the class names, centred and then smoothed over the edges.

    It returns None if the user supplied the graph's vectors, since no embedder can then embed the names.
    """
    if graph.manifest.embedder is None:
        return None
    names = compute.embedder()(list(classes))
    shards = range(graph.manifest.shards)
    text_scores = np.concatenate([graph.text_space.vectors(shard) @ names.T for shard in shards])
    text_scores -= text_scores.mean(0)
    edges = [GraphShard(graph, shard).adjacency() for shard in shards]
    counts = np.concatenate([np.diff(rows.indptr) for rows in edges]).astype(np.float32)[:, None] + 1
    scores = text_scores
    for _ in range(_HOPS):
        around = (np.concatenate([rows @ scores for rows in edges]) + scores) / counts
        scores = _OWN_WEIGHT * text_scores + (1 - _OWN_WEIGHT) * around
    return np.asarray(scores.argmax(1))
