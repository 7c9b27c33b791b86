"""Preparing over an existing graph. The embedder is the real one, called in this process."""

import json

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.datasets import embedding
from graphreact_ray.embedders import bert
from graphreact_ray.embedders.embedder import Embedder
from graphreact_ray.graph.reader import GraphReader
from tests.support import CLASSES

WORDS = ["cat", "dog", "tax", "law", "tent", "knife", "piano", "river", "soup", "moon"]
FLOAT = "embedding.precision=float32"


@pytest.fixture(scope="module")
def load_once():
    """Each `prepare` would load and compile the same model again, which takes longer than all the rest."""
    load, models = bert.Bert, {}

    def loaded(files, *options):
        key = (files.weights, *options)
        if key not in models:
            models[key] = load(files, *options)
        return models[key]

    return loaded


@pytest.fixture
def embedded(monkeypatch, load_once):
    """The texts that `prepare` has embedded."""
    texts = []
    monkeypatch.setattr(bert, "Bert", load_once)
    real = Embedder.embed
    monkeypatch.setattr(Embedder, "embed", lambda self, batch: texts.extend(batch) or real(self, batch))
    monkeypatch.setattr(embedding, "PART_ROWS", 9)
    monkeypatch.setattr(embedding, "_BLOCK", 7)
    return texts


@pytest.mark.parametrize("seed", range(2))
def test_only_new_texts_are_embedded_and_the_vectors_are_a_fresh_graphs(embedded, embed, tmp_path, seed):
    rng = np.random.default_rng(seed)
    before = set()
    for _ in range(4):
        texts = [" ".join(pair) for pair in rng.choice(WORDS[:6], (rng.integers(1, 40), 2))]
        embedded.clear()
        nodes = {"id": rng.permutation(len(texts)).tolist(), "text": texts}
        graph = gr.prepare(nodes, tmp_path, f"graph.shards={rng.integers(1, 5)}", FLOAT, classes=CLASSES)
        # A shard embeds each of its new texts once. Shards that have the very same ones share that work.
        shards = np.split(texts, graph.bounds[1:-1])
        new = [tuple(text for text in dict.fromkeys(shard) if text not in before) for shard in shards]
        assert embedded == [text for shard in dict.fromkeys(new) for text in shard]
        stored = GraphReader(graph).vectors(np.arange(len(texts)), graph.text_space)
        np.testing.assert_allclose(stored, embed(texts), atol=1e-5)
        before = set(texts)


def test_edges_labels_and_classes_embed_nothing_and_other_settings_everything(embedded, tmp_path):
    nodes = {"id": list(range(10)), "text": WORDS}
    gr.prepare(nodes, tmp_path, "embedding.made_supplied=true", classes=CLASSES, embeddings=np.eye(10))
    gr.prepare(nodes, tmp_path, classes=CLASSES)
    assert embedded == WORDS
    gr.prepare(nodes, tmp_path, classes=CLASSES, edges=[(0, 1)])
    gr.prepare(nodes | {"label": ["red"] * 10}, tmp_path, classes=CLASSES)
    assert gr.prepare(nodes, tmp_path, classes=[*CLASSES, "pink"]).manifest.classes[-1] == "pink"
    assert embedded == WORDS
    gr.prepare(nodes, tmp_path, "embedding.max_tokens=64", classes=CLASSES)
    assert embedded == WORDS * 2


def test_vectors_of_an_unknown_revision_are_reused_only_if_the_model_still_makes_them(embedded, tmp_path):
    graph = gr.prepare({"id": list(range(9)), "text": WORDS[:9]}, tmp_path, FLOAT, classes=CLASSES)
    assert len(graph.manifest.embedder_revision) == 40
    (tmp_path / "graph.json").write_text(json.dumps(graph.manifest.model_dump(exclude={"embedder_revision"})))
    vectors = graph.text_space.folder.fetch(graph.text_space.vectors_name(0))
    stored = np.load(vectors)
    np.save(vectors, stored[::-1])
    with pytest.raises(gr.GraphReActError, match="no longer the model"):
        gr.prepare({"id": list(range(10)), "text": WORDS}, tmp_path, classes=CLASSES)
    np.save(vectors, stored)
    grown = gr.prepare({"id": list(range(10)), "text": WORDS}, tmp_path, classes=CLASSES)
    assert np.array_equal(grown.text_space.vectors(0)[:9], stored)
    assert grown.manifest.embedder_precision == "float32"
