"""Where work on a whole graph is done: in the driver for a small graph, else on the cluster. Both give one result."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphreact_ray.errors import InputError
from graphreact_ray.execution.shards import start_embedder
from graphreact_ray.graph.format import Embed, Graph
from graphreact_ray.retrieval.embedder import Embedder
from graphreact_ray.runtime import tasks


@dataclass(frozen=True)
class Compute:
    """In the driver it starts no process. Tasks read the graph's files, which is far faster than through actors."""

    graph: Graph
    on_cluster: bool = False

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """Each call's result, in any order."""
        return tasks.map_tasks(function, calls) if self.on_cluster else itertools.starmap(function, calls)

    @contextmanager
    def embedder(self) -> Iterator[Embed]:
        """A function that embeds a few queries to match the graph's texts."""
        if not self.on_cluster:
            embedder = Embedder(self.graph.manifest.embedding, device="cpu")  # A GPU here may be an engine's.
            yield lambda texts: _checked(embedder.embed(texts, "query"), self.graph)
            return
        shards = start_embedder(self.graph)
        try:
            yield lambda texts: _checked(tasks.get(shards.actors[0].embed.remote(texts, "query")), self.graph)
        finally:
            shards.stop()


def _checked(vectors: np.ndarray, graph: Graph) -> np.ndarray:
    manifest = graph.manifest
    if vectors.shape[1] != manifest.width:
        raise InputError(
            f"{graph.folder} has vectors of width {manifest.width}, and {manifest.embedder} makes "
            f"{vectors.shape[1]}. Prepare it with the right embedding.model, or without embedding.made_supplied."
        )
    return vectors
