"""What a person sees of each node."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphreact_ray.analysis.refs import ref_of
from graphreact_ray.graph.format import NO_NODE, Graph
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import AUDIT
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.runs.parts import PREDICTIONS
from graphreact_ray.runs.stored_run import Run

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
    reader = GraphReader(graph)
    cards = [
        Card(str(node_id), ref_of(purpose, node_id), title, text + ("…" if len(text) == _TEXT_CHARS else ""))
        for node_id, title, text in reader.records(nodes, _TEXT_CHARS)
    ]
    if purpose != AUDIT:
        store = run.store
        probabilities = run.space.matrix(store.parts().rows_of(PREDICTIONS, nodes, store.selected()))
        for card, row, best in zip(cards, probabilities, run.space.ranked(probabilities, _LIKELIEST), strict=True):
            card.likeliest = [(number, round(float(row[number]), 3)) for number in best[best >= 0].tolist()]
    if with_neighbours:
        linked = reader.gather("sample", nodes, _NEIGHBOURS, 0)
        records = reader.records(linked[linked != NO_NODE], _NEIGHBOUR_CHARS)
        for at, (node_id, title, text) in zip(np.nonzero(linked != NO_NODE)[0], records, strict=True):
            cards[at].neighbours.append({"id": str(node_id), "text": full_text(title, text)[:_NEIGHBOUR_CHARS]})
    return cards
