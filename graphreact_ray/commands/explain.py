"""`explain`: why a node got its label, as text. It is worked out from the run, never by an LLM."""

from collections.abc import Iterator

import numpy as np

from graphreact_ray.config.memory_tables import TAG_SEPARATOR
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph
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


def explain(run: Location, node_id: str | int, graph: Location | None = None, prompt: bool = False) -> str:
    """Return a text that says why a node got its label. Give `graph` if it has moved since the run.

    With `prompt`, the text ends with what the LLM was asked.
    """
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
    labelled = opened.graph_if_there(graph)
    (explanation,) = explain_nodes(opened, labelled, [(int(part), int(node))])
    lines = [line.replace("\n", " ") for line in _lines(explanation)]
    if prompt:
        lines += _prompt_lines(opened, labelled, int(part), explanation)
    return "\n".join(lines)


def _lines(explanation: NodeExplanation) -> Iterator[str]:
    row = explanation.row
    no_label = "no category" if row["status"] == "ok" else "failed"
    yield f"Node {row['node_id']}: " + (f"{row['label']} ({row['confidence']:.0%})" if row["label"] else no_label)
    if row.get("labels"):
        yield f"Tags: {', '.join(row['labels'])}"
    yield from filter(None, [explanation.text, row["error"] and f"Error: {row['error']}"])
    yield ""
    for number, step in enumerate(explanation.steps, 1):
        confidence = "" if step["confidence"] is None else f" ({step['confidence']:.0%})"
        yield f"{number:>3}. {step['action']:<12} {step['output'] or '(nothing found)'}{confidence}"
        yield from (_INDENT + _mention(other) for other in step["retrieved"])
        yield from (f"{_INDENT}[corpus: {document}]" for document in step["documents"])
    if explanation.overruled:
        final = ", ".join(row.get("labels", [])) or row["label"] or no_label
        yield f"The final label, {final}, differs from the LLM's answer, {explanation.overruled}."
    if row["stop_reason"] in _HOW_ANSWERED:
        yield _HOW_ANSWERED[row["stop_reason"]]
    elif row["stop_reason"] not in (BY_PERSON, BY_STUDENT, "completed"):
        yield f"Stopped: {row['stop_reason'].replace('_', ' ')}"
    elif row["stop_reason"] == BY_STUDENT:
        yield "No LLM answered for this node. The classifier chose its label."
    yield f"Reason: {explanation.reason}"
    if explanation.standings:
        yield f"Confidence in {row['label']}:"
        for stage, share, rival in explanation.standings:
            yield f"{share:>7.0%}  {stage}" + (", behind {} ({:.0%})".format(*rival) if rival else "")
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
    return f"[{other.id}] {other.title}" + (f" -> {other.answer} (from {other.by})" if other.answer else "")


def _prompt_lines(run: Run, graph: Graph | None, part: int, explanation: NodeExplanation) -> Iterator[str]:
    from graphreact_ray.report.prompts import rebuild_prompts  # It imports Ray, which takes a second.

    shown = [(step["round"], step["step"]) for step in explanation.steps]
    if not shown:
        yield from ["", "There is no prompt to show: this run has no record of a question about this node."]
    for round_number in dict.fromkeys(round_number for round_number, _ in shown):
        prompts, notes = rebuild_prompts(run, graph, part, explanation.node, round_number)
        for step, text, note in prompts:
            yield from ["", f"Prompt of step {shown.index((round_number, step)) + 1}. {note}"]
            yield from (f"  | {line}" for line in text.split("\n"))
        for note in notes:
            yield from ["", note]
