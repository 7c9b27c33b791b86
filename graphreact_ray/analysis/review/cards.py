"""What a person sees of each node."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.scanning import scanning_client
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.runs.parts import probabilities_of
from graphreact_ray.runs.refs import AUDIT, ref_of
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.runtime.event_loop import block_on

_TEXT_CHARS = 2000
_NEIGHBOUR_CHARS = 160
_NEIGHBOURS = 8
_LIKELIEST = 5


@dataclass
class Card:
    id: str
    ref: str
    title: str
    text: str
    likeliest: list[tuple[int, float]] = field(default_factory=list)  # class and probability; none in an audit
    neighbours: list[dict[str, Any]] = field(default_factory=list)


def cards_of(run: Run, graph: Graph, nodes: np.ndarray, purpose: str, with_neighbours: bool) -> list[Card]:
    """An audit's cards hold nothing that the run predicted, since a suggestion would sway the person."""
    client = scanning_client(graph)
    cards = [
        Card(str(node_id), ref_of(purpose, node_id), title, text + ("…" if len(text) == _TEXT_CHARS else ""))
        for node_id, title, text in block_on(client.records(nodes, _TEXT_CHARS))
    ]
    if purpose != AUDIT:
        for card, row in zip(cards, _probabilities(run, nodes), strict=True):
            best = np.argsort(-row, kind="stable")[:_LIKELIEST].tolist()
            card.likeliest = [(number, round(float(row[number]), 3)) for number in best if row[number] > 0]
    if with_neighbours:
        linked = block_on(client.gather("sample", nodes, _NEIGHBOURS, 0))
        records = block_on(client.records(linked[linked != NO_NODE], _NEIGHBOUR_CHARS))
        for at, (node_id, title, text) in zip(np.nonzero(linked != NO_NODE)[0], records, strict=True):
            cards[at].neighbours.append({"id": str(node_id), "text": full_text(title, text)[:_NEIGHBOUR_CHARS]})
    return cards


def _probabilities(run: Run, nodes: np.ndarray) -> np.ndarray:
    selected = np.asarray(run.predictions(["node_index"])["node_index"])
    ascending = np.sort(nodes)
    rows = probabilities_of(ascending, run.parts().rows_of(ascending, selected), len(run.manifest.classes))
    return np.asarray(rows[np.searchsorted(ascending, nodes)])
