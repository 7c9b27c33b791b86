"""Fields, boilerplate and old categories: what a node's text is made of."""

import numpy as np
import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.datasets.boilerplate import find_boilerplate
from graphreact_ray.errors import InputError
from graphreact_ray.graph.reader import GraphReader
from tests.datasets.reading import content, read, write
from tests.scripted import ScriptedEngine, read_log

NOTICE = " ".join(f"Clause {number} of our terms applies to every sale." for number in range(18))
THINGS = {
    "Fruit": ["apples", "pears", "ripe plums", "cherries", "mangoes", "bananas", "figs", "lemons"],
    "Tools": ["hammers", "saws", "wrenches", "drills", "pliers", "chisels", "screwdrivers", "axes"],
}
SHOP = pd.DataFrame([(text, label) for label, texts in THINGS.items() for text in texts], columns=["text", "label"])


def test_fields_keep_their_names_and_the_long_one_gives_way(tmp_path):
    nodes = {"id": [1, 2], "title": ["Boat", "Saw"], "about": ["floats " * 200, "cuts"], "brand": ["Swimways", None]}
    graph = gr.prepare(nodes, tmp_path / "graph", "source.text=about,brand", classes=["a", "b"], embeddings=np.eye(2))
    settings = ("policy.name=direct", "calibration.nodes=0")
    gr.run(graph, tmp_path / "run", *settings, engine=lambda config: ScriptedEngine(log=tmp_path / "asked"))
    boat, saw = sorted(text for _, _, text in read_log(tmp_path / "asked"))
    assert boat.startswith("Boat. brand: Swimways; about: floats floats")
    assert len(boat) <= 600
    assert saw == "Saw. about: cuts"


def test_the_digest_of_a_text_is_that_of_its_source(tmp_path):
    """Earlier releases stored the columns joined by a line break, and with their boilerplate."""
    nodes = SHOP.assign(abstract=NOTICE + " " + SHOP["text"], summary="short").drop(columns="text")
    joined = SHOP.assign(text=nodes["abstract"] + "\nshort")
    vectors = {"embeddings": np.eye(len(SHOP))}
    old = gr.prepare(joined, tmp_path / "graph", "source.keep_boilerplate=true", **vectors)
    run = gr.run(old, tmp_path / "run", "policy.budget=4", engine=ScriptedEngine)
    gr.learn(run, {0: "Tools"})
    new = gr.prepare(nodes, tmp_path / "graph", **vectors)
    assert (content(old).texts[0], content(new).texts[0]) == (joined["text"][0], "abstract: apples; summary: short")
    assert GraphReader(new).digests(range(16)).tolist() == GraphReader(old).digests(range(16)).tolist()
    kept = gr.predict(run, new, tmp_path / "later").metrics["predicted"]
    assert (kept["people_labels"], kept["answers"]) == (1, 4)


def test_boilerplate_is_neither_embedded_nor_needed_by_a_saved_student(tmp_path):
    padded = SHOP.assign(text=NOTICE + "\n" + SHOP["text"])
    kept = gr.prepare(padded, tmp_path / "graph", "source.keep_boilerplate=true")
    old = gr.run(kept, tmp_path / "old", "policy.budget=0")
    graph, clean = gr.prepare(padded, tmp_path / "graph"), gr.prepare(SHOP, tmp_path / "clean")
    assert content(graph).texts == SHOP["text"].tolist()
    assert "source.keep_boilerplate" in content(graph).warnings[0]
    np.testing.assert_allclose(*(GraphReader(each).vectors(range(16)) for each in (graph, clean)), atol=1e-6)
    student = gr.student(gr.run(graph, tmp_path / "run", "policy.budget=0"), tmp_path / "student")
    assert student.label([f"{NOTICE} oranges", f"{NOTICE} spanners"]) == ["Fruit", "Tools"]
    predicted = gr.predict(old, graph, tmp_path / "later")
    assert any("other boilerplate" in warning for warning in predicted.metrics["warnings"])
    assert content(gr.prepare(padded[:3], tmp_path / "graph", classes=list(THINGS))).texts[0] == "apples"


@pytest.mark.parametrize(
    ("pattern", "passages"),
    [
        ("{notice} {own}", [NOTICE]),
        ("{own} {notice}", [NOTICE]),
        ("{notice} {own}. " + "And now the footer, which is the same too." * 2, [NOTICE, None]),
        ("{own}" + "この商品は全国どこでも送料無料でお届けします。" * 2, [None]),
        ("This product is {own}", []),
    ],
)
def test_shared_passages_are_found_anywhere(pattern, passages):
    texts = [pattern.format(notice=NOTICE, own=own) for own in SHOP["text"]]
    found = find_boilerplate([{"text": text} for text in [*texts, "one that has none"]], [])
    assert len(found) == len(passages)
    assert all(passage in (None, each) for passage, each in zip(passages, found, strict=True))


def test_what_only_some_nodes_share_stays():
    half = [{"text": f"{NOTICE * (at % 2)} {text}"} for at, text in enumerate([*SHOP["text"], *SHOP["text"] + "!"])]
    copies = [{"text": NOTICE}] * 50 + [{"text": text} for text in SHOP["text"]]
    rare_column = [{"text": str(at), "warning": NOTICE * (at < 20)} for at in range(100)]
    assert [find_boilerplate(sample, []) for sample in (half, copies, rare_column)] == [[], [], []]


def test_an_old_category_is_a_hint_and_no_true_label(tmp_path):
    nodes = "id,text,Category\n1,apples,Fruit\n2,saws,Garden\n3,figs,\n"
    source = write(tmp_path, nodes_csv=nodes, classes_txt="Fruit\nTools\n")
    graph = read(source, "source.edges=-", "source.drop_bad_rows=true")
    assert graph.labels == [None] * 3
    assert graph.texts == ["Category: Fruit; text: apples", "Category: Garden; text: saws", "text: figs"]
    assert "row 3: 'Garden' is not one of the classes" in graph.warnings[0]
    assert read(source, "source.label=-").texts == ["apples", "saws", "figs"]
    with pytest.raises(InputError, match="row 3: the label 'Garden'"):
        read(source, "source.label=Category")
    assert read(source, classes=["Fruit", "Garden"]).labels == ["Fruit", "Garden", None]


def test_a_changed_hint_makes_a_new_version(tmp_path):
    def prepared(category):
        nodes = {"id": [1, 2], "text": ["apples", "saws"], "category": ["Food", category]}
        return gr.prepare(nodes, tmp_path, classes=list(THINGS), embeddings=np.eye(2))

    assert prepared("Garden").manifest.fingerprint != prepared("Sheds").manifest.fingerprint
