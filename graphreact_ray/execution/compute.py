"""Where work on a whole graph is done: in the driver for a small graph, else on the cluster. Both give one result."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np

from graphreact_ray.errors import InputError
from graphreact_ray.execution.shard_kinds import start_embedder
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.scanning import scanning_client
from graphreact_ray.graph.vectors import Embed
from graphreact_ray.retrieval.embedder import Embedder
from graphreact_ray.runtime import tasks


class Compute(Protocol):
    @property
    def client(self) -> GraphClient: ...

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """Each call's result, in any order."""
        ...

    def embedder(self) -> AbstractContextManager[Embed]:
        """A function that embeds a few queries to match the graph's texts."""
        ...


class DriverCompute:
    """It starts no process, and needs no Ray."""

    def __init__(self, graph: Graph) -> None:
        self.client = scanning_client(graph)

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        return itertools.starmap(function, calls)

    @contextmanager
    def embedder(self) -> Iterator[Embed]:
        graph = self.client.graph
        embedder = Embedder(graph.manifest.embedding, device="cpu")  # A GPU here may be an engine's.
        yield lambda texts: _checked(embedder.embed(texts, "query"), graph)


class ClusterCompute:
    """Tasks read the graph's files themselves, which is far faster than through the shards' actors."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.client = scanning_client(graph)

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        return tasks.map_tasks(function, calls)

    @contextmanager
    def embedder(self) -> Iterator[Embed]:
        embedder = start_embedder(self._graph)
        try:
            yield lambda texts: _checked(tasks.get(embedder.actors[0].embed.remote(texts, "query")), self._graph)
        finally:
            embedder.stop()


def _checked(vectors: np.ndarray, graph: Graph) -> np.ndarray:
    manifest = graph.manifest
    if vectors.shape[1] != manifest.width:
        raise InputError(
            f"{graph.folder} has vectors of width {manifest.width}, and {manifest.embedder} makes "
            f"{vectors.shape[1]}. Prepare it with the right embedding.model, or without embedding.made_supplied."
        )
    return vectors
