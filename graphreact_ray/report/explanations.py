"""`explain`: why a node got its label, in one sentence and in full. It is worked out from the run, never by an LLM."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.memory_tables import TAG_SEPARATOR
from graphreact_ray.config.schema import RECORDED
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import NO_NODE, Graph
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import (
    ALONE,
    CHECKED_ALONE,
    FLIPPED,
    HAS_LABEL,
    IN_GROUP,
    MENDED,
    SAME_TEXT,
    SECOND_LOOK,
    aligned,
    among,
    first_answers,
    is_in,
)
from graphreact_ray.labels.resolve import BY_PERSON, SPREAD
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.reasoning.reading import GROUP
from graphreact_ray.run.store import ANNOTATIONS, PREDICTIONS, TRACES
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Location
from graphreact_ray.student.explanation import Explainer
from graphreact_ray.tables.rows import TEXT

_NODES_AT_ONCE = 2048
_INDENT = " " * 18
_NEIGHBOURS_SHOWN = 6
_MEMBERS_SHOWN = 8
_ANSWERS_SHOWN = 3
_TEXT_CHARS = 600
_TITLE_CHARS = 100
_CLASSES_SHOWN = 5
_READ = {"topological": "its neighbours", "semantic": "similar nodes", "examples": "labelled examples"}
_READ |= {GROUP: "its group of related nodes"}
_HOW_ANSWERED = {
    IN_GROUP: "It was answered together with the others in its group.",
    ALONE: "It was asked about alone, without a group.",
    CHECKED_ALONE: "It was answered in its group, and also asked about alone as a check on the model.",
    FLIPPED: "It was asked about both in its group and alone. The two answers differed, and the one alone stands.",
    MENDED: "It was asked about both in its group and alone. The two answers differed, and the group's stands.",
    SECOND_LOOK: "The first answer was unsure, so it was asked about again with its own evidence.",
    SAME_TEXT: "Another node has the same text and the same neighbours, so one answer was bought for both.",
}


@dataclass
class Mention:
    """Another node, as an explanation refers to it."""

    id: str | int
    index: int = NO_NODE
    answer: str = ""  # what it was called, if it taught the student
    by_person: bool = False
    title: str = ""


@dataclass
class NodeExplanation:
    row: dict[str, Any]  # the node's prediction
    steps: list[dict[str, Any]]  # its trace, with `retrieved` as mentions
    likeliest: list[tuple[str, float]]
    parents: list[tuple[str, float]]  # the likeliest at each of `policy.levels`
    reason: str
    overruled: str | None  # the teacher's answer, if the label is another
    text: str = ""
    prior: tuple[str, float] | None = None  # the class and confidence from the class names alone
    neighbours: list[Mention] = field(default_factory=list)  # nodes whose text was mixed in
    similar_answers: list[Mention] = field(default_factory=list)

    @property
    def node(self) -> int:
        return int(self.row["node_index"])

    @property
    def mentions(self) -> list[Mention]:
        retrieved = [mention for step in self.steps for mention in step["retrieved"]]
        return retrieved + self.neighbours + self.similar_answers


class Reasons:
    def __init__(self, run: Run, graph: Graph | None) -> None:
        self._space = run.space
        self.parts = run.store.parts()
        people = run.store.people()
        self._conflicts = {
            node: _listed([f"{vote.by} says {vote.label}" for vote in votes])
            for node, votes in people.conflicts.items()
        }
        self._open = {vote.node_index: vote.label for vote in people.open_votes if vote.node_index not in people.votes}
        self.explainer = Explainer.of(run, graph) if graph else None

    def answers(self, part: int, nodes: np.ndarray) -> tuple[pa.Table, pa.Table]:
        """For some ascending nodes of a part: each one's last answer, or else its failure; and the steps to those."""
        rows = self.parts.table(ANNOTATIONS, part, ["node_index", "label", "by", "purpose", "round", "stop_reason"])
        answers = aligned(pa.concat_tables([rows.filter(~HAS_LABEL), rows.filter(HAS_LABEL)]), nodes)
        steps = self.parts.table(TRACES, part).filter(among(nodes))
        shown = pa.concat_tables([answers, first_answers(rows)]).select(["node_index", "round"])
        return answers, steps.filter(is_in(steps, shown.drop_null()))

    def of(self, rows: pa.Table, answers: pa.Table, steps: pa.Table) -> Iterator[str]:
        """For some predictions, with their `answers`."""
        has_read: dict[int, dict[str, None]] = {}  # by node that the LLM answered
        asked = steps.filter(pc.field("action") != RECORDED)
        counts = {name: pc.list_value_length(asked[name]) for name in ("retrieved", "documents")}
        for step in pa.table({"node_index": asked["node_index"], "action": asked["action"], **counts}).to_pylist():
            read = has_read.setdefault(step["node_index"], {"its text": None})
            if step["retrieved"] or step["documents"]:
                otherwise = "documents of the corpus" if step["documents"] else "other nodes"
                read[_READ.get(step["action"], otherwise)] = None
        columns = [rows[name].to_pylist() for name in ("node_index", "label", "confidence", "stop_reason", "error")]
        columns[1] = self._space.said(self._space.matrix(rows)).to_pylist()
        columns += [answers.to_pylist(), self._supports(rows)]
        for node, label, confidence, stop_reason, error, said, support in zip(*columns, strict=True):
            teacher = "The LLM answered" if node in has_read else f"{said['by']} answered"
            teacher = "A recorded answer says" if said["purpose"] == RECORDED else teacher
            if stop_reason == BY_PERSON and node in self._conflicts:
                yield f"Reviewers disagree: {self._conflicts[node]}."
            elif node in self._open:
                rest = "" if stop_reason == BY_PERSON else f", and {support}"
                yield f"A person said {self._open[node]} before the classes changed{rest}."
            elif stop_reason == BY_PERSON and label and (confidence or 0) < 1:
                yield "A person gave this label, but the labels of similar nodes put it in doubt."
            elif stop_reason == BY_PERSON:
                yield "A person gave this label." if label else "A person found that no class fits."
            elif label is None:
                yield f"It has no label, since its trajectory failed: {' '.join(error.split()).rstrip('.')}."
            elif said["label"] is None and confidence is None:
                yield "No tag is likely enough."
            elif said["label"] is None:
                yield f"{support[0].upper()}{support[1:]}."
            elif said["label"] != label:
                yield f"{teacher} {said['label']}, but {support}."
            elif said["stop_reason"] == SAME_TEXT:
                yield f"{teacher} {label} for another node with the same text."
            elif node in has_read:
                is_alone = said["stop_reason"] in (ALONE, FLIPPED)
                sources = [source for source in has_read[node] if not (is_alone and source == _READ[GROUP])]
                yield f"{teacher} {label} after reading {_listed(sources)}."
            else:
                yield f"{teacher} {label}."

    def _supports(self, rows: pa.Table) -> Iterator[str]:
        labels = self._space.numbers(rows["label"])
        if self.explainer:
            nodes = np.asarray(rows["node_index"])
            blocks = (slice(at, at + _NODES_AT_ONCE) for at in range(0, len(nodes), _NODES_AT_ONCE))
            return (clause for block in blocks for clause in self.explainer.clauses(nodes[block], labels[block]))
        return (f"the student, a classifier over all nodes, ranks {self._space.classes[c]} first" for c in labels)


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
    elif row["stop_reason"] not in (BY_PERSON, SPREAD, "completed"):
        yield f"Stopped: {row['stop_reason'].replace('_', ' ')}"
    elif row["stop_reason"] == SPREAD:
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


