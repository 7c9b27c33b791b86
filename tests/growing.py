"""A catalogue that grows, with supplied vectors. Each class is a cluster, and `grey` is left off the class list."""

import numpy as np
import pandas as pd

import graphreact_ray as gr
from tests.support import CLASSES

COUNT = 300
KINDS = [*CLASSES, "grey"]
_rng = np.random.default_rng(0)
_kinds = _rng.integers(4, size=COUNT)
TRUTH = pd.Series([KINDS[kind] for kind in _kinds], [f"n{number}" for number in range(COUNT)])
VECTORS = pd.Series(list(np.eye(4, 16)[_kinds] + _rng.normal(0, 0.25, (COUNT, 16))), TRUTH.index)
NODES = pd.DataFrame({"id": TRUTH.index, "text": [f"It is {kind}." for kind in TRUTH], "embedding": VECTORS.to_numpy()})
EDGES = [(f"n{a}", f"n{b}") for a, b in _rng.integers(COUNT, size=(COUNT * 6, 2)) if _kinds[a] == _kinds[b]]


def prepare(folder, nodes=NODES, classes=KINDS):
    present = set(nodes["id"])
    return gr.prepare(nodes, folder, edges=[edge for edge in EDGES if present.issuperset(edge)], classes=classes)


def by_id(run, column="label"):
    return run.to_pandas().set_index("node_id")[column]
