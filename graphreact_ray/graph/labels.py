"""True labels, stored apart from the shards. Only scoring and training import this module to read them."""

import numpy as np
import pyarrow as pa

from graphreact_ray.graph.format import Graph

_FILE = "labels.parquet"
UNLABELLED = -1


def write_labels(graph: Graph, labels: np.ndarray) -> None:
    graph.data.write_table(_FILE, pa.table({"label": labels.astype(np.int32)}))


def read_labels(graph: Graph) -> np.ndarray:
    """Each node's position in the class list, or `UNLABELLED`."""
    return np.asarray(graph.data.read_table(_FILE)["label"])
