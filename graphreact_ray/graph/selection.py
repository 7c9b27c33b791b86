"""Which nodes a run labels."""

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.config.schema import SelectConfig
from graphreact_ray.errors import ConfigError
from graphreact_ray.graph.format import Graph


def select_nodes(graph: Graph, select: SelectConfig, listed: np.ndarray | None = None) -> np.ndarray:
    """The selected nodes in ascending order. With one seed, a smaller sample is part of a larger one.

    `listed` has the nodes that `select.ids` names.
    """
    nodes = np.arange(graph.manifest.nodes)
    if select.split is not None:
        if select.split not in graph.manifest.splits:
            known = f"Its splits are: {', '.join(graph.manifest.splits)}." if graph.manifest.splits else "It has none."
            raise ConfigError(
                f"{graph.folder} has no split {select.split!r}. {known} Use select.split=null for all nodes."
            )
        nodes = nodes[np.asarray(pc.equal(graph.column("split"), select.split).fill_null(False))]
    if listed is not None:
        nodes = np.intersect1d(nodes, listed)
        if not len(nodes):
            raise ConfigError(f"No node of select.ids is in the split {select.split!r}. Add select.split=null.")
    if select.limit is not None:
        nodes = np.sort(np.random.default_rng(select.seed).permutation(nodes)[: select.limit])
    return nodes
