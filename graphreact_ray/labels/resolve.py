"""The one function that decides a node's label."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.labels.annotations import HAS_LABEL, IS_MODEL, PERSON, aligned, answer_columns
from graphreact_ray.labels.audit import Recalibration
from graphreact_ray.labels.reliability import Reliability, with_answers
from graphreact_ray.labels.space import NO_ANSWER, LabelSpace, likeliest

BY_PERSON = "known_label"  # the stop reason of a prediction that is a person's
SPREAD = "spread"  # the source of one that is the student's, and its stop reason if no teacher answered


def prediction_schema(id_type: pa.DataType) -> pa.Schema:
    said = {"node_id": id_type, "label": pa.string(), "confidence": pa.float32()}
    said["probabilities"] = pa.list_(pa.float32())
    reasons = dict.fromkeys(("source", "status", "error", "stop_reason"), pa.string())
    return pa.schema(said | reasons | {"node_index": pa.int64(), "answer": pa.string()})


def resolve(
    space: LabelSpace,
    nodes: np.ndarray,
    probabilities: np.ndarray | None,
    annotations: pa.Table,
    recalibration: Recalibration | None = None,
    teachers: Mapping[str, Reliability] | None = None,
) -> dict[str, Any]:
    """The nodes' predictions but for their ids, from a student's `probabilities` and the annotations that stand.

    A person's label stands, and is certain unless it comes with probabilities. Otherwise the answers count beside the
    student, each as far as its teacher is believed. With no student, the last answer decides.
    """
    said = annotations.filter(IS_MODEL)
    answers = aligned(said.filter(HAS_LABEL), nodes)
    people = aligned(annotations.filter(~IS_MODEL), nodes)
    labels = space.numbers(people["label"])
    by_person = labels != NO_ANSWER
    is_doubted = np.asarray(people["probabilities"].is_valid(), bool)
    if probabilities is None:
        probabilities = space.matrix(answers)
    elif teachers:
        probabilities = with_answers(space, nodes, probabilities, said, teachers)
    if is_doubted.any():
        probabilities = np.where(is_doubted[:, None], space.matrix(people), probabilities)
    if recalibration:
        probabilities = recalibration(probabilities)
    probabilities = np.where((by_person & ~is_doubted)[:, None], space.one_hot(labels), probabilities)
    failed = ~(by_person | probabilities.any(1))
    is_answered = np.asarray(answers["label"].is_valid())
    by_teacher = space.numbers(answers["label"]) == likeliest(probabilities)  # or both are missing
    stop_reasons: list[Any] = [BY_PERSON, "failed", np.asarray(answers["stop_reason"])]
    return answer_columns(space, probabilities) | {
        "source": np.select([by_person, by_teacher], [PERSON, "llm"], SPREAD),
        "status": np.where(failed, "failed", "ok"),
        "error": aligned(said, nodes)["error"],
        "stop_reason": np.select([by_person, failed, is_answered], stop_reasons, SPREAD),
        "node_index": nodes,
        "answer": answers["label"],
    }
