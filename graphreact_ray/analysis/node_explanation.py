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
from graphreact_ray.graph.format import Graph, Space
from graphreact_ray.graph.ids import find_nodes
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Location
from graphreact_ray.strategies.cascade import stored
from graphreact_ray.strategies.cascade.model import Model

logger = logging.getLogger(__name__)
_TEXT_CHARS, _TITLE_CHARS = 600, 100
_CLASSES_SHOWN, _NEIGHBOURS_SHOWN, _TEACHERS_SHOWN, _TEACHERS_SEARCHED = 5, 6, 3, 20_000


@dataclass
class Mention:
    """Another node, as a story refers to it."""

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
class Story:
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


def find_space(run: Run, graph: Graph, name: str) -> Space | None:
    """Derived vectors, which are with the graph or else with the run."""
    spaces = (Space(folder / name, graph.manifest) for folder in (graph.data, run.folder / graph.manifest.data))
    return next((space for space in spaces if space.folder.exists(Space.vectors_name(0))), None)


class Stories:
    def __init__(self, run: Run, graph: Graph | None) -> None:
        self._run, self._graph, self._classes = run, graph, run.manifest.classes

    def of(self, wanted: Sequence[tuple[int, int]]) -> list[Story]:
        """The stories of nodes, each given as its part's number and its own."""
        stories = [self._story(*pair) for pair in wanted]
        if self._graph is not None and stories:
            self._add_origins(self._graph, stories)
            self._add_texts(self._graph, stories)
        return stories

    def _story(self, number: int, node: int) -> Story:
        part = self._run.parts().read(number).only(np.array([node]))
        (row,), steps = part.predictions.to_pylist(), part.traces.to_pylist()
        ranked = sorted(zip(self._classes, row.pop("probabilities") or (), strict=False), key=lambda pair: -pair[1])
        for step in steps:
            step["retrieved"] = [Mention(other) for other in step["retrieved"]]
        return Story(row, steps, ranked[:_CLASSES_SHOWN], mentions=[m for step in steps for m in step["retrieved"]])

    def _add_texts(self, graph: Graph, stories: list[Story]) -> None:
        mentions = [mention for story in stories for mention in story.mentions]
        by_id = [mention for mention in mentions if mention.index == NO_NODE]
        for mention, index in zip(by_id, find_nodes(graph, [m.id for m in by_id]).tolist(), strict=True):
            mention.index = index
        for mention, record in zip(mentions, self._records([m.index for m in mentions], _TITLE_CHARS), strict=True):
            mention.id, mention.title = record[0], record[1] or record[2]
        nodes = [story.row["node_index"] for story in stories]
        for story, (_, title, text) in zip(stories, self._records(nodes, _TEXT_CHARS), strict=True):
            story.text = full_text(title, text) + "…" * (len(text) == _TEXT_CHARS)

    def _add_origins(self, graph: Graph, stories: list[Story]) -> None:
        folder = self._run.folder / stored.FOLDER
        if not folder.exists(stored.ANSWERS):
            return
        weight = folder.read_json(stored.SUMMARY)["smoothing"]
        if not (space := find_space(self._run, graph, stored.space_name(weight)) if weight else graph.text_space):
            return
        prior, nodes = Model.load(folder, stored.PRIOR), [story.row["node_index"] for story in stories]
        answers = folder.read_table(stored.ANSWERS).filter(pc.field("answer") >= 0)
        answers = answers.take(
            pa.array(np.sort(np.random.default_rng(0).permutation(len(answers))[:_TEACHERS_SEARCHED]))
        )
        teachers, said = np.asarray(answers["node_index"]), np.asarray(answers["answer"])
        vectors = self._vectors(np.array(nodes), space)
        nearness = prior.directions(vectors) @ prior.directions(self._vectors(teachers, space)).T
        linked = asyncio.run(self._client.gather("neighbours", nodes, _NEIGHBOURS_SHOWN * bool(weight)))
        for story, guess, near, others in zip(stories, prior.probabilities(vectors), nearness, linked, strict=True):
            nearest = [at for at in np.argsort(-near)[: _TEACHERS_SHOWN + 1] if teachers[at] != story.row["node_index"]]
            story.origin = Origin(
                self._classes[guess.argmax()],
                float(guess.max()),
                [Mention("", int(other)) for other in others if other != NO_NODE],
                [Mention("", int(teachers[at]), answer=self._classes[said[at]]) for at in nearest[:_TEACHERS_SHOWN]],
            )
            story.mentions += story.origin.neighbours + story.origin.teachers

    @cached_property
    def _client(self) -> GraphClient:
        assert self._graph is not None
        return GraphClient(self._graph)

    def _records(self, nodes: list[int], chars: int) -> np.ndarray:
        return asyncio.run(self._client.records(nodes, chars))

    def _vectors(self, nodes: np.ndarray, space: Space) -> np.ndarray:
        return scattered_vectors(self._client.graph, nodes, space)


def scattered_vectors(graph: Graph, nodes: np.ndarray, space: Space) -> np.ndarray:
    """Each block maps the files afresh, so that reading all over a large graph keeps little of it in memory."""
    blocks = np.array_split(nodes, len(nodes) // 128 + 1)
    return np.concatenate([asyncio.run(GraphClient(graph).vectors(block, space)) for block in blocks])
