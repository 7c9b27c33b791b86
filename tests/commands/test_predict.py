import shutil

import numpy as np
import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.errors import ConfigError, InputError
from tests.growing import KINDS, NODES, TRUTH, by_id, prepare
from tests.reviewing import exported, read_rows
from tests.scripted import ScriptedEngine

OLD = NODES[:240]
NEW_IDS = NODES["id"][240:].tolist()
PEOPLE = {"n1": "red", "n2": "blue", "n3": "grey"}
RECORDED = {"policy.teacher": "recorded", "evidence.answers": TRUTH[10:90]}


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """A reviewed and audited run, and its graph, which has since grown in place and lists its nodes in reverse."""
    folder = tmp_path_factory.mktemp("days")
    run = gr.run(prepare(folder / "graph", OLD), folder / "run", RECORDED)
    gr.review(run, folder / "audit.csv", 30, audit=True, seed=1)
    gr.learn(run, PEOPLE, TRUTH[[row["id"] for row in read_rows(folder / "audit.csv")]])
    grown = NODES[::-1].assign(text=lambda nodes: nodes["text"].mask(nodes["id"] == "n20", "Rewritten."))
    return run, prepare(folder / "graph", grown)


def people_of(run):
    return by_id(run)[by_id(run, "source") == "person"].to_dict()


def test_new_nodes_get_labels_and_people_keep_theirs(days, tmp_path, capsys):
    run, graph = days
    assert main(["predict", str(run.folder), str(graph.folder), "--out", str(tmp_path / "new")]) == 0
    assert "new or changed nodes  61" in capsys.readouterr().out
    new = gr.Run.open(tmp_path / "new")
    assert (by_id(new)[NEW_IDS] == TRUTH[NEW_IDS]).mean() > 0.9
    assert people_of(new) == people_of(run)
    assert people_of(new).items() > PEOPLE.items()
    assert (new.metrics["llm_calls"], new.metrics["audit"], new.metrics["warnings"]) == (0, None, [])
    assert set(new.answers()["node_id"].to_pylist()) == set(TRUTH[10:90].index) - {"n20"}
    assert "Reason: " in gr.explain(new, "n299")
    gr.report([run, new], tmp_path / "report.html")
    assert "Labelled with what" in (tmp_path / "report.html").read_text()
    assert exported(new, tmp_path, 0.9)["accepted"].sum() == len(people_of(run)) - len(PEOPLE)


def test_on_its_own_graph_a_run_predicts_itself_in_any_order_of_classes(cluster, days, tmp_path):
    run, _ = days
    new = gr.predict(run, prepare(tmp_path / "graph", OLD, KINDS[::-1]), tmp_path / "new", "run.driver_nodes=0")
    before, after = (np.stack(by_id(each, "probabilities")) for each in (run, new))
    np.testing.assert_allclose(after[:, ::-1], before, atol=1e-5)


def test_a_predicted_run_learns_on_another_graph_without_forgetting(days, tmp_path):
    run, graph = days
    others = prepare(tmp_path / "graph", NODES[240:])
    new = gr.predict(run, others, tmp_path / "new")
    before = by_id(new)
    assert gr.review(new, tmp_path / "review.csv", 3) == 3
    gr.learn(new, TRUTH[["n250"]])
    assert (by_id(new) == before).mean() > 0.95
    again = gr.predict(new, graph, tmp_path / "again")
    assert people_of(again) == people_of(run) | {"n250": TRUTH["n250"]}


def test_unlike_nodes_and_changed_texts_are_warned_of(days, tmp_path):
    run, _ = days
    strange = NODES.copy()
    strange.loc[240:, "embedding"] = pd.Series(list(np.random.default_rng(1).normal(size=(60, 16))), range(240, 300))
    strange.loc[1, "text"] = "Something else."
    new = gr.predict(run, prepare(tmp_path / "graph", strange), tmp_path / "new")
    drift, changed = new.metrics["warnings"]
    assert "look unlike" in drift
    assert "'n1'" in changed
    again = gr.run(tmp_path / "graph", tmp_path / "again", "policy.budget=0", {"evidence.labels": run})
    assert "'n1'" in again.metrics["warnings"][-1]
    for later in (new, again):
        assert people_of(later).keys() == people_of(run).keys() - {"n1"}
        assert by_id(later, "confidence")["n1"] < 1


