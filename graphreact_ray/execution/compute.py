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
    """A graph and the workers that compute on it. Work that stays in the driver starts no process.

    Tasks read the graph's files directly, which is far faster than reading through actors.
    """

    graph: Graph
    workers: Workers = field(default_factory=Workers)

    @property
    def reader(self) -> GraphReader:
        """A reader for nodes that are scattered over the whole graph."""
        return SpreadReader(self.graph, self.workers)

    def embedder(self) -> Embed:
        """Return a function that embeds a few queries in this process, with the model that embedded the graph."""
        manifest = self.graph.manifest
        embedder = Embedder(manifest.embedding, device="cpu")  # A GPU on this machine may be in use by an engine.

        def embed(texts: list[str], kind: str = "query") -> np.ndarray:
            vectors = embedder.embed(texts, kind)
            if vectors.shape[1] != manifest.width:
                raise InputError(
                    f"{self.graph.folder} has vectors of width {manifest.width}, and {manifest.embedder} makes "
                    f"{vectors.shape[1]}. Prepare it with the right embedding.model, "
                    "or without embedding.made_supplied."
                )
            return vectors

        return embed
