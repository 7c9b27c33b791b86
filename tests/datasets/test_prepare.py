import asyncio
import itertools

import networkx as nx
import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.datasets import embedding
from graphreact_ray.errors import GraphReActError, InputError
from graphreact_ray.graph.reader import GraphClient, GraphShard
from tests.support import colour_source, write_source


def test_edges_are_undirected_pairs(tmp_path):
    edges = [("a", "b"), ("b", "a"), ("a", "b"), ("c", "c"), ("c", "a")]
    source = write_source(tmp_path / "source", {"id": list("abcd"), "text": list("wxyz")}, edges, vectors=np.eye(4))
    gr.prepare(source, tmp_path / "graph", "graph.shards=6", "index.shards=5")
    facts = gr.info(tmp_path / "graph")
    assert (facts["nodes"], facts["edges"], facts["classes"]) == (4, 2, ["red", "green", "blue"])


@pytest.mark.parametrize("seed", range(4))
def test_the_stored_adjacency_is_the_sources(tmp_path, seed):
    rng = np.random.default_rng(seed)
    ids = [f"n{number}" for number in rng.permutation(40)]
    edges = [(ids[a], ids[b]) for a, b in rng.integers(35, size=(120, 2))]  # Some repeat, loop or run backwards.
    source = write_source(tmp_path / "source", {"id": ids, "text": ids}, edges, vectors=rng.normal(size=(40, 4)))
    graph = gr.prepare(source, tmp_path / "graph", f"graph.shards={(1, 2, 7, 45)[seed]}")
    shards = (GraphShard(graph, shard).csr for shard in range(graph.manifest.shards))
    stored = [indices[start:end].tolist() for indptr, indices in shards for start, end in itertools.pairwise(indptr)]
    network = nx.Graph(edge for edge in edges if edge[0] != edge[1])
    network.add_nodes_from(ids)
    assert stored == [sorted(map(ids.index, network[node])) for node in ids]
    assert graph.manifest.edges == network.number_of_edges()


def test_embedding_resumes_from_its_parts(embed, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "PART_ROWS", 2)
    texts = ["a cat", "a dog", "", "tax law", "a kitten"]
    source = write_source(tmp_path / "source", {"id": list("abcde"), "text": texts})
    prefix = {"embedding.prefix": "query: ", "embedding.precision": "float32"}
    with monkeypatch.context() as interrupted:
        interrupted.setattr("graphreact_ray.datasets.embedding._Texts.write_vectors", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            gr.prepare(source, tmp_path / "graph", prefix)
    with pytest.raises(InputError, match="is not a graph"):
        gr.info(tmp_path / "graph")
    expected = embed([f"query: {text}" for text in texts])
    for part in (tmp_path / "graph").glob("embedding-*/*.npy"):
        if np.allclose(np.load(part)[0], expected[0], atol=1e-5):
            np.save(part, -np.load(part))  # A part that is embedded again would lose this mark.
        else:
            part.unlink()
    graph = gr.prepare(source, tmp_path / "graph", prefix)
    assert graph.manifest.embedder_prefix == "query: "
    expected[:2] *= -1
    stored = asyncio.run(GraphClient(graph).vectors(range(5), graph.text_space))
    np.testing.assert_allclose(stored, expected, atol=1e-5)
    assert graph.folder.names() == [graph.manifest.data, "graph.json", "shared"]


def test_a_failed_prepare_leaves_the_old_graph_and_a_good_one_follows_it(tmp_path):
    old = gr.prepare(colour_source(tmp_path / "a", 20), tmp_path / "graph")
    with pytest.raises(GraphReActError, match=r"embedding\.model"):
        gr.prepare(
            write_source(tmp_path / "b", {"id": ["x"], "text": ["y"]}), old.folder, f"embedding.model={tmp_path}/b"
        )
    assert gr.Graph.open(old.folder).manifest == old.manifest
    assert asyncio.run(GraphClient(old).records([19], 99))[0, 0] == "n19"
    new = gr.prepare(colour_source(tmp_path / "c", 30), old.folder)
    assert new.folder.names() == [*sorted([old.manifest.data, new.manifest.data]), "graph.json", "shared"]
    assert gr.info(old.folder)["nodes"] == 30


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "graph.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        gr.info(tmp_path)
