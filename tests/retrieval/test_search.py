import asyncio

import faiss
import networkx as nx
import numpy as np
import pytest

from graphreact_ray.config.schema import IndexConfig
from graphreact_ray.execution.shards import LocalShards, start_index_shards
from graphreact_ray.graph.format import Graph, unit_rows
from graphreact_ray.retrieval.index import IndexShard, InMemoryIndex, nearest_nodes, plan_index
from tests.graphs import store_graph


def search(folder, vectors, k, probes=32, queries=slice(None), **layout):
    graph = store_graph(folder, nx.empty_graph(len(vectors)), vectors=vectors, **layout)
    shards = [IndexShard(graph.text_space, i, IndexConfig(probes=probes)) for i in range(graph.manifest.index_shards)]
    nodes = np.arange(len(vectors))[queries]
    return asyncio.run(nearest_nodes(LocalShards(shards), unit_rows(vectors)[nodes], k, nodes))


def exact_faiss(distinct, copy_of, k):
    """One flat index over the distinct vectors. Copies tie, and ties go to the lower node number."""
    index = faiss.IndexFlatIP(distinct.shape[1])
    index.add(unit_rows(distinct))
    _, ranked = index.search(unit_rows(distinct)[copy_of], len(distinct))
    return [
        [n for v in row for n in np.flatnonzero(copy_of == v).tolist() if n != node][:k]
        for node, row in enumerate(ranked)
    ]


def recall(found, exact):
    return np.mean([node in row for row, truth in zip(found, exact, strict=True) for node in truth])


@pytest.mark.parametrize("seed", range(25))
def test_equals_exact_faiss_for_any_shard_count(tmp_path, seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 90))
    distinct = rng.normal(size=(int(rng.integers(1, size + 1)), 16))
    copy_of = rng.integers(len(distinct), size=size)
    k, shards = int(rng.choice([1, 4, 30, size + 4])), int(rng.choice([1, 2, 5, size + 2]))
    found = search(tmp_path, distinct[copy_of], k, shards=int(rng.integers(1, 5)), index_shards=shards)
    assert found == exact_faiss(distinct, copy_of, k)
    in_driver = LocalShards([InMemoryIndex(Graph.open(tmp_path).text_space, IndexConfig())])
    assert asyncio.run(nearest_nodes(in_driver, unit_rows(distinct[copy_of]), k, np.arange(size))) == found


def test_ivf_shards_share_one_quantiser(cluster, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(400, 16))
    whole = search(tmp_path / "one", vectors, 4, probes=2, kind="ivf", index_shards=1)
    assert search(tmp_path / "five", vectors, 4, probes=2, kind="ivf", shards=2, index_shards=5) == whole
    exact = exact_faiss(vectors, np.arange(400), 4)
    everywhere = search(tmp_path / "all", vectors, 4, probes=999, kind="ivf", index_shards=3)
    assert recall(whole, exact) < 0.9 < 0.98 < recall(everywhere, exact)


def test_an_ivf_index_is_under_a_third_of_the_vectors(cluster, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(2000, 128))
    store = store_graph(tmp_path, nx.empty_graph(2000), vectors=vectors, kind="ivf").text_space
    assert store.folder.size(store.index_name(0)) < store.folder.size(store.vectors_name(0)) / 3


def test_result_does_not_depend_on_the_batch(tmp_path):
    rng = np.random.default_rng(0)
    near_copies = rng.normal(size=384) + rng.normal(0, 1e-6, size=(60, 384))
    together = search(tmp_path / "a", near_copies, 4, index_shards=2)
    assert search(tmp_path / "b", near_copies, 4, queries=[7], index_shards=3) == [together[7]]


def test_actors_merge_their_results(cluster, tmp_path):
    vectors = np.random.default_rng(1).normal(size=(50, 8))
    graph = store_graph(tmp_path, nx.empty_graph(50), vectors=vectors, index_shards=2)
    shards = start_index_shards(graph.text_space, IndexConfig())
    found = asyncio.run(nearest_nodes(shards, unit_rows(vectors), 30, np.arange(50)))
    shards.stop()
    assert found == exact_faiss(vectors, np.arange(50), 30)


def test_large_graphs_get_ivf():
    assert plan_index(50_000, IndexConfig()) == ("exact", 0)
    assert plan_index(2_449_029, IndexConfig()) == ("ivf", 3130)
    assert plan_index(5, IndexConfig(kind="ivf", lists=100)) == ("ivf", 5)
