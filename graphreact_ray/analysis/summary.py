"""A finished run's metrics, as the console shows them."""

from collections.abc import Mapping
from typing import Any

from graphreact_ray.runtime.console import show_fields

UNKNOWN = "unknown; to find out, label the sample from `graphreact review RUN --audit`, and give it to `learn`"


def audited_accuracy(audit: Mapping[str, Any]) -> str:
    low, high = audit["accuracy_ci"]
    return f"{audit['accuracy']:.3f} (95% interval {low:.3f} to {high:.3f}, {audit['nodes']:,} nodes)"


def show_learned(changes: Mapping[str, Any]) -> None:
    audit = changes["audit"]
    fields = {
        "new labels": changes["new_labels"],
        "replaced labels": changes["replaced_labels"],
        "labels that teach": changes["teaching_labels"],
        "nodes that they corrected": changes["corrected"],
        "other nodes changed": changes["others_changed"],
        "largest moves": changes["largest_moves"],
    }
    show_fields(fields | ({"audited accuracy": audited_accuracy(audit)} if audit else {"accuracy": UNKNOWN}))


def show_metrics(metrics: Mapping[str, Any]) -> None:
    fields = {"nodes": metrics["nodes"], "failed": metrics["failed"]}
    if metrics.get("audit"):
        fields["audited accuracy"] = audited_accuracy(metrics["audit"])
    elif metrics["accuracy"] is None:
        fields["accuracy"] = UNKNOWN
    if metrics["accuracy"] is not None:
        low, high = metrics["accuracy_ci"]
        fields["accuracy"] = (
            f"{metrics['accuracy']:.3f} (95% interval {low:.3f} to {high:.3f}, {metrics['scored']:,} nodes)"
        )
        fields["macro F1"] = metrics["macro_f1"]
    cached = metrics["cached_tokens"] / max(1, metrics["prompt_tokens"])
    fields["LLM calls"] = metrics["llm_calls"]
    fields["prompt tokens"] = f"{metrics['prompt_tokens']:,} ({cached:.0%} from the cache)"
    show_fields(fields | {"generated tokens": metrics["generated_tokens"], "seconds": round(metrics["seconds"])})
