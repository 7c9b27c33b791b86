"""Filling the report's template."""

from pathlib import Path
from typing import Any

from graphreact_ray.errors import InputError
from graphreact_ray.pages.rendering import render
from graphreact_ray.report.comparing import Comparison, compare, differences
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.report.sections import SECTIONS, ReportedRun
from graphreact_ray.run.scoring import wilson_interval
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Location
from graphreact_ray.tables.rows import respelled

_TEMPLATES = Path(__file__).parent / "templates"
_ALL_PAIRS = 4  # With more runs than this, each is compared only with the first.


def report_page(runs: list[Run], graph: Location | None = None) -> str:
    """Return the HTML of a page about one or more runs. Give `graph` if their graph has moved."""
    reported = [ReportedRun(run, run.graph_if_there(graph)) for run in runs]
    titled = zip(reported, _titles(runs), strict=True)
    values = [_values(each) | {"title": title, "lent_audit": None} for each, title in titled]
    pairs = [
        _pair(reported[first], reported[second], values[first], values[second])
        for second in range(len(runs))
        for first in range(second if len(runs) <= _ALL_PAIRS else min(second, 1))
    ]
    sections = [section.__name__ for section in SECTIONS]
    return render(_TEMPLATES, "report", runs=values, sections=sections, pairs=pairs)


def _pair(first: ScoredRun, second: ScoredRun, *values: dict[str, Any]) -> dict[str, Any]:
    """Compare two runs. One that has no audit of its own is lent the other's measurement of it."""
    comparisons = _comparisons(first, second)
    for comparison in comparisons:
        if comparison.on_audit and comparison.accuracies:
            for own, other, accuracy in zip(values, values[::-1], comparison.accuracies, strict=True):
                interval = wilson_interval(round(accuracy * comparison.scored), comparison.scored)
                figures = {"accuracy": accuracy, "accuracy_ci": interval, "nodes": comparison.scored}
                own["lent_audit"] = own["lent_audit"] or figures | {"of": other["title"]}
    return {
        "runs": values,
        "comparisons": comparisons,
        "differences": differences(first, second),
        "own_classes": [_only_in(first, second), _only_in(second, first)],
    }


def _only_in(one: ScoredRun, other: ScoredRun) -> list[str]:
    """Return the classes of one run that the other lacks."""
    own = one.run.space.classes
    shared = set(respelled(other.run.space.classes, own))
    return [name for name in own if name not in shared]


def _values(reported: ReportedRun) -> dict[str, Any]:
    if not len(reported.rows):
        raise InputError(f"{reported.run.folder} has no predictions yet. Let it run for longer.")
    return {name: value for section in SECTIONS for name, value in section(reported).items()}


def _comparisons(first: ScoredRun, second: ScoredRun) -> list[Comparison]:
    """Compare two runs on an audit and on the true labels. With neither, one comparison gives just their agreement."""
    both = list(filter(None, (compare(first, second, on_audit) for on_audit in (True, False))))
    return [comparison for comparison in both if comparison.scored] or both[:1]


def _titles(runs: list[Run]) -> list[str]:
    """Return the shortest endings of the runs' paths that tell them apart."""
    paths = [str(run.folder).split("/") for run in runs]
    options = [["/".join(path[-depth:]) for path in paths] for depth in range(1, max(map(len, paths)) + 1)]
    return next((titles for titles in options if len(set(titles)) == len(runs)), options[0])
