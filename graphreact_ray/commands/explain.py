"""`explain`: why a node got its label, as text. It is worked out from the run, never by an LLM."""

from collections.abc import Iterator

import numpy as np

from graphreact_ray.config.memory_tables import TAG_SEPARATOR
from graphreact_ray.errors import InputError
from graphreact_ray.graph.ids import NO_NODE, find_ids
from graphreact_ray.labels.annotations import ALONE, CHECKED_ALONE, FLIPPED, IN_GROUP, MENDED, SAME_TEXT, SECOND_LOOK
from graphreact_ray.labels.resolve import BY_PERSON, BY_STUDENT
from graphreact_ray.report.explanations import Mention, NodeExplanation, explain_nodes
from graphreact_ray.run.store import PREDICTIONS
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Location

_INDENT = " " * 18
_HOW_ANSWERED = {
    IN_GROUP: "It was answered together with the others in its group.",
    ALONE: "It was asked about alone, without a group.",
    CHECKED_ALONE: "It was answered in its group, and also asked about alone as a check on the model.",
    FLIPPED: "It was asked about both in its group and alone. The two answers differed, and the one alone stands.",
    MENDED: "It was asked about both in its group and alone. The two answers differed, and the group's stands.",
    SECOND_LOOK: "The first answer was unsure, so it was asked about again with its own evidence.",
    SAME_TEXT: "Another node has the same text and the same neighbours, so one answer was bought for both.",
}


def explain(run: Location, node_id: str | int, graph: Location | None = None) -> str:
    """Return a text that says why a node got its label. Give `graph` if it has moved since the run."""
    opened = Run.open(run)
    parts = dict(opened.store.parts().each(PREDICTIONS, ["node_id", "node_index"]))
    ids = [block for rows in parts.values() for block in rows["node_id"].chunks]
    (place,) = find_ids(lambda: ids, [node_id])
    if place == NO_NODE:
        some = ids[0][:3].to_pylist() if ids else []
        known = f"Its ids start with {', '.join(map(repr, some))}." if some else "It has no predictions yet."
        raise InputError(f"{opened.folder} has no node {str(node_id)!r}. Give the id of a selected node. {known}")
    part = np.repeat(list(parts), list(map(len, parts.values())))[place]
    node = np.concatenate([rows["node_index"] for rows in parts.values()])[place]
    (explanation,) = explain_nodes(opened, opened.graph_if_there(graph), [(int(part), int(node))])
    return "\n".join(line.replace("\n", " ") for line in _lines(explanation))


def _lines(explanation: NodeExplanation) -> Iterator[str]:
    row = explanation.row
    no_label = "no class" if row["status"] == "ok" else "failed"
    yield f"Node {row['node_id']}: " + (f"{row['label']} ({row['confidence']:.0%})" if row["label"] else no_label)
    if row.get("labels"):
        yield f"Tags: {', '.join(row['labels'])}"
    yield from filter(None, [explanation.text, row["error"] and f"Error: {row['error']}"])
    yield ""
    for number, step in enumerate(explanation.steps, 1):
        yield f"{number:>3}. {step['action']:<12} {step['output'] or '(nothing found)'}"
        yield from (_INDENT + _mention(other) for other in step["retrieved"])
        yield from (f"{_INDENT}[corpus: {document}]" for document in step["documents"])
    if explanation.overruled:
        final = ", ".join(row.get("labels", [])) or row["label"] or no_label
        yield f"The final label, {final}, differs from the teacher's answer, {explanation.overruled}."
    if row["stop_reason"] in _HOW_ANSWERED:
        yield _HOW_ANSWERED[row["stop_reason"]]
    elif row["stop_reason"] not in (BY_PERSON, BY_STUDENT, "completed"):
        yield f"Stopped: {row['stop_reason'].replace('_', ' ')}"
    elif row["stop_reason"] == BY_STUDENT:
        yield "The label was spread: it is the student's, and no teacher answered for this node."
    yield f"Reason: {explanation.reason}"
    if explanation.prior and row["stop_reason"] != BY_PERSON:
        yield "From the class names alone, the prior said {} ({:.0%}).".format(*explanation.prior)
        agrees = any(
            row["label"] in (other.answer, *other.answer.split(TAG_SEPARATOR)) for other in explanation.similar_answers
        )
        similar = "The most similar nodes with an answer" + (":" if agrees else ", none of which has this label:")
        for title, others in (
            ("It mixed the node's text with that of the nodes around it, such as:", explanation.neighbours),
            (similar, explanation.similar_answers),
        ):
            if others:
                yield title
                yield from (f"  {_mention(other)}" for other in others)
    yield from ["", *(f"{share:>7.1%}  {name}" for name, share in explanation.likeliest)]
    for level, (name, share) in enumerate(explanation.parents, 1):
        yield f"{share:>7.1%}  {name}, with all below it (level {level})"


def _mention(other: Mention) -> str:
    answer = f" -> {other.answer}" if other.answer else ""
    return f"[{other.id}] {other.title}{answer}" + (" (from a person)" if other.by_person else "")
