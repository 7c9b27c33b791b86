"""The sections of a run's report. Each is a function here, and a template of the same name in `templates/`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from graphreact_ray.audit.levels import score_levels
from graphreact_ray.report import figures
from graphreact_ray.report.advice import next_steps
from graphreact_ray.report.candidates import Candidate, candidates
from graphreact_ray.report.diagnostics import costs_by_action, diagnose
from graphreact_ray.report.figures import Mistakes
from graphreact_ray.report.reviewers import Remark, agreement, remarks, reviewer_counts
from graphreact_ray.report.sample import listed_items
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run.guide import Guide
from graphreact_ray.run.scoring import score
from graphreact_ray.run.store import CALIBRATION, COSTS, spent_tokens
from graphreact_ray.tables.class_table import example_text

Values = dict[str, Any]
_ERRORS = 10


class ReportedRun(ScoredRun):
    """A scored run that caches the figures which more than one section shows."""

    @cached_property
    def metrics(self) -> Values:
        return self.run.metrics if self.run.is_finished else {}

    @cached_property
    def actions(self) -> dict[str, dict[str, float]]:
        return costs_by_action(self.run.store.parts())

    @cached_property
    def calibration(self) -> dict[str, int]:
        return self.run.store.parts(CALIBRATION).costs()

    @cached_property
    def mistake_tables(self) -> list[Mistakes]:
        """A run with tags has none for the true labels, since a node may have several."""
        judged = {"audit": self.audited} | ({"truth": self.rows} if self.tags is None else {})
        tables = (Mistakes.of(name, rows, self.run.space.classes) for name, rows in judged.items())
        return [table for table in tables if table.count]

    @cached_property
    def candidates(self) -> list[Candidate]:
        return [] if self.run.space.other is None else candidates(self)

    @cached_property
    def remarks(self) -> dict[str, list[Remark]]:
        return remarks(self.people)


def summary(reported: ReportedRun) -> Values:
    run, rows, has_tags = reported.run, reported.rows, reported.tags is not None
    total = {name: reported.calibration[name] + sum(cost[name] for cost in reported.actions.values()) for name in COSTS}
    total |= {name: reported.metrics[name] for name in COSTS if name in reported.metrics}  # These count the guide too.
    audit = reported.audit.summary(run.space)
    scores = score(rows["truth"], rows["predicted"])
    if has_tags:
        scores |= figures.by_tag(reported)
    else:
        scores["classes"] = figures.audited_by_class(reported) if audit else figures.by_class(rows, run.space.classes)
    return {
        "manifest": run.manifest,
        "config": run.spec.config,
        "warnings": reported.metrics.get("warnings", []),
        "predicted": reported.metrics.get("predicted"),
        "nodes": len(rows),
        **{name: int(rows[name].sum()) for name in ("failed", "by_llm", "by_person")},
        **scores,
        "weakest": figures.weakest(scores["classes"]),
        "audit": audit,
        "total": total,
        "tokens": spent_tokens(total),
        "cost": reported.metrics.get("cost"),
        "has_tags": has_tags,
        "steps": next_steps(run),
    }


def accuracy(reported: ReportedRun) -> Values:
    is_audited = len(reported.audit.uniform) > 0
    bins = figures.audit_by_confidence(reported) if is_audited else figures.by_confidence(reported.own)
    return {"bins": bins, "mistake_tables": reported.mistake_tables}


def guide(reported: ReportedRun) -> Values:
    found = Guide.of(reported.run.store)
    described, history = found.descriptions, found.history
    rows = [(name, described.get(name, ""), history.examples_of(name)) for name in found.classes]
    return {
        "guide": [(name, text, list(map(example_text, examples))) for name, text, examples in rows if text or examples],
        "written_by_llm": [name for name in described if name not in found.given],
        "revisions": found.revisions,
    }


def teachers(reported: ReportedRun) -> Values:
    return {"teachers": reported.metrics.get("teachers", [])}


def reviewers(reported: ReportedRun) -> Values:
    people = reported.people
    return {"reviewers": reviewer_counts(people), "agreement": agreement(people), "remarks": reported.remarks}


def classes(reported: ReportedRun) -> Values:
    return {
        "levels": score_levels(reported.run.store, reported.truth, reported.audit),
        "candidates": reported.candidates,
    }


def actions(reported: ReportedRun) -> Values:
    return {
        "actions": reported.actions,
        "calibration": reported.calibration,
        "guide_costs": reported.metrics.get("guide", {}),
        "errors": reported.errors.most_common(_ERRORS),
        "diagnostics": diagnose(reported),
        "has_true_labels": bool(reported.graph and reported.graph.manifest.labelled),
    }


def sample(reported: ReportedRun) -> Values:
    named = [node for group in reported.candidates for node, _, _ in group.examples]
    named += [remark.node for remarks in reported.remarks.values() for remark in remarks]
    return {"sample": listed_items(reported, reported.mistake_tables, named)}


# The sections are in the order of the page. Each template finds the values of every section in its variable `run`.
SECTIONS: list[Callable[[ReportedRun], Values]] = [
    summary,
    accuracy,
    classes,
    guide,
    teachers,
    reviewers,
    sample,
    actions,
]
