"""`classes`: propose a list of classes for a graph."""

from dataclasses import replace
from typing import Any

from graphreact_ray.cascade.proposal.naming import YES_OR_NO, ClusterNamer
from graphreact_ray.cascade.proposal.proposing import MOST_CLASSES, Sample, propose
from graphreact_ray.config.loading import Layer, load_config
from graphreact_ray.config.schema import CASCADE, Config, EvidenceConfig, PolicyConfig, SelectConfig
from graphreact_ray.errors import ConfigError, InputError, counted, logger, money
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import open_session
from graphreact_ray.graph.format import Graph
from graphreact_ray.llm.backends import EngineFactory
from graphreact_ray.outputs import Output
from graphreact_ray.pipeline.planning import plan_run
from graphreact_ray.pipeline.request import open_inputs
from graphreact_ray.run.folders import scratch_run
from graphreact_ray.run.ledger import bills
from graphreact_ray.run.starting import start_or_resume
from graphreact_ray.storage import Location
from graphreact_ray.tables.spreadsheet import CSV_ENCODING, as_csv


def classes(
    graph: Location, out: Location, *settings: Layer, count: int | None = None, engine: EngineFactory | None = None
) -> list[dict[str, Any]]:
    """Write a `.csv` file for `policy.classes`, and return its rows: `label`, `description`, `nodes` and `examples`.

    The settings of `llm`, and the budgets of `policy`, apply as in a run. The graph's own classes are not read.
    """
    given = load_config(*settings)
    if not (count is None or 2 <= count <= MOST_CLASSES):
        raise ConfigError(f"Give a --count from 2 to {MOST_CLASSES}.")
    output = Output.at(out, "classes")
    if not output.has_ending(".csv"):
        raise ConfigError(f"Cannot write {output.name}. End the name with .csv.")
    output.check()
    opened = Graph.open(graph)
    if opened.manifest.nodes < (count or 2):
        raise InputError(f"{opened.folder} has only {opened.manifest.nodes:,} nodes. Give a smaller --count.")
    request = open_inputs(opened, _config(given))
    with scratch_run(opened, "classes") as folder, open_session(request.config, engine, folder) as session:
        sample = Sample.of(session.compute(opened), given.select.seed, folder)
        plan = plan_run(request, session)
        session.open_pool(plan)
        store = start_or_resume(folder, plan)
        job = replace(Job.of("", plan, store), other_work=1, in_batches=given.llm.batch) if plan.policy else None
        naming = ClusterNamer(session, job, plan.config.policy.node_budget)
        rows = propose(sample, count, naming, given.select.seed)
        session.done_asking(folder)
        for by, (tokens, cost) in bills(store).items():
            logger.info(f"{by} used {tokens:,} tokens" + (f", for {money(cost)}" if cost else ""))
    if len(rows) < 2:
        raise InputError(f"The nodes of {opened.folder} are all alike, so they show no classes. Check their texts.")
    if naming.unanswered and job:
        logger.warning(
            f"{counted(naming.unanswered, 'question')} to the LLM failed or exceeded the budget, so some categories "
            "are named by their typical words. Edit those names, or raise policy.budget."
        )
    output.write_text(as_csv([list(rows[0]), *(row.values() for row in rows)]), CSV_ENCODING)
    return rows


def _config(given: Config) -> Config:
    """Return the settings of a scratch run with the classes yes and no, through which the LLM is asked."""
    if (
        given.evidence != EvidenceConfig()
        or given.select != SelectConfig(seed=given.select.seed)
        or given.llm.checkpoint
    ):
        raise ConfigError("`classes` takes no evidence, selection or checkpoint. Give those to `run`.")
    caps = given.policy.model_dump(include={"token_budget", "max_cost"})
    budget = "all" if given.policy.budget is None else given.policy.budget
    policy = PolicyConfig(
        name=CASCADE,
        teacher="direct",
        group=1,
        guide=False,
        budget=budget,
        classes={"label": [*YES_OR_NO]},
        multi_label=False,
        **caps,
    )
    return given.replace(policy=policy)
