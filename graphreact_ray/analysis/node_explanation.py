"""Everything that a run knows about one node, gathered for `explain` and `report`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphreact_ray.errors import GraphReActError, InputError
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import find_nodes
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.runtime.event_loop import block_on
from graphreact_ray.storage import Location
from graphreact_ray.strategies.choice import strategy_of
from graphreact_ray.strategies.interface import Origin

logger = logging.getLogger(__name__)
_TEXT_CHARS = 600
_TITLE_CHARS = 100
_CLASSES_SHOWN = 5


@dataclass
class Mention:
    """Another node, as an explanation refers to it."""

    id: str | int
    index: int = NO_NODE
    title: str = ""
    answer: str = ""  # what the LLM called it, if it taught the student


@dataclass
class NodeExplanation:
    row: dict[str, Any]  # the node's prediction
    steps: list[dict[str, Any]]  # its trace, with `retrieved` as mentions
    likeliest: list[tuple[str, float]]
    text: str = ""
    origin: Origin | None = None
    neighbours: list[Mention] = field(default_factory=list)  # those of the origin
    similar_answers: list[Mention] = field(default_factory=list)

    @property
    def node(self) -> int:
        return int(self.row["node_index"])

    @property
    def mentions(self) -> list[Mention]:
        retrieved = [mention for step in self.steps for mention in step["retrieved"]]
        return retrieved + self.neighbours + self.similar_answers


def graph_of(run: Run, location: Location | None = None) -> Graph | None:
    """The graph that a run labelled, if it is still where it was, or at `location`."""
    try:
        graph = Graph.open(location or run.manifest.graph)
        if graph.manifest.fingerprint != run.manifest.identity["graph"]:
            raise InputError(f"{graph.folder} is not the graph that {run.folder} labelled.")
        return graph
    except GraphReActError as error:
        if location:
            raise
        logger.warning("Texts and true labels are left out: %s If the graph has moved, give --graph.", error)
        return None


def explain_nodes(run: Run, graph: Graph | None, places: Sequence[tuple[int, int]]) -> list[NodeExplanation]:
    """Each node is given as its part's number and its own."""
    explanations = [_from_part(run, part, node) for part, node in places]
    if graph is not None and explanations:
        _add_origins(run, graph, explanations)
        _add_texts(graph, explanations)
    return explanations


def _from_part(run: Run, number: int, node: int) -> NodeExplanation:
    part = run.parts().read(number).only(np.array([node]))
    (row,) = part.predictions.to_pylist()
    probabilities = zip(run.manifest.classes, row.pop("probabilities") or (), strict=False)
    ranked = sorted(probabilities, key=lambda pair: -pair[1])
    steps = part.traces.to_pylist()
    for step in steps:
        step["retrieved"] = [Mention(other) for other in step["retrieved"]]
    return NodeExplanation(row, steps, ranked[:_CLASSES_SHOWN])


def _add_origins(run: Run, graph: Graph, explanations: list[NodeExplanation]) -> None:
    by_node = {explanation.node: explanation for explanation in explanations}
    for node, origin in strategy_of(run).explain(run, graph, list(by_node)).items():
        explanation = by_node[node]
        explanation.origin = origin
        explanation.neighbours = [Mention("", other) for other in origin.neighbours]
        explanation.similar_answers = [
            Mention("", other, answer=said) for other, said in origin.similar_answers.items()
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
