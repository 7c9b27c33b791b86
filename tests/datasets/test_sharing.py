"""Versions of a graph that hold an unchanged file once."""

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.datasets import layout
from graphreact_ray.retrieval.index import IndexShard
from tests.datasets.reading import content
from tests.support import CLASSES


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(layout, "_NODES_A_SHARD", 500)
    monkeypatch.setattr(layout, "_FEWEST_KEPT", 50)


def prepare(folder, count, *settings, changed=None):
    texts = [f"{CLASSES[node % 3]} thing {node}{'!' * (node == changed)}" for node in range(count)]
    edges = [(node, node // 2) for node in range(count)]
    vectors = np.random.default_rng(0).normal(size=(count, 128))
    nodes = {"id": range(count), "text": texts}
    return gr.prepare(nodes, folder, *settings, edges=edges, classes=CLASSES, embeddings=vectors)


def test_a_grown_graph_adds_little_equals_a_fresh_one_and_outlives_the_first(tmp_path):
    first = prepare(tmp_path / "graph", 1000)
    size = first.folder.total_size()
    run = gr.run(first, tmp_path / "run", "policy.budget=0")
    before = first.folder.total_size()
    grown = prepare(tmp_path / "graph", 1010, changed=3)
    assert grown.folder.total_size() - before < size / 5
    fresh = prepare(tmp_path / "fresh", 1010, changed=3)
    assert grown.bounds.tolist() != fresh.bounds.tolist()
    assert grown.manifest.fingerprint == fresh.manifest.fingerprint
    predicted = [gr.predict(run, graph, tmp_path / f"p{at}") for at, graph in enumerate((grown, fresh))]
    assert [each.metrics["predicted"]["new_nodes"] for each in predicted] == [11, 11]
    assert predicted[0].predictions().equals(predicted[1].predictions())
    run.folder.delete("run.json")
    before = grown.folder.total_size()
    freed = sum(row["bytes"] for row in gr.prune(grown, delete=True, force=True) if row["state"] == "deleted")
    assert 0 < freed == before - grown.folder.total_size()
    assert content(grown) == content(fresh)


def test_prune_frees_no_shared_file_while_a_prepare_may_need_it(tmp_path):
    prepare(tmp_path, 20)
    graph = prepare(tmp_path, 30)
    (tmp_path / f"work-{'0' * 16}").mkdir()
    names = (graph.folder / "shared").names()
    gr.prune(graph, delete=True)
    assert (graph.folder / "shared").names() == names
    gr.prune(graph, delete=True, force=True)
    assert (graph.folder / "shared").names() == sorted(set(graph.manifest.files.values()))


@pytest.mark.slow
def test_an_index_keeps_its_centroids_and_finds_the_new_nodes(cluster, tmp_path):
    first, grown = (prepare(tmp_path, count, "index.kind=ivf") for count in (1000, 1010))
    assert [grown.text_space.index_name(at) for at in (0, 1)] == [first.text_space.index_name(at) for at in (0, 1)]
    found = IndexShard(grown.text_space, 2, gr.Config().index).search(np.array(grown.text_space.vectors(2)), 1)[1]
    assert found.ravel().tolist() == list(range(1000, 1010))


@pytest.mark.parametrize("seed", range(10))
def test_bounds_stay_few_and_whole_as_a_graph_grows_and_shrinks(seed):
    rng = np.random.default_rng(seed)
    nodes, bounds = 100, np.zeros(0, int)
    for _ in range(200):
        nodes = max(1, round(nodes * rng.choice([0.9, 1, 1.01, 1.01, 1.2])))
        asked = rng.choice([0, 3]) * (seed % 2)
        bounds = layout.shard_bounds(nodes, 0, 1, asked, bounds)
        assert (bounds[0], bounds[-1]) == (0, nodes)
        assert (np.diff(bounds) >= 0).all()
        assert len(bounds) - 1 == asked or (not asked and len(bounds) - 1 <= 2 * -(-nodes // 500) + 2)
        assert asked or np.diff(bounds).max() <= 1000
