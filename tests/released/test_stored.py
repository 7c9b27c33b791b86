"""What release 0328a70 stored opens, resumes and reads as it did."""

import re
import shutil

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.graph.reader import GraphReader
from tests.released.write import NODES, SETTINGS, WITH_CHECKPOINT, prepare
from tests.reviewing import read_rows
from tests.scripted import read_log
from tests.support import MODEL

POLICIES = list(SETTINGS)


def assert_same_predictions(run, expected, tolerance=1e-4):
    rows, wanted = (gr.Run.open(folder).predictions() for folder in (run, expected))
    exact = [name for name in wanted.column_names if name not in ("confidence", "probabilities")]
    assert rows.select(exact).to_pylist() == wanted.select(exact).to_pylist()
    np.testing.assert_allclose(rows["probabilities"].to_pylist(), wanted["probabilities"].to_pylist(), atol=tolerance)


def test_the_graph_opens(stored):
    facts = gr.info("graph")
    assert (facts["nodes"], facts["classes"], facts["shards"]) == (NODES, ["red", "green", "blue"], 2)


def test_preparing_the_same_source_changes_nothing_and_another_keeps_the_embedder(stored):
    old = gr.Graph.open("graph")
    assert prepare().manifest == old.manifest
    ids, titles, texts = GraphReader(old).records(range(NODES), 10**6).T.tolist()
    nodes = {"id": [*ids, "new"], "title": [*titles, ""], "text": [*texts, "A blue kite"]}
    grown = gr.prepare(nodes, "graph", classes=old.manifest.classes)
    assert (grown.manifest.format, grown.manifest.embedder_precision) == (3, "float32")
    assert np.array_equal(*(GraphReader(graph).vectors(range(NODES)) for graph in (old, grown)))
    assert "Reason: " in gr.explain("cascade", "008", "graph")


@pytest.mark.parametrize("policy", POLICIES)
def test_a_finished_run_is_explained_exported_and_reported(stored, policy):
    text = re.sub(r"The most similar nodes.*\n(  \[.*\n)+", "", (stored / f"{policy}.txt").read_text())
    text = re.sub(r"Before any LLM answer, the prior said \w+ \((\d+%)\)\.", r"    \1  with its neighbours", text)
    lines = iter(gr.explain(policy, "008", "graph").splitlines())
    assert all(line in lines for line in text.splitlines())  # In order, among lines that are new.
    assert gr.export(policy, "again.csv") == NODES
    before, after = read_rows(stored / f"{policy}.csv"), read_rows(stored / "again.csv")
    assert [{name: row[name] for name in before[0]} for row in after] == before
    gr.report(policy, "report.html", "graph")
    assert f"<b>{gr.Run.open(policy).metrics['accuracy']:.1%}</b>" in (stored / "report.html").read_text()


@pytest.mark.parametrize("policy", POLICIES)
def test_a_finished_run_is_reviewed_and_learns(stored, policy):
    run = gr.Run.open(policy)
    before = (run.answers(), run.traces().select(["node_id", "output"]), run.metrics["llm_calls"])
    assert gr.review(policy, "review.csv", 5, graph="graph") == 5
    labels = {row["id"]: "green" for row in read_rows(stored / "review.csv")}
    assert gr.learn(policy, labels, graph="graph")["new_labels"] == 5
    assert (run.answers(), run.traces().select(["node_id", "output"]), run.metrics["llm_calls"]) == before
    assert run.to_pandas().set_index("node_id").loc[list(labels), "label"].tolist() == ["green"] * 5


@pytest.mark.parametrize("policy", POLICIES)
def test_a_finished_run_predicts_and_outlives_a_new_prepare(stored, policy):
    explained = gr.explain(policy, "008", "graph")
    nodes = {"id": ["008", "new"], "text": ["Changed.", "It is red."]}
    width = gr.info("graph")["width"]
    gr.prepare(
        nodes, "graph", "embedding.made_supplied=true", classes=["red", "green", "blue"], embeddings=np.eye(2, width)
    )
    assert [row["state"] for row in gr.prune("graph", delete=True)] == ["current", "untracked"]
    assert gr.explain(policy, "008", "graph") == explained
    new = gr.predict(policy, "graph", "predicted")
    assert (new.metrics["nodes"], new.metrics["predicted"]["new_nodes"], len(new.answers())) == (2, 2, 0)


