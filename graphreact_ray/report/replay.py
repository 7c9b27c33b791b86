"""Running a node's policy again with no LLM. The trace gives each reply, and the requests are kept."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphreact_ray.config.schema import Config
from graphreact_ray.errors import RequestError
from graphreact_ray.execution.served_graph import ServedGraph, ShardPorts
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.labels.annotations import ALONE, CHECKED_ALONE, FLIPPED, MENDED, SECOND_LOOK
from graphreact_ray.llm.protocol import Choose, ChooseEach, Reply, Request
from graphreact_ray.reasoning.examples import Examples
from graphreact_ray.reasoning.policies import Policy
from graphreact_ray.reasoning.ports import SIMILAR, Node, checksum
from graphreact_ray.reasoning.reading import GROUP, FirstReading, SecondReading
from graphreact_ray.reasoning.trajectory import NEXT_STEP, Trajectory

Row = dict[str, Any]  # a step of a trace, or an annotation
SHARED = (GROUP, SECOND_LOOK)  # the actions whose request is for several nodes
_SLIGHT = 1e-3  # the least by which a reply's choice is likelier than the others


class _Diverged(Exception):
    """The policy asks for something that the trace does not hold."""


def asked_in(trace: list[Row]) -> list[Row]:
    """Return the steps that stand for a request to the LLM."""
    return [step for step in trace if step["llm_calls"] or step["action"] in SHARED]


class ReplayEngine:
    def __init__(self, trace: list[Row], confidence: float | None) -> None:
        """A choice is made with the given `confidence`, or else with the one in the trace."""
        self._left = asked_in(trace)
        self._confidence = confidence
        # A node that is answered in a list has a prediction with no request of its own.
        self._listed = next((step for step in trace if step["action"] == "predict" and not step["llm_calls"]), None)
        self.requests: list[tuple[Row, Request]] = []

    async def answer(self, request: Request) -> Reply:
        # A node that is checked has two requests at once, so its trace may have them in either order.
        steps = [step for step in self._left if step["prompt_checksum"] == checksum(request.prompt)]
        steps += [
            step for step in self._left if step["action"] == "failed" or _chooses(step) == isinstance(request, Choose)
        ]
        if not steps:
            raise _Diverged
        step = steps[0]
        self._left.remove(step)
        self.requests.append((step, request))
        if step["action"] == "failed":
            raise RequestError(step["output"])
        if isinstance(request, Choose):
            return Reply(scores=self._scores(step, request.choices))
        if isinstance(request, ChooseEach):
            if self._listed is None:
                return Reply()
            return Reply(scores=np.tile(self._scores(self._listed, request.choices), (request.items, 1)))
        written = step["output"].partition(". ")[2] if step["action"] == GROUP else step["output"]
        return Reply(written.removeprefix(request.prompt.reply_start))

    def _scores(self, step: Row, choices: tuple[str, ...]) -> np.ndarray:
        choice = step["output"] if step["output"] in choices else step["output"].removeprefix(NEXT_STEP)
        if choice not in choices:
            raise _Diverged
        confidence = (step["confidence"] or 1) if self._confidence is None else self._confidence
        confidence = np.clip(confidence, (1 + _SLIGHT) / len(choices), 1 - 1e-6)
        return np.log(np.where(np.array(choices) == choice, confidence, (1 - confidence) / max(1, len(choices) - 1)))


def _chooses(step: Row) -> bool:
    return step["action"] in ("predict", "another") or step["output"].startswith(NEXT_STEP)


class ReplayPorts(ShardPorts):
    """Edges and texts come from the graph. What a search found comes from the trace, so no index is loaded."""

    def __init__(
        self, served: ServedGraph, config: Config, examples: Examples, traces: Mapping[int, list[Row]]
    ) -> None:
        super().__init__(served, config, examples)
        self.can_query = bool(served.graph.manifest.embedder) and config.index.space == "text"
        self.members: dict[int, Trajectory] = {}
        self._traces = traces

    async def similar(self, node: Node, count: int) -> list[Node]:
        return await self._found(self, self._next_step(node)["retrieved"], SIMILAR)

    async def query(self, node: Node, text: str, count: int) -> list[Node]:
        return await self.similar(node, count)

    async def documents(self, node: Node, count: int) -> list[Node]:
        if self._corpus is None:
            raise _Diverged
        return await self._found(self._corpus, self._next_step(node)["documents"], "")

    def _next_step(self, node: Node) -> Row:
        for step in self._traces[node.index][len(self.members[node.index].steps) :]:
            return step
        raise _Diverged

    @staticmethod
    async def _found(ports: ShardPorts, ids: list[Any], relation: str) -> list[Node]:
        nodes = ports._served.graph.find(ids)
        nodes = nodes[nodes != NO_NODE].tolist()
        return (await ports._with_text([nodes], [relation] * len(nodes)))[0] if nodes else []


@dataclass(frozen=True)
class Question:
    """One round's question about a node."""

    answer: Row
    traces: dict[int, list[Row]]  # of the nodes that shared its request, by ascending node

    @property
    def node(self) -> int:
        return int(self.answer["node_index"])

    @property
    def trace(self) -> list[Row]:
        return self.traces[self.node]

    async def replay(self, members: Mapping[int, Trajectory], policy: Policy) -> None:
        """Take the path that the node took: a second look, a reading in a group, or else its policy."""
        own, how = members[self.node], self.answer["stop_reason"]
        with suppress(_Diverged, RequestError):
            if how == SECOND_LOOK:
                await SecondReading(list(members.values()), {self.node: own.setting.bias}).answer(own)
            elif how == ALONE or len(members) > 1:
                checked = {self.node: None} if how in (CHECKED_ALONE, FLIPPED, MENDED) else {}
                await FirstReading(list(members.values()), checked).answer(own)
            else:
                await own.follow(policy)
