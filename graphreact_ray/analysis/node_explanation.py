"""Everything that a run knows about one node, gathered for `explain` and `report`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.analysis.reasons import Reasons
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import find_nodes
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.runs.levels import Level, Levels
from graphreact_ray.runs.parts import PREDICTIONS
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.runtime.event_loop import block_on
from graphreact_ray.strategies.student.origins import Origins

_NEIGHBOURS_SHOWN = 6
_ANSWERS_SHOWN = 3
_TEXT_CHARS = 600
_TITLE_CHARS = 100
_CLASSES_SHOWN = 5


@dataclass
class Mention:
    """Another node, as an explanation refers to it."""

    id: str | int
    index: int = NO_NODE
    title: str = ""
    answer: str = ""  # what it was called, if it taught the student
    by_person: bool = False


@dataclass
class NodeExplanation:
    row: dict[str, Any]  # the node's prediction
    steps: list[dict[str, Any]]  # its trace, with `retrieved` as mentions
    likeliest: list[tuple[str, float]]
    parents: list[tuple[str, float]] = field(default_factory=list)  # the likeliest at each of `policy.levels`
    text: str = ""
    reason: str = ""
    overruled: str | None = None  # the teacher's answer, if the label is another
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


def explain_nodes(run: Run, graph: Graph | None, places: Sequence[tuple[int, int]]) -> list[NodeExplanation]:
    """Each node is given as its part's number and its own."""
    parents = Levels.of(run).parents
    explanations = [_from_part(run, parents, part, node) for part, node in places]
    reasons = Reasons(run, graph)
    schema = run.parts().schemas[PREDICTIONS]
    for explanation, (part, node) in zip(explanations, places, strict=True):
        (explanation.reason,) = reasons.of(part, pa.Table.from_pylist([explanation.row], schema))
        answer = reasons.answer_for(node)
        explanation.overruled = answer if answer != explanation.row["label"] else None
    if reasons.origins and explanations:
        _add_origins(reasons.origins, run.manifest.classes, explanations)
    if graph is not None and explanations:
        _add_texts(graph, explanations)
    return explanations


def _from_part(run: Run, parents: list[Level], number: int, node: int) -> NodeExplanation:
    part = run.parts().read(number).only(np.array([node]))
    (row,) = part.predictions.to_pylist()
    probabilities = row.pop("probabilities") or []
    ranked = sorted(zip(run.manifest.classes, probabilities, strict=False), key=lambda pair: -pair[1])
    above = [_likeliest_at(level, probabilities) for level in parents if probabilities]
    steps = part.traces.to_pylist()
    for step in steps:
        step["retrieved"] = [Mention(other) for other in step["retrieved"]]
    return NodeExplanation(row, steps, ranked[:_CLASSES_SHOWN], above)


def _likeliest_at(level: Level, probabilities: list[float]) -> tuple[str, float]:
    (place,), (total,) = level.likeliest(np.array([probabilities]))
    return level.names[place], float(total)


def _add_origins(origins: Origins, classes: list[str], explanations: list[NodeExplanation]) -> None:
    client = origins.features.client
    nodes = np.array([explanation.node for explanation in explanations])
    vectors = block_on(client.vectors(nodes, origins.features.smoothed))
    guesses = origins.features.prior.probabilities(vectors)
    neighbours = block_on(client.gather("neighbours", nodes, _NEIGHBOURS_SHOWN if origins.uses_neighbours else 0))
    nearest = origins.nearest(nodes, vectors, _ANSWERS_SHOWN)
    for explanation, guess, linked, places in zip(explanations, guesses, neighbours, nearest, strict=True):
        explanation.prior = (classes[guess.argmax()], float(guess.max()))
        explanation.neighbours = [Mention("", other) for other in linked[linked != NO_NODE].tolist()]
        explanation.similar_answers = [
            Mention("", int(origins.nodes[at]), "", classes[origins.classes[at]], bool(origins.by_person[at]))
            for at in places
            if origins.nodes[at] != explanation.node
        ]


def _add_texts(graph: Graph, explanations: list[NodeExplanation]) -> None:
    client = GraphClient(graph)
    mentions = [mention for explanation in explanations for mention in explanation.mentions]
    by_id = [mention for mention in mentions if mention.index == NO_NODE]
    for mention, index in zip(by_id, find_nodes(graph, [mention.id for mention in by_id]).tolist(), strict=True):
        mention.index = index
    records = block_on(client.records([mention.index for mention in mentions], _TITLE_CHARS))
    for mention, (node_id, title, text) in zip(mentions, records, strict=True):
        mention.id = node_id
        mention.title = title or text
    records = block_on(client.records([explanation.node for explanation in explanations], _TEXT_CHARS))
    for explanation, (_, title, text) in zip(explanations, records, strict=True):
        explanation.text = full_text(title, text) + ("…" if len(text) == _TEXT_CHARS else "")
