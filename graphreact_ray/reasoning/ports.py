"""What a policy can reach: the graph and the index. The LLM's port is `llm.protocol.Engine`."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


def full_text(title: str, text: str) -> str:
    return f"{title}. {text}" if title and text else title or text


@dataclass(frozen=True, slots=True)
class Node:
    index: int  # its number in the graph
    id: str | int  # the user's own id
    title: str
    text: str
    encoding: np.ndarray | None = None  # the graph encoder's output, when there is a checkpoint
    known_label: str | None = None  # from `evidence.labels`, never from the graph's true labels

    def glimpse(self, chars: int) -> str:
        """The start of the node's text, as other nodes' prompts show it."""
        return (f"({self.known_label}) " if self.known_label else "") + full_text(self.title, self.text)[:chars]


class GraphPort(Protocol):
    async def breadth_first(self, node: Node, count: int) -> list[Node]:
        """The first `count` other nodes of a breadth-first search."""
        ...


class IndexPort(Protocol):
    can_query: bool  # false where the graph's vectors were supplied, so that a text cannot be embedded like them

    async def similar(self, node: Node, count: int) -> list[Node]:
        """The `count` other nodes whose vectors are nearest."""
        ...

    async def query(self, node: Node, text: str, count: int) -> list[Node]:
        """The `count` nodes, other than `node`, that are nearest to a text."""
        ...

    async def documents(self, node: Node, count: int) -> list[Node]:
        """The `count` entries of `policy.corpus` that are nearest to the node."""
        ...
