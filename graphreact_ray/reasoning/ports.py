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


class GraphPort(Protocol):
    async def breadth_first(self, node: Node, count: int) -> list[Node]:
        """The first `count` other nodes of a breadth-first search."""
        ...


class IndexPort(Protocol):
    async def similar(self, node: Node, count: int) -> list[Node]:
        """The `count` other nodes whose vectors are nearest."""
        ...
