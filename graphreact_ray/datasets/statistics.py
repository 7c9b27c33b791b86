"""The figures that `info` shows. They are computed while the whole source is at hand."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.datasets.checks import Checked
from graphreact_ray.graph.format import UNLABELLED

_BLOCK = 4_000_000


def describe(checked: Checked) -> dict[str, Any]:
    nodes = checked.nodes
    labels = np.asarray(checked.nodes["label"])
    degrees = np.zeros(len(nodes), np.int64)
    alike = 0
    labelled_edges = 0
    for start in range(0, len(checked.pairs), _BLOCK):
        low, high = np.divmod(checked.pairs[start : start + _BLOCK], len(nodes))
        degrees += np.bincount(low, minlength=len(nodes)) + np.bincount(high, minlength=len(nodes))
        one = labels[low]
        other = labels[high]
        both = (one != UNLABELLED) & (other != UNLABELLED)
        alike += int((both & (one == other)).sum())
        labelled_edges += int(both.sum())
    counts = np.bincount(labels[labels != UNLABELLED], minlength=len(checked.classes)).tolist()
    sizes = np.asarray(pc.add(pc.binary_length(nodes["title"]), pc.binary_length(nodes["text"])))
    least, median, most = np.percentile(degrees, [0, 50, 100], method="nearest").tolist()
    return {
        "degrees": {"least": least, "median": median, "mean": float(degrees.mean()), "most": most},
        "isolated_nodes": int((degrees == 0).sum()),
        "empty_texts": int((sizes == 0).sum()),
        "class_counts": dict(zip(checked.classes, counts, strict=True)) if any(counts) else None,
        "homophily": alike / labelled_edges if labelled_edges else None,
    }
