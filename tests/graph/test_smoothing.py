from collections import Counter

import networkx as nx
import numpy as np
import pytest

from graphreact_ray.execution.shards import LocalShards
from graphreact_ray.graph import smoothing
from graphreact_ray.graph.format import Graph, VectorStore, unit_rows
from graphreact_ray.graph.reader import GraphClient, GraphReader, GraphShard
from graphreact_ray.runtime.coroutines import block_on
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.storage import Folder
from tests.graphs import store_graph
from tests.s3_server import read_requests


def random_graph(folder, seed, shards):
    rng = np.random.default_rng(seed)
    network = nx.gnm_random_graph(30, int(rng.integers(60)), seed=seed)
    vectors = unit_rows(rng.normal(size=(30, rng.integers(33, 100))))
    return store_graph(folder, network, shards, vectors), network, vectors


@pytest.mark.parametrize(("slab_bytes", "tolerance"), [(10**6, 1e-6), (1, 1e-3)])
@pytest.mark.parametrize("seed", range(8))
def test_smoothing_equals_the_dense_formula(seed, slab_bytes, tolerance, tmp_path, monkeypatch):
    monkeypatch.setattr(smoothing, "_BLOCK", 7)
    monkeypatch.setattr(smoothing, "_SLAB_BYTES", slab_bytes)
    monkeypatch.setattr(smoothing, "_FULL_PRECISION_BYTES", slab_bytes)
    shards, hops = [1, 3, 40][seed % 3], 1 + seed % 4
    graph, network, vectors = random_graph(tmp_path, seed, shards)
    out = VectorStore(graph.folder / "smoothed", graph.manifest)
    smoothing.smooth(graph, 0.8, hops, out, Folder(tmp_path / "slabs"), Workers())
    walk, expected = nx.to_numpy_array(network) + np.eye(30), vectors
    for _ in range(hops):
        expected = 0.2 * vectors + 0.8 * walk @ expected / walk.sum(1, keepdims=True)
    errors = np.concatenate([out.vectors(shard) for shard in range(shards)]) - expected
    assert np.linalg.norm(errors, axis=1).max() < tolerance


def test_a_hubs_sum_does_not_overflow_half_precision(tmp_path, monkeypatch):
    monkeypatch.setattr(smoothing, "_FULL_PRECISION_BYTES", 1)
    vectors = np.tile(np.eye(1, 33), (70_001, 1))
    graph = store_graph(tmp_path, nx.star_graph(70_000), 1, vectors, kind="exact")
    out = VectorStore(graph.folder / "smoothed", graph.manifest)
    smoothing.smooth(graph, 0.8, 2, out, Folder(tmp_path / "slabs"), Workers())
    np.testing.assert_allclose(out.vectors(0), vectors, atol=1e-3)


@pytest.mark.parametrize("shards", [2, 10])
def test_smoothing_downloads_each_vector_and_edge_once(shards, s3, s3_log, tmp_path, monkeypatch):
    monkeypatch.setattr(smoothing, "_SLAB_BYTES", 1)
    local, _, _ = random_graph(tmp_path, 1, shards)
    graph = Graph(Folder(s3(f"smoothing-{shards}")), local.manifest)
    sizes = {}
    for path in tmp_path.rglob("[iv]*.npy"):
        name = str(path.relative_to(tmp_path))
        sizes[f"/{graph.folder.path(name)}"] = path.stat().st_size
        graph.folder.write_array(name, np.load(path))
    s3_log.write_text("")
    smoothing.smooth(
        graph, 0.8, 6, VectorStore(graph.folder / "smoothed", graph.manifest), Folder(tmp_path / "slabs"), Workers()
    )
    downloads = [(path, size) for method, path, size in read_requests(s3_log) if method == "GET" and ".npy" in path]
    assert dict(downloads) == sizes
    users = Counter(graph.manifest.files.values())  # Shards with equal edges share a file, and each may fetch it.
    assert Counter(path.rpartition("/")[2] for path, _ in downloads) <= users
    assert shards > 2 or sorted(downloads) == sorted(sizes.items())


@pytest.mark.parametrize("seed", range(5))
def test_scanning_gives_the_rows_of_a_plain_client(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("graphreact_ray.graph.reader._WINDOW", 4)
    graph, _, _ = random_graph(tmp_path, seed, 3)
    nodes = np.random.default_rng(seed).integers(30, size=10 * seed)
    for method, *arguments in [("ids",), ("vectors", graph.text_space), ("neighbours", 3), ("records", 9)]:
        scanned = GraphReader(graph).gather(method, nodes, *arguments)
        assert (
            scanned.tolist()
            == block_on(
                GraphClient(graph, LocalShards([GraphShard(graph, i) for i in range(graph.manifest.shards)])).gather(
                    method, nodes, *arguments
                )
            ).tolist()
        )
