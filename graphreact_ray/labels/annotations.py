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

# The values of the column `kind`, which says who annotated. `PERSON` is also a value of a prediction's `source`.
MODEL = "model"
PERSON = "person"
AUDIT = "audit"  # It is also a `purpose`: the run drew the node at random, and the label measures accuracy.
# The values of the column `purpose`, which says why a row exists.
ASKED = "asked"  # The run asked a teacher, within its budget.
REVIEW = "review"  # The run asked a person, and the student learns from the label.
GIVEN = "given"  # The label came to `learn` unasked, as in a table of old labels. It teaches, but may be wrong.
KNOWN = "known"  # Like `GIVEN`, but the label came from `evidence.labels`.
CHECKED = "checked"  # An earlier run asked a person.
# The values of the column `status`, which says why a person's row has no label.
SKIPPED = "skipped"
CANNOT_JUDGE = "cannot_judge"
WITHDRAWN = "withdrawn"
DISPUTED = "disputed"  # Another person contradicts this final label. This status is never stored.
# The values of `stop_reason` that say how a teacher which reads nodes in groups got an answer.
IN_GROUP = "in_group"
ALONE = "alone"  # The group's reply had no answer for the node, or the model is no longer shown groups.
CHECKED_ALONE = "checked_alone"  # The node was also asked about alone, and neither answer seemed better.
FLIPPED = "flipped"  # The node was asked about both ways. The answer given alone seems better, and is used.
MENDED = "mended"  # The node was asked about both ways. The answer given in the group seems better, and is used.
SECOND_LOOK = "second_look"  # The first answer was unsure, so the node was asked about again, with its own evidence.
SAME_TEXT = "same_text"  # The answer was copied from a node with the same text and the same neighbours.

IS_MODEL = pc.field("kind") == MODEL
HAS_LABEL = pc.field("label").is_valid()
# This matches an endpoint's errors that are not known to be caused by the node's text. A resume asks again.
FAILED_TEMPORARILY = pc.field("error").is_valid() & pc.match_substring_regex(
    pc.field("error"), r"^Error code: |^\S+ did not reply with a chat completion"
)
# An annotation is "open" if the classes have changed since it was made, so that it no longer decides its node's label.
# One of these columns is then filled. `labels/change.py` explains them.
OPEN_COLUMNS = ("one_of", "unoffered")
IS_OPEN = pc.field("one_of").is_valid() | pc.field("unoffered").is_valid()
_REPEATED = pa.dictionary(pa.int32(), pa.string())


def annotation_schema(id_type: pa.DataType) -> pa.Schema:
    text = pa.string()
    basics = {"node_id": id_type, "label": text, "confidence": pa.float32(), "by": text, "kind": text}
    context = {"time": pa.timestamp("ms", "UTC"), "purpose": text, "digest": DIGEST, "classes": _REPEATED}
    of_models = {"round": pa.int32(), "probabilities": pa.list_(pa.float32()), "stop_reason": text, "error": text}
    of_people = {"status": text, "second_label": text, "note": text, "audit": pa.int64(), "settles": context["time"]}
    of_people |= {"file": text, "file_digest": text}
    opening = dict.fromkeys(OPEN_COLUMNS, pa.list_(text))
    return pa.schema(basics | context | of_models | of_people | opening | {"node_index": pa.int64()})


def tabulate(schema: pa.Schema, given: pa.Table | None = None, **columns: Any) -> pa.Table:
    """Build a table with this schema from the `given` rows, with `columns` added or replaced.

    A single value is repeated for every row. A column that is missing is filled with nulls.
    """
    if given is not None:
        columns = dict(zip(given.column_names, given.columns, strict=True)) | columns
    count = len(columns["node_index"])

    def column(field: pa.Field) -> Any:
        value = columns.get(field.name)
        is_single = isinstance(value, str | int | float | datetime.datetime | None)
        return pa.repeat(pa.scalar(value, field.type), count) if is_single else value

    return pa.table({field.name: column(field) for field in schema}, schema=schema)


def just_now(space: LabelSpace) -> dict[str, Any]:
    return {"time": datetime.datetime.now(datetime.UTC), "classes": classes_json(space.classes)}


def answer_columns(space: LabelSpace, probabilities: np.ndarray) -> dict[str, Any]:
    """Return the `label`, `confidence` and `probabilities` columns for these rows. A row of zeros gets no label."""
    labels, confidence = space.decide(probabilities)
    confidence = pa.array(confidence.astype(np.float32), mask=labels < 0)
    return {"label": space.labels_of(probabilities), "confidence": confidence, "probabilities": as_lists(probabilities)}


def classes_json(classes: Iterable[str]) -> str:
    """Return the value of the column `classes`. It is JSON text, so a list is stored once however many rows have it."""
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
    """Return each annotator's (`by`) last row for each node, with annotators in order of first appearance."""
    return {by: latest(rows.filter(annotated_by(by))) for by in rows["by"].unique().to_pylist()}


def first_answers(rows: pa.Table) -> pa.Table:
    """For each node whose last answer is a second look, return the same teacher's answer from before that look."""
    rows, is_second = rows.filter(HAS_LABEL), pc.field("stop_reason") == SECOND_LOOK
    firsts = latest_of_each(rows.filter(~is_second))
    seconds = latest_of_each(latest(rows).filter(is_second))
    found = (firsts.get(by, rows[:0]).filter(among(second_looks["node_index"])) for by, second_looks in seconds.items())
    return pa.concat_tables([rows[:0], *found])


def is_in(rows: pa.Table, others: pa.Table) -> np.ndarray:
    """Return, for each row, whether `others` has a row for the same node and round."""
    ours, theirs = (np.asarray(t["node_index"]) << 24 | np.asarray(t["round"]) for t in (rows, others))
    return np.isin(ours, theirs)


def aligned(rows: pa.Table, nodes: ArrayLike) -> pa.Table:
    """Return each node's last row in the order of `nodes`, with a row of nulls for a node that has none."""
    rows = latest(rows)
    return rows.take(pc.index_in(pa.array(nodes, pa.int64()), rows["node_index"]))


def annotated_by(*names: str) -> pc.Expression:
    return pc.field("by").isin(pa.array(names, pa.string()))


def among(nodes: Iterable[int]) -> pc.Expression:
    return pc.field("node_index").isin(pa.array(nodes, pa.int64()))


def annotate(graph: Graph, space: LabelSpace, nodes: ArrayLike, **columns: Any) -> pa.Table:
    """Make annotations for these nodes, with the present time, the digests of their texts and the whole class list."""
    reader = GraphReader(graph)
    seen = {"node_id": reader.ids(nodes), "digest": reader.digests(nodes), "node_index": nodes}
    return tabulate(annotation_schema(graph.id_type), **(seen | just_now(space) | columns))