def test_a_half_finished_run_is_explained_exported_and_reported(stored):
    done = gr.Run.open("paper-half").predictions()["node_id"].to_pylist()
    assert 0 < gr.export("paper-half", "half.csv", partial=True) == len(done) < NODES
    assert gr.explain("paper-half", done[0], "graph") == gr.explain("paper", done[0], "graph")
    gr.report("paper-half", "report.html", "graph")
    assert f"unfinished: {len(done)} of {NODES}" in (stored / "report.html").read_text()
    assert gr.export("cascade-half", "half.csv", partial=True) == 0
    with pytest.raises(gr.GraphReActError, match="no predictions yet"):
        gr.report("cascade-half", "report.html", "graph")


@pytest.mark.parametrize("policy", POLICIES)
def test_a_finished_run_resumes_with_nothing_to_ask(stored, engine, tmp_path, policy):
    before = gr.Run.open(shutil.copytree(policy, "before"))
    run = gr.run("graph", policy, *SETTINGS[policy], engine=engine)
    assert (run.predictions(), run.traces()) == (before.predictions(), before.traces())
    metrics = run.metrics
    metrics.get("cascade", {}).pop("warnings", None)
    teachers = metrics.pop("teachers")
    assert metrics.pop("guide")["llm_calls"] == 0
    assert (metrics.pop("cost"), [teacher["answers"] for teacher in teachers]) == (None, [len(run.answers())])
    assert metrics | {"seconds": 0} == before.metrics | {"seconds": 0, "warnings": [], "audit": None}
    assert read_log(tmp_path / "asked") == []


def test_a_half_finished_run_asks_only_the_rest(stored, engine, tmp_path):
    gr.run("graph", "paper-half", *SETTINGS["paper"], engine=engine)
    assert_same_predictions("paper-half", "paper")
    assert len(read_log(tmp_path / "asked")) == NODES + 8 - 28


@pytest.mark.parametrize(("folder", "budget", "held"), [("cascade-half", 24, 9), ("cascade", 30, 24)])
def test_a_cascade_keeps_its_answers_and_its_model(stored, engine, tmp_path, folder, budget, held):
    before = gr.Run.open(folder).answers().to_pylist()
    run = gr.run("graph", folder, "laptop", *SETTINGS["cascade"], f"policy.budget={budget}", engine=engine)
    assert (len(before), len(read_log(tmp_path / "asked")), run.metrics["llm_calls"]) == (held, budget - held, budget)
    assert all(row in run.answers().to_pylist() for row in before)
    assert gr.load_config(stored / folder / "config.yaml").llm.model == MODEL
    assert run.metrics["accuracy"] > 0.85


def test_a_new_run_gives_the_same_predictions(stored, engine):
    gr.run("graph", "new", *SETTINGS["paper"], "calibration.shares=equal", engine=engine)
    assert_same_predictions("new", "paper")


def test_the_checkpoint_opens(stored):
    checkpoint = gr.Checkpoint.open("checkpoint")
    checkpoint.check(gr.Graph.open("graph"), gr.Config().llm)
    assert checkpoint.projector()(np.ones(576, np.float32)).shape == (1, 576)
    assert checkpoint.manifest.fingerprint in checkpoint.adapter()
    assert "q_proj" in checkpoint.adapted_layers()


@pytest.mark.slow
def test_the_checkpoint_gives_the_same_probabilities_on_the_real_model(cluster, stored):
    for derived in stored.glob("graph/data-*/encoder-*"):
        shutil.rmtree(derived)
    gr.run("graph", "new", *WITH_CHECKPOINT)
    assert_same_predictions("new", "with-checkpoint", 1e-3)
