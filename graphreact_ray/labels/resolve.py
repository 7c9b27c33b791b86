"""The one function that decides a node's label."""

from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.labels.annotations import IS_MODEL, PERSON, aligned, answer_columns
from graphreact_ray.labels.audit import Recalibration
from graphreact_ray.labels.space import NO_ANSWER, LabelSpace

BY_PERSON = "known_label"  # the stop reason of a prediction that is a person's
SPREAD = "spread"  # the source and the stop reason of one that is the student's alone


def prediction_schema(id_type: pa.DataType) -> pa.Schema:
    said = {"node_id": id_type, "label": pa.string(), "confidence": pa.float32()}
    said["probabilities"] = pa.list_(pa.float32())
    reasons = dict.fromkeys(("source", "status", "error", "stop_reason"), pa.string())
    return pa.schema(said | reasons | {"node_index": pa.int64()})


def resolve(
    space: LabelSpace,
    nodes: np.ndarray,
    probabilities: np.ndarray | None,
    annotations: pa.Table,
    recalibration: Recalibration | None = None,
) -> dict[str, Any]:
    """The nodes' predictions but for their ids, from a student's `probabilities` and the annotations that stand.

    A person's label is certain. Otherwise the student decides, or with no student the teacher's last answer does.
    """
    answers = aligned(annotations.filter(IS_MODEL), nodes)
    labels = space.numbers(aligned(annotations.filter(~IS_MODEL), nodes)["label"])
    if probabilities is None:
        probabilities = space.matrix(answers)
    if recalibration:
        probabilities = recalibration(probabilities)
    by_person = labels != NO_ANSWER
    failed = ~(by_person | probabilities.any(1))
    by_teacher = np.asarray(answers["label"].is_valid()) | failed
    return answer_columns(space, np.where(by_person[:, None], space.one_hot(labels), probabilities)) | {
        "source": np.select([by_person, by_teacher], [PERSON, "llm"], SPREAD),
        "status": np.where(failed, "failed", "ok"),
        "error": answers["error"],
        "stop_reason": np.select([by_person, by_teacher], [BY_PERSON, np.asarray(answers["stop_reason"])], SPREAD),
        "node_index": nodes,
    }
