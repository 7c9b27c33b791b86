import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import ray

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.errors import InputError
from tests.growing import EDGES, NODES, TRUTH, VECTORS, by_id, prepare
from tests.support import CLASSES

SHOP = {
    "animals": ["A cat purrs.", "Dogs bark at night.", "A horse in a field.", "The parrot has green feathers."],
    "cooking": ["Boil the pasta.", "A recipe for soup.", "Bake the bread for an hour.", "Fry onions in butter."],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It has every part that a student can have."""
    folder = tmp_path_factory.mktemp("student")
    truth = TRUTH.replace("grey", "other")
    settings = {"policy.teacher": "recorded", "policy.other": "other", "evidence.answers": truth[:80]}
    return gr.run(
        prepare(folder / "graph", classes=CLASSES), folder / "run", settings | {"evidence.labels": truth[-9:]}
    )


def test_it_is_two_files_that_label_as_the_run_did(run, tmp_path):
    assert main(["student", str(run.folder), "--out", str(tmp_path)]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["student.json", "student.safetensors"]
    student = gr.SavedStudent(tmp_path)
    linked = {node for edge in EDGES if edge[0] != edge[1] for node in edge}
    isolated = [node for node in TRUTH.index[80:-9] if node not in linked]
    expected = np.stack(by_id(run, "probabilities")[isolated])
    np.testing.assert_allclose(student.probabilities(VECTORS[isolated]), expected, atol=1e-4)
    red, blue = (VECTORS[name == TRUTH].tolist() for name in ("red", "blue"))
    assert student.label([red[0]] * 3, [None, [], blue[:20]]) == ["red", "red", "blue"]
    assert student.label([]) == []
    for batch in (NODES[:9], pa.Table.from_pandas(NODES[:9]), dict(NODES[:9])):
        assert student(batch)["label"].tolist() == student.label(VECTORS[:9])


def test_mistakes_and_damage_are_named(run, tmp_path):
    student = gr.student(run, tmp_path)
    for arguments, message in (
        (["a text"], "list of texts"),
        ([["a text"]], "vectors of width 16"),
        ([VECTORS[:2], [None]], "2 texts and 1 lists"),
    ):
        with pytest.raises(InputError, match=message):
            student.label(*arguments)
    with pytest.raises(InputError, match="is not a student"):
        gr.student(run, run.folder)
    manifest = json.loads((tmp_path / "student.json").read_text())
    for change in ({"width": 3}, {"classes": ["a"]}, {"numbers": {}}, {"embedding": {}}, {"smoothing": "x"}):
        (tmp_path / "student.json").write_text(json.dumps(manifest | change))
        with pytest.raises(InputError, match="is damaged"):
            gr.SavedStudent(tmp_path)


@pytest.mark.slow
def test_a_ray_data_pipeline_from_parquet_to_parquet(cluster, tmp_path):
    texts = [*SHOP["animals"], *SHOP["cooking"]]
    nodes = ray.data.from_items([{"id": number, "text": text} for number, text in enumerate(texts)])
    graph = gr.prepare(nodes, tmp_path / "graph", edges=ray.data.from_items([{"src": 0, "dst": 1}]), classes=list(SHOP))
    run = gr.run(graph, tmp_path / "run", "policy.budget=0")
    labels = [{"node_id": number, "label": list(SHOP)[number // 4]} for number in range(8)]
    assert run.to_dataset(["node_id", "label"]).sort("node_id").take_all() == labels
    gr.student(run, tmp_path / "student")

    new = {"id": [1, 2, 3], "title": ["Kittens", None, "Stew"], "text": ["They chase mice.", "Roast a pie.", None]}
    pd.DataFrame(new | {"neighbours": [["A cat purrs."], [], None]}).to_parquet(tmp_path / "new.parquet")
    ray.data.read_parquet(tmp_path / "new.parquet").map_batches(
        gr.SavedStudent, fn_constructor_args=[tmp_path / "student"], batch_size=256, batch_format="pyarrow"
    ).write_parquet(tmp_path / "labelled")
    labelled = pd.read_parquet(tmp_path / "labelled").sort_values("id")
    assert labelled["label"].tolist() == ["animals", "cooking", "cooking"]
    assert list(labelled) == [*new, "neighbours", "label", "confidence"]

    vectors = ray.data.from_pandas(NODES[:50]).map_batches(lambda batch: batch).repartition(3)
    assert gr.prepare(vectors, tmp_path / "supplied", classes=CLASSES).manifest.width == 16
