"""Storing a graph with the product's own writers but without Ray, so that property tests can make hundreds."""

import numpy as np
import pyarrow as pa

from graphreact_ray.config.loading import load_config
from graphreact_ray.datasets import prepare
from graphreact_ray.datasets.checks import check
from graphreact_ray.datasets.source import Source, class_rows
from graphreact_ray.graph.format import Graph
from graphreact_ray.retrieval.index import build_shard, train_index
from graphreact_ray.storage import Folder
from graphreact_ray.tables.rows import Problems, Rows


def store_graph(folder, network, shards=1, vectors=None, **index):
    ids = list(network)
    blank = pa.nulls(len(ids))
    nodes = {"id": ids, "title": [f"title {i}" for i in ids], "text": [f"tëxt {i}" for i in ids]}
    edges = np.array(network.edges, dtype=np.int64).reshape(-1, 2)
    source = Source(
        [Rows(pa.table({**nodes, "label": blank, "split": blank}), "nodes", range(len(ids)))],
        [Rows(pa.table({"src": edges[:, 0], "dst": edges[:, 1]}), "edges", range(len(edges)))],
        class_rows(["a", "b"], "classes"),
        vectors,
    )
    config = load_config({"graph.shards": shards, "index": {k.removeprefix("index_"): v for k, v in index.items()}})
    folder.mkdir(exist_ok=True)
    checked = check(source, folder, Problems())
    graph = Graph(Folder(folder), prepare._plan(checked, "", config, {"embedder": None}))
    prepare._write_shards(graph, checked)
    if vectors is not None:
        graph.manifest.width = prepare._write_vectors(graph, prepare._supplied(checked.vectors))
        trained = train_index(graph.text_space) if graph.manifest.index_kind == "ivf" else None
        for shard in range(graph.manifest.index_shards):
            build_shard(graph.text_space, shard, trained)
    return graph


class LocalShards:
    """Shards in this process, called as their actors would be."""

    def __init__(self, shards):
        self._shards = shards

    def __len__(self):
        return len(self._shards)

    async def call(self, shard, method, *arguments):
        return getattr(self._shards[shard], method)(*arguments)
