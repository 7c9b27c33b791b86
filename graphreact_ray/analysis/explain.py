"""`explain`: how one node got its label, as text."""

from collections.abc import Iterator

import pyarrow.compute as pc

from graphreact_ray.analysis.node_explanation import Mention, NodeExplanation, explain_nodes
from graphreact_ray.errors import InputError
from graphreact_ray.labels.resolve import BY_PERSON
from graphreact_ray.runs.parts import PREDICTIONS
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Location
from graphreact_ray.tables.rows import TEXT

_INDENT = " " * 18


def explain(run: Location, node_id: str | int, graph: Location | None = None) -> str:
    """Why a node got its label. Give `graph` if it has moved since the run."""
    opened = Run.open(run)
    some: list[object] = []
    for part, rows in opened.store.parts().each(PREDICTIONS, ["node_id", "node_index"]):
        some = some or rows["node_id"][:3].to_pylist()
        for node in rows["node_index"].filter(pc.equal(rows["node_id"].cast(TEXT), str(node_id))).to_pylist():
            (explanation,) = explain_nodes(opened, opened.graph_if_there(graph), [(part, node)])
            return "\n".join(line.replace("\n", " ") for line in _lines(explanation))
    known = f"Its ids start with {', '.join(map(repr, some))}." if some else "It has no predictions yet."
    raise InputError(f"{opened.folder} has no node {str(node_id)!r}. Give the id of a selected node. {known}")


def _lines(explanation: NodeExplanation) -> Iterator[str]:
    row = explanation.row
    no_label = "no class" if row["status"] == "ok" else "failed"
    yield f"Node {row['node_id']}: " + (f"{row['label']} ({row['confidence']:.0%})" if row["label"] else no_label)
    yield from filter(None, [explanation.text, row["error"] and f"Error: {row['error']}"])
    yield ""
    for step in explanation.steps:
        yield f"{step['step']:>3}. {step['action']:<12} {step['output'] or '(nothing found)'}"
        yield from (_INDENT + _mention(other) for other in step["retrieved"])
        yield from (f"{_INDENT}[corpus: {document}]" for document in step["documents"])
    if explanation.overruled:
        final = row["label"] or no_label
        yield f"The final label, {final}, differs from the teacher's answer, {explanation.overruled}."
    if row["stop_reason"] not in (BY_PERSON, "spread", "completed"):
        yield f"Stopped: {row['stop_reason'].replace('_', ' ')}"
    elif row["stop_reason"] == "spread":
        yield "The label was spread: it is not the LLM's answer for this node."
    yield f"Reason: {explanation.reason}"
    if explanation.prior and row["stop_reason"] != BY_PERSON:
        yield "Before any LLM answer, the prior said {} ({:.0%}).".format(*explanation.prior)
        agrees = any(other.answer == row["label"] for other in explanation.similar_answers)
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
