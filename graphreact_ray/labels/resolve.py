"""The one function that decides a node's label."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.labels.annotations import DISPUTED, HAS_LABEL, IS_MODEL, PERSON, aligned, answer_columns
from graphreact_ray.labels.change import are_open, filled_in_probabilities
from graphreact_ray.labels.recalibration import Recalibration
from graphreact_ray.labels.reliability import Reliability, with_answers
from graphreact_ray.labels.space import LabelSpace

BY_PERSON = "known_label"  # The `stop_reason` of a prediction whose label a person gave.
BY_STUDENT = "spread"  # The `source` of a label that the student chose, and its `stop_reason` if no teacher answered.


def prediction_schema(id_type: pa.DataType) -> pa.Schema:
    basics = {"node_id": id_type, "label": pa.string(), "confidence": pa.float32()}
    basics["probabilities"] = pa.list_(pa.float32())
    reasons = dict.fromkeys(("source", "status", "error", "stop_reason"), pa.string())
    return pa.schema(basics | reasons | {"node_index": pa.int64(), "answer": pa.string()})


def resolve(
    space: LabelSpace,
    nodes: np.ndarray,
    probabilities: np.ndarray | None,
    annotations: pa.Table,
    recalibration: Recalibration | None = None,
    teachers: Mapping[str, Reliability] | None = None,
) -> dict[str, Any]:
    """Return the nodes' prediction columns, except `node_id`, from the student's `probabilities` and the annotations.

    A person's label wins, and is certain unless it comes with probabilities. Otherwise the teachers' answers are mixed
    with the student's probabilities, each weighted by its teacher's reliability. With no student, the last answer
    decides. A label that a change of the classes has made ambiguous only narrows the student's choice.
    """
    model_rows = annotations.filter(IS_MODEL)
    answers = aligned(model_rows.filter(HAS_LABEL), nodes)
    people = aligned(annotations.filter(~IS_MODEL), nodes)
    by_person, is_doubted = (np.asarray(people[name].is_valid(), bool) for name in ("label", "probabilities"))
    is_open = are_open(people)
    if probabilities is None:
        probabilities = space.matrix(answers)
    elif teachers:
        probabilities = with_answers(space, nodes, probabilities, model_rows, teachers)
    if (is_doubted := is_doubted | is_open).any():
        probabilities = np.where(
            is_doubted[:, None], filled_in_probabilities(space, people, probabilities), probabilities
        )
    # An audit counts a disputed label as an error, so recalibrating on the audit must not make such a label surer.
    is_disputed = np.asarray(pc.equal(people["status"], DISPUTED).fill_null(False), bool)
    probabilities = np.where(is_disputed[:, None], probabilities, (recalibration or Recalibration())(probabilities))
    is_certain = by_person & ~is_doubted
    probabilities[is_certain] = space.named(map(space.code, people["label"].filter(is_certain).to_pylist()))
    failed = ~(by_person | probabilities.any(1))
    columns = answer_columns(space, probabilities)
    by_teacher = failed | _matches_annotation(answers, columns["label"])
    by_person &= ~is_open | _matches_annotation(people, columns["label"]) | ~probabilities.any(1)
    is_answered = np.asarray(answers["label"].is_valid())
    stop_reasons: list[Any] = [BY_PERSON, "failed", np.asarray(answers["stop_reason"])]
    columns |= space.prediction_columns(probabilities)
    return columns | {
        "source": np.select([by_person, by_teacher], [PERSON, "llm"], BY_STUDENT),
        "status": np.where(failed, "failed", "ok"),
        "error": aligned(model_rows, nodes)["error"],
        "stop_reason": np.select([by_person, failed, is_answered], stop_reasons, BY_STUDENT),
        "node_index": nodes,
        "answer": answers["label"],
    }


def _matches_annotation(rows: pa.Table, labels: pa.Array) -> np.ndarray:
    return np.asarray(pc.and_(pc.equal(rows["label"], labels), rows["one_of"].is_null()).fill_null(False), bool)
