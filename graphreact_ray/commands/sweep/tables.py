"""A sweep's results, as rows of a CSV file and tables of Markdown."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from graphreact_ray.graph.format import UNLABELLED, Graph
from graphreact_ray.labels.space import NO_ANSWER, NO_CLASS
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run.scoring import paired_p_value, wilson_interval
from graphreact_ray.run.stored_run import Run
from graphreact_ray.tables.rows import respelled

Row = dict[str, Any]
PUBLISHED: dict[str, dict[str, float]] = yaml.safe_load((Path(__file__).parent / "published.yaml").read_text())
_NOTES = """
A node counts once, with its mean result over the seeds that drew it. Intervals are 95% Wilson intervals. `p` is from
McNemar's exact test against the first row, with no correction; above 0.05, a difference is within noise. Tokens are
prompt and generated tokens, cached or not, without calibration. Published figures are for Vicuna-7B with graph
tokens, on the paper's own graphs, and are second-hand. The supervised GraphSAGE learns from true labels, and is scored
only on nodes that it was not trained on.
"""


class Reference(NamedTuple):
    """Labels that did not come from a run, such as a baseline's."""

    classes: Sequence[str]
    labels: np.ndarray | None  # Each node's index in `classes`, or None if the graph allows no such labels.


def experiment_rows(
    name: str,
    graph: Graph,
    experiment: str,
    variants: Mapping[str, Sequence[Run]],
    references: Mapping[str, Reference],
) -> list[Row]:
    """Return a row for each variant, and a row for each reference, which is scored on the first variant's nodes."""
    scored = {variant: [ScoredRun(run, graph) for run in runs] for variant, runs in variants.items()}
    records = {variant: [run.rows for run in runs] for variant, runs in scored.items()}
    for reference, (classes, labels) in references.items():
        if labels is not None:
            records[reference] = [_relabelled(run, classes, labels) for run in next(iter(scored.values()))]
    first = _by_node(next(iter(records.values())))
    table: list[Row] = []
    for variant, seeds in records.items():
        nodes, right = _by_node(seeds)
        _, ours, theirs = np.intersect1d(nodes, first[0], return_indices=True)
        gains = right[ours] - first[1][theirs]
        used = [run.store.parts().costs() for run in variants.get(variant, ())]
        low, high = wilson_interval(round(right.sum()), len(right)) if len(right) else (None, None)
        row: Row = {"graph": name, "experiment": experiment, "variant": variant, "seeds": len(seeds)}
        row |= {"scored": len(right), "accuracy": float(right.mean()) if len(right) else None, "low": low, "high": high}
        row["p"] = paired_p_value(int((gains < 0).sum()), int((gains > 0).sum())) if table and len(gains) else None
        row["tokens_a_node"] = sum(c["prompt_tokens"] + c["generated_tokens"] for c in used) / sum(map(len, seeds))
        row["published"] = PUBLISHED.get(variant, {}).get(graph.manifest.benchmark or name)
        table.append(row)
    return table


def as_markdown(rows: Sequence[Row], model: str) -> str:
    lines = [f"# Sweep with {_escaped(model)}", _NOTES]
    for (graph, experiment), group in itertools.groupby(rows, lambda row: (row["graph"], row["experiment"])):
        body = []
        for row in group:
            interval = f"{row['low']:.3f} to {row['high']:.3f}" if row["scored"] else ""
            accuracy, p, published = (_figure(row[name]) for name in ("accuracy", "p", "published"))
            nodes, tokens = f"{row['scored']:,}", f"{row['tokens_a_node']:,.0f}"
            body.append([row["variant"], accuracy, interval, nodes, p, tokens, published])
        header = ["variant", "accuracy", "interval", "nodes", "p", "tokens a node", "published"]
        lines += [f"## {_escaped(graph)}: {experiment}", "", *_table(header, body), ""]
    graphs = list(PUBLISHED["GraphReAct"])
    body = [[name, *(_figure(figures.get(graph)) for graph in graphs)] for name, figures in PUBLISHED.items()]
    return "\n".join([*lines, "## Published figures", "", *_table(["method", *graphs], body), ""])


def _relabelled(run: ScoredRun, classes: Sequence[str], labels: np.ndarray) -> np.ndarray:
    """Return the run's rows with other labels, matched to its classes by name. A class that the run lacks is wrong."""
    assert run.truth is not None
    space, rows = run.run.space, run.rows.copy()
    numbers = [space.number_of.get(name, NO_CLASS) for name in respelled(classes, space.classes)]
    rows["predicted"] = np.array([*numbers, NO_ANSWER])[labels[rows["node"]]]
    is_scored = (rows["predicted"] != NO_ANSWER) & ~rows["by_person"]
    rows["truth"] = np.where(is_scored, run.truth.against(rows["node"], rows["predicted"]), UNLABELLED)
    return rows


def _by_node(seeds: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the scored nodes, and for each the share of its seeds in which it was right."""
    rows = np.concatenate(seeds)
    rows = rows[rows["truth"] != UNLABELLED]
    nodes, inverse, counts = np.unique(rows["node"], return_inverse=True, return_counts=True)
    return nodes, np.bincount(inverse, rows["predicted"] == rows["truth"], len(nodes)) / counts


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*<>|\[\]&])", r"\\\1", " ".join(text.split()))


def _table(header: list[str], body: Iterable[list[str]]) -> list[str]:
    return ["| " + " | ".join(map(_escaped, row)) + " |" for row in (header, ["---"] * len(header), *body)]
