"""How a cascade went: its failed questions, and what more questions would probably buy."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import RunConfig
from graphreact_ray.errors import RunError
from graphreact_ray.labels.annotations import ASKED, HAS_LABEL, PERSON, annotated_by, latest_of_each
from graphreact_ray.labels.reliability import Reliability
from graphreact_ray.run.ledger import bills
from graphreact_ray.run.store import ANNOTATIONS, PREDICTIONS, Store

_QUESTIONS = 1000
_RETRY = "Remove the cause and add run.retry_failed=true."


def cascade_summary(store: Store, of_student: dict[str, Any], teachers: Mapping[str, Reliability]) -> dict[str, Any]:
    """The entry `cascade` of `metrics.json`, once the predictions have been written."""
    rows = store.parts().whole(ANNOTATIONS, ["node_index", "error", "purpose", "by"])
    asked = pa.concat_tables([rows[:0], *latest_of_each(rows).values()])
    failed, questions, first = _failures(asked)
    warning = f"{failed:,} of {questions:,} questions failed. The first error: {first} {_RETRY}"
    counts: dict[str, Any] = {"asked": len(asked), "answered": len(asked) - failed}
    counts["warnings"] = [warning] * bool(failed) + of_student["warnings"]
    return of_student | counts | {"next": next_questions(store, teachers)}


def check_failures(asked: pa.Table, limits: RunConfig) -> None:
    """Raise if too many questions failed. Their nodes still get the student's labels, so nothing else would show it."""
    failed, questions, first = _failures(asked)
    if failed == len(asked) > 1:
        raise RunError(f"Every question failed. The first error: {first} {_RETRY}")
    if failed > max(1, limits.max_failure_rate * questions):
        raise RunError(
            f"{failed:,} of {questions:,} questions failed, above run.max_failure_rate={limits.max_failure_rate:g}. "
            f"The first error: {first} The answers are kept. {_RETRY} To do without them, set run.max_failure_rate=1."
        )


def _failures(asked: pa.Table) -> tuple[int, int, str]:
    """Return how many questions failed, how many were asked, and the first error."""
    errors = asked["error"].drop_null()
    first = f"{str(errors[0]).rstrip('.')}." if len(errors) else ""
    return len(errors), len(asked.filter(pc.field("purpose") == ASKED)), first


def next_questions(store: Store, teachers: Mapping[str, Reliability]) -> dict[str, Any] | None:
    """Forecast what more answers from the last teacher would cost, and their `gain` in accuracy over all the labels.

    The answers would replace the least confident labels, and the student would go on along its learning curve.
    """
    answers = store.parts().whole(ANNOTATIONS, ["node_index", "label", "by", "round"]).filter(HAS_LABEL)
    if not answers:
        return None
    by = answers.sort_by("round")["by"][-1].as_py()
    teacher, answered = teachers[by], answers.filter(annotated_by(by))["node_index"].unique()
    rows = store.parts().whole(PREDICTIONS, ["node_index", "confidence", "source"])
    is_open = (pc.field("source") != PERSON) & ~pc.field("node_index").isin(answered)
    room = np.maximum((teacher.accuracy or 0) - np.sort(rows.filter(is_open)["confidence"]), 0)
    questions = min(_QUESTIONS, len(room))
    replaced = teacher.trust * room[:questions].sum()
    learned = min(
        teacher.gain * math.log2(1 + questions / len(answered)) * len(room[questions:]), room[questions:].sum()
    )
    cost = bills(store).get(by, (0, None))[1]
    each = None if cost is None else cost * questions / len(answered)
    return {"by": by, "questions": questions, "gain": float(replaced + learned) / len(rows), "cost": each}
