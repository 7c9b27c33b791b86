"""Collecting all that is known of how some nodes got their labels, for `explain` and for the report."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from graphreact_ray.errors import counted
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import among
from graphreact_ray.labels.resolve import BY_PERSON
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.reasoning.reading import GROUP
from graphreact_ray.report.reasons import Reasons
from graphreact_ray.run.store import PREDICTIONS
from graphreact_ray.run.stored_run import Run
from graphreact_ray.student.explanation import Explainer, Stage

_NEIGHBOURS_SHOWN = 6
_MEMBERS_SHOWN = 8
_ANSWERS_SHOWN = 3
_TEXT_CHARS = 600
_TITLE_CHARS = 100
_CLASSES_SHOWN = 5
_RETRIEVALS = ("topological", "semantic", "examples")
_STAGES = {
    Stage.TEXT: "from its text alone",
    Stage.NEIGHBOURS: "with its neighbours",
    Stage.LEARNED: "after learning from answers and labels",
    Stage.FINAL: "in the end",
}


@dataclass
class Mention:
    """Another node, as an explanation refers to it."""

    id: str | int
    index: int = NO_NODE
    answer: str = ""  # The label that a teacher or a person gave it, if the student learned from that.
    by: str = ""  # Who gave that label, in words.
    title: str = ""


class Standing(NamedTuple):
    """How a node's label stood at one of the student's stages."""

    stage: str
    confidence: float
    rival: tuple[str, float] | None  # The likeliest class and its probability, if that is not the label.


@dataclass
class NodeExplanation:
    row: dict[str, Any]  # The node's row in the predictions.
    steps: list[dict[str, Any]]  # The node's trace, in which each `retrieved` is a list of `Mention`s.
    likeliest: list[tuple[str, float]]
    parents: list[tuple[str, float]]  # The likeliest class at each of `policy.levels`.
    reason: str
    overruled: str | None  # The teacher's answer, if the final label differs from it.
    text: str = ""
    standings: list[Standing] = field(default_factory=list)
    neighbours: list[Mention] = field(default_factory=list)  # Some nodes whose vectors were mixed into this one's.
    similar_answers: list[Mention] = field(default_factory=list)

    @property
    def node(self) -> int:
        return int(self.row["node_index"])

    @property
    def mentions(self) -> list[Mention]:
        retrieved = [mention for step in self.steps for mention in step["retrieved"]]
        return retrieved + self.neighbours + self.similar_answers


def explain_nodes(run: Run, graph: Graph | None, places: Sequence[tuple[int, int]]) -> list[NodeExplanation]:
    """Explain the nodes in `places`. Each is the number of the part that holds it and its index, in ascending order."""
    reasons = Reasons(run, graph)
    explanations: list[NodeExplanation] = []
    for part, pairs in itertools.groupby(places, itemgetter(0)):
        explanations += _from_part(run.space, reasons, part, np.array([node for _, node in pairs]))
    if reasons.explainer:
        _add_influences(reasons.explainer, explanations)
    if graph is not None and explanations:
        _add_texts(graph, explanations)
    return explanations


def _from_part(space: LabelSpace, reasons: Reasons, part: int, nodes: np.ndarray) -> Iterator[NodeExplanation]:
    """Explain some nodes of one part, whose files are read only once."""
    rows = reasons.parts.table(PREDICTIONS, part).filter(among(nodes))
    answers, traces = reasons.answers(part, nodes)
    steps = defaultdict(list)
    for step in traces.to_pylist():
        shown = step["retrieved"][:_MEMBERS_SHOWN] if step["action"] == GROUP else step["retrieved"]
        if shown and step["action"] in _RETRIEVALS and not step["llm_calls"]:
            step["output"] = counted(len(shown), "node")  # Its output only repeats the starts of their texts.
        steps[step["node_index"]].append(step | {"retrieved": list(map(Mention, shown))})
    probabilities = space.matrix(rows)
    levels = [(level, *level.decide(probabilities)) for level in space.parents]
    answered, final = answers["label"].to_pylist(), space.labels_of(probabilities).to_pylist()
    for at, (row, reason) in enumerate(zip(rows.to_pylist(), reasons.of(rows, answers, traces), strict=True)):
        ranked = sorted(zip(space.classes, row["probabilities"] or [], strict=False), key=lambda pair: -pair[1])
        parents = [(level.classes[places[at]], float(totals[at])) for level, places, totals in levels if ranked]
        overruled = answered[at] if answered[at] != final[at] else None
        yield NodeExplanation(row, steps[row["node_index"]], ranked[:_CLASSES_SHOWN], parents, reason, overruled)


def _add_influences(explainer: Explainer, explanations: list[NodeExplanation]) -> None:
    """Add the student's view of each node, except where a person decided."""
    explanations = [each for each in explanations if each.row["label"] and each.row["stop_reason"] != BY_PERSON]
    if not explanations:
        return
    nodes = np.array([explanation.node for explanation in explanations])
    neighbours = explainer.features.reader.gather("neighbours", nodes, _NEIGHBOURS_SHOWN * explainer.uses_neighbours)
    stages, cosines = explainer.stages(nodes, np.array([each.row["probabilities"] for each in explanations]))
    similar = explainer.nearest(nodes, cosines, _ANSWERS_SHOWN)
    for explanation, linked, odds, nearest in zip(
        explanations, neighbours, stages.swapaxes(0, 1), similar, strict=True
    ):
        explanation.neighbours = [Mention("", other) for other in linked[linked != NO_NODE].tolist()]
        explanation.similar_answers = [Mention(*other) for other in nearest]
        explanation.standings = list(_standings(explainer, odds, bool(explanation.neighbours)))


def _standings(explainer: Explainer, odds: np.ndarray, is_linked: bool) -> Iterator[Standing]:
    """Yield the stages that one node went through. `odds` has its probabilities at each."""
    label = odds[Stage.FINAL].argmax()
    is_skipped = {Stage.NEIGHBOURS: not is_linked, Stage.LEARNED: not (explainer.has_student and explainer.has_learned)}
    for stage, row in zip(Stage, odds, strict=True):
        if not is_skipped.get(stage):
            rival = (explainer.run.space.classes[row.argmax()], float(row.max())) if row.max() > row[label] else None
            yield Standing(_STAGES[stage], float(row[label]), rival)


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
