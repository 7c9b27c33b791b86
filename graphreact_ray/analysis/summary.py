"""A finished run's metrics, as the console shows them."""

from collections.abc import Mapping
from typing import Any

from graphreact_ray.runtime.console import show_fields

_UNKNOWN = "unknown; to find out, label the sample from `graphreact review RUN --audit`, and give it to `learn`"


def _accuracies(metrics: Mapping[str, Any]) -> dict[str, str]:
    """From an audit, and from the graph's true labels."""
    fields = {}
    audit = metrics.get("audit")
    if audit:
        fields["audited accuracy"] = _with_interval(audit, audit["nodes"])
    if metrics["accuracy"] is not None:
        fields["accuracy"] = _with_interval(metrics, metrics["scored"])
    return fields or {"accuracy": _UNKNOWN}


def _with_interval(figures: Mapping[str, Any], nodes: int) -> str:
    low, high = figures["accuracy_ci"]
    return f"{figures['accuracy']:.3f} (95% interval {low:.3f} to {high:.3f}, {nodes:,} nodes)"


def show_learned(changes: Mapping[str, Any], metrics: Mapping[str, Any]) -> None:
    fields = {
        "new labels": changes["new_labels"],
        "replaced labels": changes["replaced_labels"],
        "labels that teach": changes["teaching_labels"],
        "nodes that they corrected": changes["corrected"],
        "other nodes changed": changes["others_changed"],
        "largest moves": changes["largest_moves"],
    }
    show_fields(fields | _accuracies(metrics))


def show_metrics(metrics: Mapping[str, Any]) -> None:
    fields = {"nodes": metrics["nodes"], "failed": metrics["failed"], **_accuracies(metrics)}
    if metrics["accuracy"] is not None:
        fields["macro F1"] = metrics["macro_f1"]
    cascade = metrics.get("cascade", {})
    if cascade.get("asked", 0) > cascade.get("answered", 0):
        fields["failed questions"] = f"{cascade['asked'] - cascade['answered']:,} of {cascade['asked']:,}"
    cached = metrics["cached_tokens"] / max(1, metrics["prompt_tokens"])
    fields["LLM calls"] = metrics["llm_calls"]
    fields["prompt tokens"] = f"{metrics['prompt_tokens']:,} ({cached:.0%} from the cache)"
    show_fields(fields | {"generated tokens": metrics["generated_tokens"], "seconds": round(metrics["seconds"])})
