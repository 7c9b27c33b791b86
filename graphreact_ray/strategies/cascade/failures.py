"""Questions that the LLM did not answer. Their nodes still get labels, so nothing else would show it."""

import pyarrow.compute as pc

from graphreact_ray.config.schema import RECORDED, RunConfig
from graphreact_ray.errors import RunError
from graphreact_ray.runs.parts import Part

_RETRY = "Remove the cause and add run.retry_failed=true."


def check_failures(asked: Part, limits: RunConfig) -> None:
    failed, questions, first = _failures(asked)
    if failed == len(asked.predictions) > 1:
        raise RunError(f"Every trajectory failed, the first with: {first} {_RETRY}")
    if failed > max(1, limits.max_failure_rate * questions):
        raise RunError(
            f"{failed:,} of {questions:,} questions failed, above run.max_failure_rate={limits.max_failure_rate:g}. "
            f"The first error: {first} The answers are kept. {_RETRY} To do without them, set run.max_failure_rate=1."
        )


def failure_warnings(asked: Part) -> list[str]:
    failed, questions, first = _failures(asked)
    if not failed:
        return []
    return [f"{failed:,} of {questions:,} questions failed, and taught nothing. The first error: {first} {_RETRY}"]


def _failures(asked: Part) -> tuple[int, int, str]:
    """How many failed, how many the LLM was asked, and the first error."""
    errors = asked.predictions.filter(pc.field("status") == "failed")["error"]
    recorded = len(asked.traces.filter(pc.field("action") == RECORDED))
    first = f"{str(errors[0]).rstrip('.')}." if len(errors) else ""
    return len(errors), len(asked.predictions) - recorded, first
