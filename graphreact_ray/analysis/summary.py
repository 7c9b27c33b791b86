"""A finished run's metrics, as the console shows them."""

from collections.abc import Mapping
from typing import Any

from graphreact_ray.runtime.console import show_fields


def show_metrics(metrics: Mapping[str, Any]) -> None:
    fields = {"nodes": metrics["nodes"], "failed": metrics["failed"]}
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
