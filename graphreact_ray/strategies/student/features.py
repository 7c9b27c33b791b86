"""Reading what the student sees of nodes."""

from dataclasses import dataclass

import numpy as np

from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import VectorStore
from graphreact_ray.runtime.event_loop import block_on
from graphreact_ray.strategies.student.classifier import LinearClassifier
from graphreact_ray.strategies.student.model import Features


@dataclass(frozen=True)
class FeatureReader:
    client: GraphClient
    smoothed: VectorStore
    prior: LinearClassifier

    def read(self, nodes: np.ndarray) -> Features:
        return Features.of(self.prior, *self.vectors(nodes))

    def vectors(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' own, and their smoothed ones."""
        own = block_on(self.client.vectors(nodes, self.client.graph.text_space))
        return own, block_on(self.client.vectors(nodes, self.smoothed))
