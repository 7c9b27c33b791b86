"""Filling the report's template."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.labels.people import People
from graphreact_ray.labels.votes import Label
from graphreact_ray.outputs import Output
from graphreact_ray.pages.rendering import render
from graphreact_ray.report import figures
from graphreact_ray.report.diagnostics import costs_by_action, diagnose
from graphreact_ray.report.figures import Confusion, candidates
from graphreact_ray.report.reviewers import agreement, reviewers
from graphreact_ray.report.sample import listed
from graphreact_ray.report.scored_run import Comparison, ScoredRun, compare
from graphreact_ray.run.scoring import score, score_levels
from graphreact_ray.run.store import CALIBRATION, COSTS, spent_tokens
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Location, as_list
from graphreact_ray.tables.rows import respelled

_TEMPLATES = Path(__file__).parent / "templates"
_ERRORS = 10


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
    lists = [run.space.classes for run in opened]
    shared_classes = {name for own in lists for name in _in_all(own, lists)}
    output.write_text(render(_TEMPLATES, "report", runs=sections, pairs=pairs, shared_classes=shared_classes))


def _in_all(classes: list[str], lists: list[list[str]]) -> set[str]:
    return set(classes).intersection(*(respelled(other, classes) for other in lists))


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
    rows, own = scored_run.rows, scored_run.own
    classes = run.space.classes
    if not len(rows):
        raise InputError(f"{run.folder} has no predictions yet. Let it run for longer.")
    actions = costs_by_action(store.parts())
    calibration = store.parts(CALIBRATION).costs()
    total = {name: calibration[name] + sum(cost[name] for cost in actions.values()) for name in COSTS}
    audit = scored_run.audit.summary(run.space)
    metrics = run.metrics if run.is_finished else {}
    judged = {"audit": scored_run.audited} | ({} if run.space.multi_label else {"truth": rows})
    confusions = [
        Confusion.of(name, each, classes) for name, each in judged.items() if (each["truth"] != UNLABELLED).any()
    ]
    return {
        "title": title,
        "manifest": run.manifest,
        "warnings": metrics.get("warnings", []),
        "predicted": metrics.get("predicted"),
        "teachers": metrics.get("teachers", []),
        "next": metrics.get("cascade", {}).get("next"),
        "levels": score_levels(store, scored_run.truth, scored_run.audit),
        "candidates": [] if run.space.other is None else candidates(scored_run),
        "nodes": len(rows),
        "failed": int(rows["failed"].sum()),
        "by_llm": int(rows["by_llm"].sum()),
        "by_person": int(rows["by_person"].sum()),
        "audit": audit,
        "audit_bins": figures.audit_by_confidence(scored_run) if audit else None,
        **score(rows["truth"], rows["predicted"]),
        "total": total,
        "tokens": spent_tokens(total),
        "actions": actions,
        "calibration": calibration,
        **(figures.by_tag(scored_run) if run.space.multi_label else {"classes": figures.by_class(own, classes)}),
        "multi_label": run.space.multi_label,
        "confusions": confusions,
        "mistakes": len(scored_run.mistakes),
        "reviewers": reviewers(scored_run.people),
        "agreement": agreement(scored_run.people),
        "remarks": _remarks(scored_run.people),
        "bins": figures.by_confidence(own),
        "stop_reasons": scored_run.stop_reasons.most_common(),
        "errors": scored_run.errors.most_common(_ERRORS),
        "diagnostics": diagnose(scored_run),
        "has_true_labels": bool(scored_run.graph and scored_run.graph.manifest.labelled),
        "sample": listed(scored_run, confusions),
    }


def _remarks(people: People) -> dict[str, list[tuple[object, list[Label]]]]:
    """Nodes' ids, with what people said."""
    last = {(row.node_index, row.by): row for row in people.said}.values()
    found = {"Conflicts": list(people.conflicts.values()), "Notes": [[row] for row in last if row.note]}
    ids = people.rows["node_id"]
    return {title: [(ids[said[0].place].as_py(), said) for said in nodes] for title, nodes in found.items()}
