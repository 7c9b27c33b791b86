"""What the console shows of a command's result."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphreact_ray.errors import counted, money
from graphreact_ray.report.advice import next_steps
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.console import show, show_fields

_UNKNOWN = "unknown, until a person checks a random sample"
_LEARNED = {
    "rows": "rows in the files",
    "teaching_labels": "labels that the classifier learns from",
    "corrected": "nodes that they corrected",
    "others_changed": "other nodes that changed",
    "largest_moves": "their commonest changes",
}
_ESTIMATED = {"llm_nodes": "nodes that the LLM will see", "sampled": "nodes that were tried", "llm_calls": "LLM calls"}
_BY_STATE = {
    "deleted": "Freed {}.",
    "unused": "Add --delete to free {}.",
    "missing": "Runs that are no longer where they were used {}. If they have been deleted, add --force.",
    "untracked": "An earlier release made {}, and its runs are unknown. Name them with --keep, and add --force.",
    "unfinished": "A `prepare` is writing {}, or was interrupted. If none is running, add --force.",
}


def _accuracies(metrics: Mapping[str, Any]) -> dict[str, str]:
    """Return the formatted accuracies, from an audit and from the graph's true labels."""
    fields = {}
    audit = metrics.get("audit")
    if audit:
        fields["audited accuracy"] = _with_interval(audit, audit["nodes"])
    if metrics["accuracy"] is not None:
        fields["accuracy"] = _with_interval(metrics, metrics["scored"])
    for name, figures in (("audited micro F1", audit or {}), ("micro F1", metrics)):
        if figures.get("micro_f1") is not None:  # In a run with tags, accuracy covers only the likeliest tag.
            fields[name] = "{:.3f} (95% interval {:.3f} to {:.3f})".format(figures["micro_f1"], *figures["micro_f1_ci"])
    for level in metrics.get("levels", [])[:-1]:
        figures = level["audit"] or level
        nodes = level["audit"]["nodes"] if level["audit"] else level["scored"]
        if nodes:
            fields[f"accuracy at level {level['level']}"] = _with_interval(figures, nodes)
    return fields or {"accuracy": _UNKNOWN}


def _with_interval(figures: Mapping[str, Any], nodes: int) -> str:
    low, high = figures["accuracy_ci"]
    return f"{figures['accuracy']:.3f} (95% interval {low:.3f} to {high:.3f}, {counted(nodes, 'node')})"


def show_info(facts: Mapping[str, Any]) -> None:
    fields = {name: value for name, value in facts.items() if name != "link_kinds"}
    show_fields(fields | {f"links of the kind {kind}": each for kind, each in facts.get("link_kinds", {}).items()})


def show_estimate(figures: Mapping[str, Any]) -> None:
    cost = "unknown; add price.prompt and price.generated" if figures["cost"] is None else money(figures["cost"])
    show_fields({_ESTIMATED.get(name, name): value for name, value in figures.items()} | {"cost": cost})


def show_learned(changes: Mapping[str, Any], run: Run) -> None:
    rows = ", ".join(f"{count:,} {outcome}" for outcome, count in changes["rows"].items())
    shown = {name: value for name, value in changes.items() if name == "new_labels" or (value and name != "audit")}
    fields = {_LEARNED.get(name, name): value for name, value in (shown | {"rows": rows or "none"}).items()}
    show_fields(fields | _accuracies(run.metrics))
    _show_next_steps(run)


def show_run(run: Run) -> None:
    show_metrics(run.metrics)
    show(f"Predictions are in {run.folder}/predictions")
    _show_next_steps(run)


def _show_next_steps(run: Run) -> None:
    for opening, step in zip(("\nNext", "Also"), next_steps(run), strict=False):
        show(f"{opening}: {step.advice}\n  {step.command}")


def show_metrics(metrics: Mapping[str, Any]) -> None:
    fields = {"nodes": metrics["nodes"], "failed": metrics["failed"], **_accuracies(metrics)}
    if metrics["accuracy"] is not None:
        fields["macro F1"] = metrics["macro_f1"]
    predicted = metrics.get("predicted")
    if predicted:
        fields["new or changed nodes"] = "unknown" if predicted["new_nodes"] is None else predicted["new_nodes"]
        fields["people's labels kept"] = predicted["people_labels"]
    cascade = metrics.get("cascade", {})
    if cascade.get("asked", 0) > cascade.get("answered", 0):
        fields["failed questions"] = f"{cascade['asked'] - cascade['answered']:,} of {cascade['asked']:,}"
    cached = metrics["cached_tokens"] / max(1, metrics["prompt_tokens"])
    fields["LLM calls"] = metrics["llm_calls"]
    if metrics["llm_calls"]:
        fields["prompt tokens"] = f"{metrics['prompt_tokens']:,} ({cached:.0%} from the cache)"
        fields["generated tokens"] = metrics["generated_tokens"]
    if metrics.get("cost"):
        fields["cost"] = money(metrics["cost"])
    if judged := [teacher for teacher in metrics.get("teachers", []) if teacher["accuracy"] is not None]:
        fields["answers from"] = [
            f"{each['by']}: {counted(each['answers'], 'answer')}, probably {each['accuracy']:.0%} right"
            for each in judged
        ]
    if revised := dict.fromkeys(each["label"] for each in metrics.get("guide", {}).get("revisions", [])):
        fields["revised descriptions"] = ", ".join(revised)
    show_fields(fields | {"seconds": round(metrics["seconds"])})


def show_versions(rows: Sequence[Mapping[str, Any]]) -> None:
    for row in rows:
        nodes = "" if row["nodes"] is None else f"  {row['nodes']:,} nodes"
        show(f"{row['folder']:<26}  {row['state']:<10}  {row['bytes'] / 1e6:,.1f} MB{nodes}")
        for run in row["runs"]:
            show(f"  needed by {run}")
        for run in row["missing_runs"]:
            show(f"  was used by {run}, which is not there; if it has moved, add --keep RUN")
    for state, advice in _BY_STATE.items():
        sizes = [row["bytes"] for row in rows if row["state"] == state]
        if sizes:
            show(advice.format(f"{sum(sizes) / 1e6:,.1f} MB"))
