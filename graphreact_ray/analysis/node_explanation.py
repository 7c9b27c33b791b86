"""Everything that a run knows about one node, gathered for `explain` and `report`."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.errors import GraphReActError, InputError
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.ids import find_nodes
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Location
from graphreact_ray.strategies.cascade import stored
from graphreact_ray.strategies.cascade.classifier import LinearClassifier

logger = logging.getLogger(__name__)
_TEXT_CHARS, _TITLE_CHARS = 600, 100
_CLASSES_SHOWN, _NEIGHBOURS_SHOWN, _TEACHERS_SHOWN, _TEACHERS_SEARCHED = 5, 6, 3, 20_000


@dataclass
class Mention:
    """Another node, as an explanation refers to it."""

    id: str | int
    index: int = NO_NODE
    title: str = ""
    answer: str = ""  # what the LLM called it, if it taught the student


@dataclass
class Origin:
    """Where a cascade's label came from."""

    prior: str
    prior_confidence: float
    neighbours: list[Mention]
    teachers: list[Mention]


@dataclass
class NodeExplanation:
    row: dict[str, Any]  # the node's prediction
    steps: list[dict[str, Any]]  # its trace, with `retrieved` as mentions
    likeliest: list[tuple[str, float]]
    text: str = ""
    origin: Origin | None = None
    mentions: list[Mention] = field(default_factory=list)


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


def find_store(run: Run, graph: Graph, name: str) -> VectorStore | None:
    """Derived vectors, which are with the graph or else with the run."""
    stores = (VectorStore(folder / name, graph.manifest) for folder in (graph.data, run.folder / graph.manifest.data))
    return next((store for store in stores if store.folder.exists(VectorStore.vectors_name(0))), None)


class Explainer:
    def __init__(self, run: Run, graph: Graph | None) -> None:
        self._run, self._graph, self._classes = run, graph, run.manifest.classes

    def of(self, wanted: Sequence[tuple[int, int]]) -> list[NodeExplanation]:
        """The explanations of nodes, each given as its part's number and its own."""
        explanations = [self._explanation(*pair) for pair in wanted]
        if self._graph is not None and explanations:
            self._add_origins(self._graph, explanations)
            self._add_texts(self._graph, explanations)
        return explanations

    def _explanation(self, number: int, node: int) -> NodeExplanation:
        part = self._run.parts().read(number).only(np.array([node]))
        (row,), steps = part.predictions.to_pylist(), part.traces.to_pylist()
        ranked = sorted(zip(self._classes, row.pop("probabilities") or (), strict=False), key=lambda pair: -pair[1])
        for step in steps:
            step["retrieved"] = [Mention(other) for other in step["retrieved"]]
        return NodeExplanation(
            row, steps, ranked[:_CLASSES_SHOWN], mentions=[m for step in steps for m in step["retrieved"]]
        )

    def _add_texts(self, graph: Graph, explanations: list[NodeExplanation]) -> None:
        mentions = [mention for explanation in explanations for mention in explanation.mentions]
        by_id = [mention for mention in mentions if mention.index == NO_NODE]
        for mention, index in zip(by_id, find_nodes(graph, [m.id for m in by_id]).tolist(), strict=True):
            mention.index = index
        for mention, record in zip(mentions, self._records([m.index for m in mentions], _TITLE_CHARS), strict=True):
            mention.id, mention.title = record[0], record[1] or record[2]
        nodes = [explanation.row["node_index"] for explanation in explanations]
        for explanation, (_, title, text) in zip(explanations, self._records(nodes, _TEXT_CHARS), strict=True):
            explanation.text = full_text(title, text) + "…" * (len(text) == _TEXT_CHARS)

    def _add_origins(self, graph: Graph, explanations: list[NodeExplanation]) -> None:
        folder = self._run.folder / stored.FOLDER
        if not folder.exists(stored.ANSWERS):
            return
        weight = folder.read_json(stored.SUMMARY)["smoothing"]
        if not (store := find_store(self._run, graph, stored.store_name(weight)) if weight else graph.text_space):
            return
        prior, nodes = (
            LinearClassifier.load(folder, stored.PRIOR),
            [explanation.row["node_index"] for explanation in explanations],
        )
        answers = folder.read_table(stored.ANSWERS).filter(pc.field("answer") >= 0)
        answers = answers.take(
            pa.array(np.sort(np.random.default_rng(0).permutation(len(answers))[:_TEACHERS_SEARCHED]))
        )
        teachers, said = np.asarray(answers["node_index"]), np.asarray(answers["answer"])
        vectors = self._vectors(np.array(nodes), store)
        nearness = prior.directions(vectors) @ prior.directions(self._vectors(teachers, store)).T
        linked = asyncio.run(self._client.gather("neighbours", nodes, _NEIGHBOURS_SHOWN * bool(weight)))
        for explanation, guess, near, others in zip(
            explanations, prior.probabilities(vectors), nearness, linked, strict=True
        ):
            nearest = [
                at for at in np.argsort(-near)[: _TEACHERS_SHOWN + 1] if teachers[at] != explanation.row["node_index"]
            ]
            explanation.origin = Origin(
                self._classes[guess.argmax()],
                float(guess.max()),
                [Mention("", int(other)) for other in others if other != NO_NODE],
                [Mention("", int(teachers[at]), answer=self._classes[said[at]]) for at in nearest[:_TEACHERS_SHOWN]],
            )
            explanation.mentions += explanation.origin.neighbours + explanation.origin.teachers

    @cached_property
    def _client(self) -> GraphClient:
        assert self._graph is not None
        return GraphClient(self._graph)

    def _records(self, nodes: list[int], chars: int) -> np.ndarray:
        return asyncio.run(self._client.records(nodes, chars))

    def _vectors(self, nodes: np.ndarray, store: VectorStore) -> np.ndarray:
        return scattered_vectors(self._client.graph, nodes, store)


def scattered_vectors(graph: Graph, nodes: np.ndarray, store: VectorStore) -> np.ndarray:
    """Each block maps the files afresh, so that reading all over a large graph keeps little of it in memory."""
    blocks = np.array_split(nodes, len(nodes) // 128 + 1)
    return np.concatenate([asyncio.run(GraphClient(graph).vectors(block, store)) for block in blocks])
