"""Running a sweep."""

import itertools
import logging
import os
from collections.abc import Sequence

from graphreact_ray.commands.run import check_settings, run_in_session, settings_for
from graphreact_ray.commands.sweep import tables
from graphreact_ray.commands.sweep.variants import plan
from graphreact_ray.config.loading import Layer, dump_config, load_config
from graphreact_ray.datasets.prepare import prepare_if_missing
from graphreact_ray.datasets.published import published_name
from graphreact_ray.errors import ConfigError
from graphreact_ray.execution.session import open_session
from graphreact_ray.graph.format import MANIFEST, Graph
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.runs.resume import check_is_own_or_empty
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Folder, Location
from graphreact_ray.strategies.baseline import baseline_classes

logger = logging.getLogger(__name__)
_SETTINGS = "sweep.yaml"


def sweep(
    graphs: Location | Sequence[Location], out: Location, *settings: Layer, engine: EngineFactory | None = None
) -> list[tables.Row]:
    """Run each experiment on each graph, and return the rows of `results.csv`. The same call again resumes.

    A benchmark's name in place of a graph prepares it in `out`.
    """
    config, folder = load_config(*settings), Folder(out)
    check_is_own_or_empty(folder, _SETTINGS, "sweep")
    plan(config)
    folder.write_text(_SETTINGS, dump_config(config))
    opened = _open([graphs] if isinstance(graphs, str | os.PathLike | Folder) else graphs, folder, settings)
    if strays := [name for name in config.sweep.presets if name not in opened]:
        raise ConfigError(f"sweep.presets names {strays[0]}, and the graphs are: {', '.join(opened)}.")
    plans = {}
    for name, graph in opened.items():
        plans[name] = plan(settings_for(graph, *filter(None, [config.sweep.presets.get(name)]), *settings))
        for variant in plans[name]:
            check_settings(graph, next(iter(variant.runs.values())))
    rows: list[tables.Row] = []
    with open_session(config, engine) as session:
        for name, graph in opened.items():
            baseline, done = baseline_classes(graph), dict[str, Run]()
            for experiment, variants in itertools.groupby(plans[name], lambda variant: variant.experiment):
                results = {}
                for variant in variants:
                    logger.info("%s, %s: %s", name, experiment, variant.name)
                    for run, run_config in variant.runs.items():
                        done[run] = done.get(run) or run_in_session(session, graph, folder / name / run, run_config)
                    results[variant.name] = [done[run] for run in variant.runs]
                rows += tables.experiment_rows(name, graph, experiment, results, baseline)
                folder.write_text("results.csv", tables.as_csv(rows))
                folder.write_text("results.md", tables.as_markdown(rows, str(session.llm.model)))
    return rows


def _open(graphs: Sequence[Location], folder: Folder, settings: Sequence[Layer]) -> dict[str, Graph]:
    """The graphs by the names of their folders."""
    opened: dict[str, Graph] = {}
    for location in graphs:
        if not Folder(location).exists(MANIFEST) and (benchmark := published_name(str(location))):
            location = prepare_if_missing(benchmark, folder / "graphs" / benchmark, *settings).folder
        names = str(Folder(location)).split("/")
        if (name := "-".join(names[-2:]) if names[-1] in opened else names[-1]) in opened:
            raise ConfigError(f"Two graphs are called {name}. Give each once, in a folder with a name of its own.")
        opened[name] = Graph.open(location)
    if not opened:
        raise ConfigError("Give at least one graph to sweep.")
    return opened
