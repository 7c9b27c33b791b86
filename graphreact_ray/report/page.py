"""Filling the report's template."""

from pathlib import Path
from typing import Any

from graphreact_ray.errors import InputError
from graphreact_ray.pages.rendering import render
from graphreact_ray.report.comparing import Comparison, compare
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.report.sections import SECTIONS, ReportedRun
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Location
from graphreact_ray.tables.rows import respelled

_TEMPLATES = Path(__file__).parent / "templates"


def report_page(runs: list[Run], graph: Location | None = None) -> str:
    """Return the HTML of a page about one or more runs. Give `graph` if their graph has moved."""
    reported = [ReportedRun(run, run.graph_if_there(graph)) for run in runs]
    values = [_values(each) | {"title": title} for each, title in zip(reported, _titles(runs), strict=True)]
    pairs = [
        (values[first], values[second], comparison)
        for second in range(len(runs))
        for first in range(second if len(runs) <= 4 else min(second, 1))
        for comparison in _comparisons(reported[first], reported[second])
    ]
    lists = [run.space.classes for run in runs]
    shared_classes = {name for classes in lists for name in _in_all(classes, lists)}
    sections = [section.__name__ for section in SECTIONS]
    return render(_TEMPLATES, "report", runs=values, sections=sections, pairs=pairs, shared_classes=shared_classes)


def _values(reported: ReportedRun) -> dict[str, Any]:
    if not len(reported.rows):
        raise InputError(f"{reported.run.folder} has no predictions yet. Let it run for longer.")
    return {name: value for section in SECTIONS for name, value in section(reported).items()}


def _in_all(classes: list[str], lists: list[list[str]]) -> set[str]:
    return set(classes).intersection(*(respelled(other, classes) for other in lists))


def _comparisons(first: ScoredRun, second: ScoredRun) -> list[Comparison]:
    """Compare two runs on an audit and on the true labels. With neither, one comparison gives just their agreement."""
    both = list(filter(None, (compare(first, second, on_audit) for on_audit in (True, False))))
    return [comparison for comparison in both if comparison.scored] or both[:1]


def _titles(runs: list[Run]) -> list[str]:
    """Return the shortest endings of the runs' paths that tell them apart."""
    paths = [str(run.folder).split("/") for run in runs]
    options = [["/".join(path[-depth:]) for path in paths] for depth in range(1, max(map(len, paths)) + 1)]
    return next((titles for titles in options if len(set(titles)) == len(runs)), options[0])
