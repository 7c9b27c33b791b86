"""The sections of a run's report. Each is a function here, and a template of the same name in `templates/`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from graphreact_ray.audit.levels import score_levels
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.report import figures
from graphreact_ray.report.candidates import candidates
from graphreact_ray.report.diagnostics import costs_by_action, diagnose
from graphreact_ray.report.figures import Confusion
from graphreact_ray.report.reviewers import agreement, remarks, reviewer_counts
from graphreact_ray.report.sample import listed_items
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run.scoring import score
from graphreact_ray.run.store import CALIBRATION, COSTS, spent_tokens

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
    def confusions(self) -> list[Confusion]:
        """The confusion matrices. A run with tags has none for the true labels, since a node may have several."""
        judged = {"audit": self.audited} | ({"truth": self.rows} if self.tags is None else {})
        scored = {name: rows for name, rows in judged.items() if (rows["truth"] != UNLABELLED).any()}
        return [Confusion.of(name, rows, self.run.space.classes) for name, rows in scored.items()]


def summary(reported: ReportedRun) -> Values:
    run, rows, has_tags = reported.run, reported.rows, reported.tags is not None
    total = {name: reported.calibration[name] + sum(cost[name] for cost in reported.actions.values()) for name in COSTS}
    audit = reported.audit.summary(run.space)
    return {
        "manifest": run.manifest,
        "config": run.spec.config,
        "warnings": reported.metrics.get("warnings", []),
        "predicted": reported.metrics.get("predicted"),
        "nodes": len(rows),
        **{name: int(rows[name].sum()) for name in ("failed", "by_llm", "by_person")},
        **score(rows["truth"], rows["predicted"]),
        "audit": audit,
        "audit_bins": figures.audit_by_confidence(reported) if audit else None,
        "bins": figures.by_confidence(reported.own),
        "total": total,
        "tokens": spent_tokens(total),
        "has_tags": has_tags,
        **(figures.by_tag(reported) if has_tags else {"classes": figures.by_class(reported.own, run.space.classes)}),
        "confusions": reported.confusions,
        "mistakes": len(reported.mistakes),
    }


def teachers(reported: ReportedRun) -> Values:
    return {"teachers": reported.metrics.get("teachers", []), "next": reported.metrics.get("cascade", {}).get("next")}


def reviewers(reported: ReportedRun) -> Values:
    people = reported.people
    return {"reviewers": reviewer_counts(people), "agreement": agreement(people), "remarks": remarks(people)}


def classes(reported: ReportedRun) -> Values:
    return {
        "levels": score_levels(reported.run.store, reported.truth, reported.audit),
        "candidates": [] if reported.run.space.other is None else candidates(reported),
    }


def actions(reported: ReportedRun) -> Values:
    return {
        "actions": reported.actions,
        "calibration": reported.calibration,
        "stop_reasons": reported.stop_reasons.most_common(),
        "errors": reported.errors.most_common(_ERRORS),
        "diagnostics": diagnose(reported),
        "has_true_labels": bool(reported.graph and reported.graph.manifest.labelled),
    }


def sample(reported: ReportedRun) -> Values:
    return {"sample": listed_items(reported, reported.confusions)}


# The sections are in the order of the page. Each template finds the values of every section in its variable `run`.
SECTIONS: list[Callable[[ReportedRun], Values]] = [summary, teachers, reviewers, classes, actions, sample]
