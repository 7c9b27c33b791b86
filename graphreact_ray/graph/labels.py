"""True labels, stored apart from the shards. Only scoring and training import this module to read them."""

import numpy as np

from graphreact_ray.graph.format import Graph

LABELS = "labels.parquet"


def read_labels(graph: Graph) -> np.ndarray:
    """Each node's position in the class list, or `UNLABELLED`."""
    return np.asarray(graph.data.read_table(LABELS)["label"])
