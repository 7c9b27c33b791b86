"""Reading what the student sees of nodes."""

from dataclasses import dataclass

import numpy as np

from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import VectorStore
from graphreact_ray.runtime.event_loop import block_on
from graphreact_ray.strategies.cascade.classifier import LinearClassifier
from graphreact_ray.strategies.cascade.student import Features

_BLOCK = 8192


@dataclass(frozen=True)
class FeatureReader:
    client: GraphClient
    smoothed: VectorStore
    prior: LinearClassifier

    def read(self, nodes: np.ndarray) -> Features:
        own = self._vectors(nodes, self.client.graph.text_space)
        return Features.of(self.prior, own, self._vectors(nodes, self.smoothed))

    def _vectors(self, nodes: np.ndarray, store: VectorStore) -> np.ndarray:
        blocks = np.array_split(nodes, len(nodes) // _BLOCK + 1)
        return np.concatenate([block_on(self.client.vectors(block, store)) for block in blocks])