def test_other_classes_vectors_and_folders_are_refused(days, tmp_path):
    run, graph = days
    with pytest.raises(InputError, match="it lacks 'grey', and it adds 'pink'"):
        gr.predict(run, prepare(tmp_path / "pink", OLD[:9], [*KINDS[:3], "pink"]), tmp_path / "new")
    narrow = prepare(tmp_path / "narrow", OLD[:9].assign(embedding=list(np.eye(9))))
    with pytest.raises(InputError, match=r"another embedder.*width 9.*width 16"):
        gr.predict(run, narrow, tmp_path / "new")
    with pytest.raises(ConfigError, match="takes no evidence"):
        gr.predict(run, graph, tmp_path / "new", {"evidence.labels": PEOPLE})
    assert not (tmp_path / "new").exists()
    with pytest.raises(InputError, match="was not predicted from"):
        gr.predict(run, graph, run)


def test_it_resumes_and_labels_a_list_of_nodes(days, tmp_path):
    run, graph = days
    (tmp_path / "ids.csv").write_text("\n".join(["id", *NEW_IDS]))
    new = gr.predict(run, graph, tmp_path / "new", f"select.ids={tmp_path}/ids.csv")
    rows = new.predictions()
    assert sorted(rows["node_id"].to_pylist()) == NEW_IDS
    for name in ("metrics.json", "predictions/part-000001.parquet"):
        (tmp_path / "new" / name).unlink()
    assert gr.predict(run, graph, new, {"select.ids": NEW_IDS}).predictions() == rows
    with pytest.raises(InputError, match=r"select\.ids was"):
        gr.predict(run, graph, new, "select.ids=null")
    with pytest.raises(InputError, match="was made by `predict`"):
        gr.run(graph, new, "policy.budget=0")


def test_answers_and_students_outlive_their_graph(days, tmp_path):
    _, graph = days
    run = gr.run(prepare(tmp_path / "gone", OLD[1:]), tmp_path / "run", RECORDED)
    shutil.rmtree(tmp_path / "gone")
    second = gr.run(graph, tmp_path / "second", RECORDED | {"evidence.answers": run})
    assert set(second.answers()["node_id"].to_pylist()) == set(TRUTH[10:90].index) - {"n20"}
    (warning,) = gr.predict(run, graph, tmp_path / "new").metrics["warnings"]
    assert "is no longer at" in warning


def test_a_node_keeps_its_own_answer_from_a_policy_that_asks_about_each(days, tmp_path):
    _, graph = days
    misleading = OLD[:40].assign(text=lambda nodes: nodes["text"].mask(nodes["id"] == "n0", "It is red."))
    old = prepare(tmp_path / "graph", misleading)
    run = gr.run(old, tmp_path / "run", "policy.name=direct", "calibration.nodes=0", engine=ScriptedEngine)
    new = gr.predict(run, prepare(tmp_path / "graph", pd.concat([misleading, NODES[40:]])), tmp_path / "new")
    assert by_id(new)[:40].equals(by_id(run))
    assert by_id(new)["n0"] == "red" != TRUTH["n0"]
    assert (by_id(new) == TRUTH).mean() > 0.9
    assert by_id(gr.predict(run, graph, tmp_path / "corrected"))["n0"] == TRUTH["n0"]


def test_a_daily_predict_to_the_same_folder_says_what_to_type(tmp_path):
    run = gr.run(prepare(tmp_path / "graph", OLD), tmp_path / "run", "policy.budget=0")
    gr.predict(run, tmp_path / "graph", tmp_path / "today", "select.limit=50")
    assert gr.predict(run, tmp_path / "graph", tmp_path / "today").metrics["nodes"] == 50
    with pytest.raises(InputError, match=r"before it was prepared again.*graphreact predict .* --out .*/today-2$"):
        gr.predict(run, prepare(tmp_path / "graph", NODES), tmp_path / "today")
