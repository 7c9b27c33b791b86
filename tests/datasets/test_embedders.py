"""Which embedder a graph gets, and models of other kinds than the default."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import graphreact_ray as gr
from graphreact_ray.config.schema import ENGLISH_EMBEDDER, EmbeddingConfig
from graphreact_ray.datasets.embedding import choose_embedder, is_english
from graphreact_ray.embedders.embedder import Embedder
from tests.support import real_source


def nodes_of(*texts):
    return pa.table({"title": [""] * len(texts), "text": list(texts)})


@pytest.mark.parametrize("name", ["debian", "debian_de", "arxiv2023", "products_sample"])
def test_the_language_of_a_real_graph(name):
    nodes = pd.read_parquet(real_source(name) / "nodes.parquet", columns=["title", "text"]).fillna("")
    assert is_english(pa.Table.from_pandas(nodes)) == (name != "debian_de")


def test_a_graph_keeps_its_embedder_and_a_named_one_wins(colours):
    russian = nodes_of("Палатка для двух человек")
    earlier = colours.manifest.model_copy(update={"embedder": ENGLISH_EMBEDDER})
    assert not is_english(russian)
    assert is_english(nodes_of("SKU 7781", "", "A tent"))
    for config, versions in ((EmbeddingConfig(), [earlier]), (EmbeddingConfig(model=ENGLISH_EMBEDDER), [])):
        assert choose_embedder(russian, config, versions)["embedder"] == ENGLISH_EMBEDDER


def test_a_static_model_with_its_own_prompts_is_used_as_its_makers_meant_and_pinned(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer

    def save():
        words = StaticEmbedding(Tokenizer.from_pretrained(ENGLISH_EMBEDDER), embedding_dim=8)
        model = SentenceTransformer(modules=[words], prompts={"query": "find: ", "passage": "text: "}, device="cpu")
        model.save(str(tmp_path), create_model_card=False)
        return model

    model = save()
    chosen = choose_embedder(nodes_of("A tent"), EmbeddingConfig(model=str(tmp_path)), [])
    settings = {"model": str(tmp_path), "max_tokens": 128, "prefix": ""}
    settings |= {"revision": chosen["embedder_revision"], "prompts": chosen["embedder_prompts"]}
    embedder = Embedder(settings)
    vectors = np.vstack([embedder.embed(["tent"]), embedder.embed(["tent"], "query")])
    np.testing.assert_allclose(vectors, model.encode(["text: tent", "find: tent"], normalize_embeddings=True), 1e-5)
    save()
    with pytest.raises(gr.GraphReActError, match="have changed since the graph was embedded"):
        Embedder(settings).embed(["tent"])
