"""Filling the report's template."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphreact_ray.analysis.diagnostics import costs_by_action, diagnose
from graphreact_ray.analysis.explain import explain_nodes
from graphreact_ray.analysis.pages import render
from graphreact_ray.analysis.report import figures
from graphreact_ray.analysis.report.figures import candidates, draw
from graphreact_ray.analysis.scored_run import Comparison, ScoredRun, compare
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.space import NO_ANSWER
from graphreact_ray.outputs import Output
from graphreact_ray.runs.scoring import score, score_levels
from graphreact_ray.runs.store import CALIBRATION, COSTS, spent_tokens
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Location, as_list

_TEMPLATES = Path(__file__).parent / "templates"
_RANDOM = 100
_FROM_LLM = 50
_LEAST_CERTAIN = 25
_FAILED = 10


def report(runs: Location | Sequence[Location], out: Location, graph: Location | None = None) -> None:
    """Write one page about one or more runs. Give `graph` if theirs has moved."""
    opened = [Run.open(run) for run in as_list(runs)]
    output = Output.at(out, "report")
    if not opened or not output.has_ending(".html", ".htm"):
        raise ConfigError("Give at least one run, and an --out file whose name ends with .html.")
    output.check()
    everything = [ScoredRun(run, run.graph_if_there(graph)) for run in opened]
    sections = [_section(scored_run, title) for scored_run, title in zip(everything, _titles(opened), strict=True)]
    pairs = [
        (sections[first], sections[second], comparison)
        for second in range(len(opened))
        for first in range(second if len(opened) <= 4 else min(second, 1))
        for comparison in _comparisons(everything[first], everything[second])
    ]
    output.write_text(render(_TEMPLATES, "report", runs=sections, pairs=pairs))


def _comparisons(first: ScoredRun, second: ScoredRun) -> list[Comparison]:
    """On an audit, and on true labels. With neither, one that gives only their agreement."""
    both = list(filter(None, (compare(first, second, on_audit) for on_audit in (True, False))))
    return [comparison for comparison in both if comparison.scored] or both[:1]


def _titles(runs: list[Run]) -> list[str]:
    """The shortest ends of the runs' paths that tell them apart."""
    paths = [str(run.folder).split("/") for run in runs]
    options = [["/".join(path[-depth:]) for path in paths] for depth in range(1, max(map(len, paths)) + 1)]
    return next((titles for titles in options if len(set(titles)) == len(runs)), options[0])


def _section(scored_run: ScoredRun, title: str) -> dict[str, Any]:
    run = scored_run.run
    store = run.store
    rows = scored_run.rows
    classes = run.space.classes
    if not len(rows):
        raise InputError(f"{run.folder} has no predictions yet. Let it run for longer.")
    actions = costs_by_action(store.parts())
    calibration = store.parts(CALIBRATION).costs()
    total = {name: calibration[name] + sum(cost[name] for cost in actions.values()) for name in COSTS}
    audit = scored_run.audit.summary()
    metrics = run.metrics if run.is_finished else {}
    ranked = figures.by_class(rows, classes)
    return {
        "title": title,
        "manifest": run.manifest,
        "warnings": metrics.get("warnings", []),
        "predicted": metrics.get("predicted"),
        "teachers": metrics.get("teachers", []),
        "next": metrics.get("cascade", {}).get("next"),
        "levels": score_levels(store, scored_run.labels, scored_run.audit),
        "candidates": [] if run.space.other is None else candidates(scored_run),
        "nodes": len(rows),
        "failed": int(_has_failed(rows).sum()),
        "by_llm": int(rows["by_llm"].sum()),
        "by_person": int(rows["by_person"].sum()),
        "audit": audit,
        "audit_bins": figures.by_confidence(scored_run.audited[~scored_run.audited["by_person"]]) if audit else None,
        **score(rows["truth"], rows["predicted"]),
        "total": total,
        "tokens": spent_tokens(total),
        "actions": actions,
        "calibration": calibration,
        "classes": ranked,
        "confusion": figures.confusion(rows, ranked),
        "bins": figures.by_confidence(rows[~rows["by_person"]]),
        "stop_reasons": scored_run.stop_reasons.most_common(),
        "errors": scored_run.errors.most_common(_FAILED),
        "diagnostics": diagnose(scored_run),
        "has_true_labels": bool(scored_run.graph and scored_run.graph.manifest.labelled),
        "sample": _sample(scored_run),
    }


def _has_failed(rows: np.ndarray) -> np.ndarray:
    return np.asarray((rows["predicted"] == NO_ANSWER) & ~rows["by_person"])


def _sample(scored_run: ScoredRun) -> list[dict[str, Any]]:
    """The least certain nodes, some that failed, some that the LLM saw, and some of all."""
    rows = scored_run.rows
    graph = scored_run.graph
    names = dict(enumerate(scored_run.run.space.classes))
    shuffled = np.random.default_rng(0).permutation(len(rows))
    by_doubt = np.argsort(rows["confidence"] + 2 * (rows["predicted"] == NO_ANSWER), kind="stable")
    unsure = by_doubt[: min(_LEAST_CERTAIN, len(rows) // 4 + 1)]
    failed = shuffled[_has_failed(rows)[shuffled]][:_FAILED]
    by_llm = shuffled[rows["by_llm"][shuffled]][:_FROM_LLM]
    chosen = list(dict.fromkeys(np.concatenate([unsure, failed, by_llm, shuffled[:_RANDOM]]).tolist()))
    explanations = explain_nodes(scored_run.run, graph, rows[chosen][["part", "node"]].tolist())
    reader = GraphReader(graph) if graph else None
    classes = scored_run.likely_classes
    return [
        {
            "explanation": explanation,
            "record": rows[at],
            "truth": names.get(rows["truth"][at]),
            "unsure": at in unsure,
            "drawing": draw(explanation, reader),
            "class_of": {
                n: names.get(classes[n]) for n in (explanation.node, *(m.index for m in explanation.mentions))
            },
        }
        for at, explanation in zip(chosen, explanations, strict=True)
    ]
