"""Work on a graph that needs no engine and no shard actors."""

from dataclasses import dataclass, field

import numpy as np

from graphreact_ray.embedders.embedder import Embedder
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Embed, Graph
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.graph.spread import SpreadReader
from graphreact_ray.runtime.workers import Workers


@dataclass(frozen=True)
class Compute:
    """In the driver it starts no process. Tasks read the graph's files, which is far faster than through actors."""

    graph: Graph
    workers: Workers = field(default_factory=Workers)

    @property
    def reader(self) -> GraphReader:
        """For nodes from all over the graph."""
        return SpreadReader(self.graph, self.workers)

    def embedder(self) -> Embed:
        """A function that embeds a few queries in this process, to match the graph's texts."""
        manifest = self.graph.manifest
        embedder = Embedder(manifest.embedding, device="cpu")  # A GPU here may be an engine's.

        def embed(texts: list[str]) -> np.ndarray:
            vectors = embedder.embed(texts, "query")
            if vectors.shape[1] != manifest.width:
                raise InputError(
                    f"{self.graph.folder} has vectors of width {manifest.width}, and {manifest.embedder} makes "
                    f"{vectors.shape[1]}. Prepare it with the right embedding.model, "
                    "or without embedding.made_supplied."
                )
            return vectors

        return embed