def explain_nodes(run: Run, graph: Graph | None, places: Sequence[tuple[int, int]]) -> list[NodeExplanation]:
    """Each node is given as its part's number and its own."""
    reasons = Reasons(run, graph)
    explanations = [_from_part(run.space, reasons, part, node) for part, node in places]
    if reasons.explainer and explanations:
        _add_influences(reasons.explainer, explanations)
    if graph is not None and explanations:
        _add_texts(graph, explanations)
    return explanations


def _from_part(space: LabelSpace, reasons: Reasons, part: int, node: int) -> NodeExplanation:
    rows = reasons.parts.table(PREDICTIONS, part).filter(among([node]))
    answers, trace = reasons.answers(part, np.array([node]))
    (row,) = rows.to_pylist()
    steps = [step | {"retrieved": list(map(Mention, step["retrieved"]))} for step in trace.to_pylist()]
    for step in steps:
        if step["action"] == GROUP:
            del step["retrieved"][_MEMBERS_SHOWN:]
    ranked = sorted(zip(space.classes, row["probabilities"] or [], strict=False), key=lambda pair: -pair[1])
    decided = [(level, *level.decide(space.matrix(rows))) for level in space.parents if ranked]
    parents = [(level.classes[place], float(total)) for level, (place,), (total,) in decided]
    (reason,) = reasons.of(rows, answers, trace)
    answer = answers["label"][0].as_py()
    overruled = answer if answer != space.said(space.matrix(rows))[0].as_py() else None
    return NodeExplanation(row, steps, ranked[:_CLASSES_SHOWN], parents, reason, overruled)


def _add_influences(explainer: Explainer, explanations: list[NodeExplanation]) -> None:
    nodes = np.array([explanation.node for explanation in explanations])
    neighbours = explainer.features.reader.gather("neighbours", nodes, _NEIGHBOURS_SHOWN * explainer.uses_neighbours)
    guesses = explainer.guesses(nodes, _ANSWERS_SHOWN)
    for explanation, linked, guess, confidence, nearest in zip(explanations, neighbours, *guesses, strict=True):
        explanation.prior = (explainer.run.space.classes[guess], float(confidence))
        explanation.neighbours = [Mention("", other) for other in linked[linked != NO_NODE].tolist()]
        explanation.similar_answers = [Mention(*other) for other in nearest]


def _add_texts(graph: Graph, explanations: list[NodeExplanation]) -> None:
    reader = GraphReader(graph)
    mentions = [mention for explanation in explanations for mention in explanation.mentions]
    by_id = [mention for mention in mentions if mention.index == NO_NODE]
    for mention, index in zip(by_id, graph.find([mention.id for mention in by_id]).tolist(), strict=True):
        mention.index = index
    records = reader.records([mention.index for mention in mentions], _TITLE_CHARS)
    for mention, (node_id, title, text) in zip(mentions, records, strict=True):
        mention.id = node_id
        mention.title = title or text
    records = reader.records([explanation.node for explanation in explanations], _TEXT_CHARS)
    for explanation, (_, title, text) in zip(explanations, records, strict=True):
        explanation.text = full_text(title, text) + ("…" if len(text) == _TEXT_CHARS else "")


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
