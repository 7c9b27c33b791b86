"""The table of annotations: who said what about which node. `docs/formats.md` describes its columns."""

import datetime
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.keys import DIGEST
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.space import LabelSpace, as_lists

# What kind of annotator spoke. `PERSON` is also the source of a prediction.
MODEL = "model"
PERSON = "person"
AUDIT = "audit"  # This is a purpose too: the run drew the node, and its label measures.
# Why a row is there.
ASKED = "asked"  # The run asked a teacher, within its budget.
REVIEW = "review"  # The run asked a person, and the label teaches.
GIVEN = "given"  # It came to `learn` unasked, as in a table of old labels. It teaches, and may be wrong.
KNOWN = "known"  # Likewise, but from `evidence.labels`.
CHECKED = "checked"  # An earlier run asked a person.
# Why a person's row has no label.
SKIPPED = "skipped"
CANNOT_JUDGE = "cannot_judge"
WITHDRAWN = "withdrawn"
DISPUTED = "disputed"  # the status of a shipped label that another person contradicts; it is never stored
# How a teacher that reads groups came by an answer. These are stop reasons.
IN_GROUP = "in_group"
ALONE = "alone"  # Its group's reply had no answer for it, or the model is no longer shown groups.
CHECKED_ALONE = "checked_alone"  # It was also asked about alone, and nothing showed either answer to be better.
FLIPPED = "flipped"  # Likewise, but the answer alone seems the better one, and stands.
MENDED = "mended"  # Likewise, but the answer in the group seems the better one.
SECOND_LOOK = "second_look"  # The first answer was unsure, so it was asked about again with its own evidence.
SAME_TEXT = "same_text"  # It has the answer of a node with the same text and the same neighbours.

IS_MODEL = pc.field("kind") == MODEL
HAS_LABEL = pc.field("label").is_valid()
# An endpoint's error that was not shown to be about the node's own text, so that the same command asks again.
FAILED_IN_PASSING = pc.field("error").is_valid() & pc.match_substring_regex(
    pc.field("error"), r"^Error code: |^\S+ did not reply with a chat completion"
)
# The classes have changed since it was said, so that it no longer settles its node.
OPENING = ("one_of", "unoffered")
IS_OPEN = pc.field("one_of").is_valid() | pc.field("unoffered").is_valid()
_REPEATED = pa.dictionary(pa.int32(), pa.string())


def annotation_schema(id_type: pa.DataType) -> pa.Schema:
    text = pa.string()
    said = {"node_id": id_type, "label": text, "confidence": pa.float32(), "by": text, "kind": text}
    seen = {"time": pa.timestamp("ms", "UTC"), "purpose": text, "digest": DIGEST, "classes": _REPEATED}
    of_models = {"round": pa.int32(), "probabilities": pa.list_(pa.float32()), "stop_reason": text, "error": text}
    of_people = {"status": text, "second_label": text, "note": text, "audit": pa.int64(), "settles": seen["time"]}
    of_people |= {"file": text, "file_digest": text}
    opening = dict.fromkeys(OPENING, pa.list_(text))
    return pa.schema(said | seen | of_models | of_people | opening | {"node_index": pa.int64()})


def tabulate(schema: pa.Schema, given: pa.Table | None = None, **columns: Any) -> pa.Table:
    """The `given` rows, with some columns replaced. A single value stands for every row, and the rest are null."""
    if given is not None:
        columns = dict(zip(given.column_names, given.columns, strict=True)) | columns
    count = len(columns["node_index"])

    def column(field: pa.Field) -> Any:
        value = columns.get(field.name)
        is_single = isinstance(value, str | int | float | datetime.datetime | None)
        return pa.repeat(pa.scalar(value, field.type), count) if is_single else value

    return pa.table({field.name: column(field) for field in schema}, schema=schema)


def just_now(space: LabelSpace) -> dict[str, Any]:
    return {"time": datetime.datetime.now(datetime.UTC), "classes": offer(space.classes)}


def answer_columns(space: LabelSpace, probabilities: np.ndarray) -> dict[str, Any]:
    """For a model's annotations. A row of zeros has no label."""
    labels, confidence = space.decide(probabilities)
    confidence = pa.array(confidence.astype(np.float32), mask=labels < 0)
    return {"label": space.labels_of(probabilities), "confidence": confidence, "probabilities": as_lists(probabilities)}


def offer(classes: Iterable[str]) -> str:
    """The column `classes`. As JSON, a list is stored once however many rows have it."""
    return json.dumps(list(classes), ensure_ascii=False)


def teacher_name(model: str | None, policy: str) -> str:
    return str(model) if policy == "direct" else f"{model} ({policy})"


def latest(rows: pa.Table) -> pa.Table:
    """Each node's last row, in node order."""
    _, from_end = np.unique(np.asarray(rows["node_index"])[::-1], return_index=True)
    return rows.take(len(rows) - 1 - from_end)


def by_teacher(rows: pa.Table) -> dict[str, pa.Table]:
    """Each teacher's last answer for each node."""
    return latest_of_each(rows.filter(HAS_LABEL))


def latest_of_each(rows: pa.Table) -> dict[str, pa.Table]:
    """`latest` for each `by`, in the order in which they first appear."""
    return {by: latest(rows.filter(said_by(by))) for by in rows["by"].unique().to_pylist()}


def first_answers(rows: pa.Table) -> pa.Table:
    """For each node whose last answer is a second look: the same teacher's answer before it."""
    rows, is_second = rows.filter(HAS_LABEL), pc.field("stop_reason") == SECOND_LOOK
    firsts = latest_of_each(rows.filter(~is_second))
    seconds = latest_of_each(latest(rows).filter(is_second))
    found = (firsts.get(by, rows[:0]).filter(among(own["node_index"])) for by, own in seconds.items())
    return pa.concat_tables([rows[:0], *found])


def is_in(rows: pa.Table, others: pa.Table) -> np.ndarray:
    """Whether the others have a row for the same node and round."""
    ours, theirs = (np.asarray(t["node_index"]) << 24 | np.asarray(t["round"]) for t in (rows, others))
    return np.isin(ours, theirs)


def aligned(rows: pa.Table, nodes: ArrayLike) -> pa.Table:
    """For each of the nodes its last row, or nulls."""
    rows = latest(rows)
    return rows.take(pc.index_in(pa.array(nodes, pa.int64()), rows["node_index"]))


def said_by(*names: str) -> pc.Expression:
    return pc.field("by").isin(pa.array(names, pa.string()))


def among(nodes: Iterable[int]) -> pc.Expression:
    return pc.field("node_index").isin(pa.array(nodes, pa.int64()))


def annotate(graph: Graph, space: LabelSpace, nodes: ArrayLike, **columns: Any) -> pa.Table:
    """Annotations that are made now, of these nodes' texts, with every class on offer."""
    reader = GraphReader(graph)
    seen = {"node_id": reader.ids(nodes), "digest": reader.digests(nodes), "node_index": nodes}
    return tabulate(annotation_schema(graph.id_type), **(seen | just_now(space) | columns))
