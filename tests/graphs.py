"""Small graphs for property tests."""

import numpy as np

import graphreact_ray as gr


def store_graph(folder, network, shards=1, vectors=None, **index):
    ids = list(network)
    nodes = {"id": ids, "title": [f"title {i}" for i in ids], "text": [f"tëxt {i}" for i in ids]}
    settings = {"graph.shards": shards, "index": {k.removeprefix("index_"): v for k, v in index.items()}}
    vectors = np.ones((len(ids), 1)) if vectors is None else vectors
    return gr.prepare(nodes, folder, settings, edges=list(network.edges), classes=["a", "b"], embeddings=vectors)
