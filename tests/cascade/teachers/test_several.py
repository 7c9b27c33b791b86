"""Rounds of questions, and several teachers in one run."""

import numpy as np
import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.errors import InputError
from tests.reviewing import CLASSES, filled_review, labels_of, prepare_graph, read_rows
from tests.support import real_source

RECORDED = "policy.teacher=recorded"


def table(labels, **columns):
    return pd.DataFrame({"id": list(labels), "label": list(labels.values()), **columns})


def test_a_run_that_is_extended_asks_what_a_new_run_would(unlabelled, truth, tmp_path):
    confidence = np.random.default_rng(0).uniform(0.9, 1, len(truth))
    settings = [RECORDED, {"evidence.answers": table(truth, confidence=confidence)}]
    for budget in (60, 130, 220):
        extended = gr.run(unlabelled[0], tmp_path / "extended", *settings, f"policy.budget={budget}")
        assert len(extended.annotations()) == budget
    new = gr.run(unlabelled[0], tmp_path / "new", *settings, "policy.budget=220")
    assert (extended.answers(), extended.predictions()) == (new.answers(), new.predictions())


def test_a_second_teacher_is_asked_about_what_is_in_doubt(unlabelled, truth, tmp_path):
    graph = unlabelled[0]
    weak = {node: CLASSES[0] if place % 3 == 0 else label for place, (node, label) in enumerate(truth.items())}
    before = gr.run(graph, tmp_path / "run", RECORDED, {"evidence.answers": weak}).to_pandas().set_index("node_id")
    run = gr.run(graph, tmp_path / "run", RECORDED, {"evidence.answers": truth}, "policy.budget=60")
    first, second = run.metrics["teachers"]
    assert [(each["answers"], each["cost"]) for each in (first, second)] == [(400, 0), (60, 0)]
    asked = run.annotations().to_pandas().query("by == @second['by']")["node_id"]
    assert before["confidence"][asked].mean() < before["confidence"].quantile(0.25)
    rows = run.to_pandas().set_index("node_id")
    assert rows["answer"].to_dict() == weak | {node: truth[node] for node in asked}
    assert ((rows["source"] == "llm") == (rows["label"] == rows["answer"])).all()

    for answers in (weak, truth):
        again = gr.run(graph, tmp_path / "run", RECORDED, {"evidence.answers": answers}, "policy.budget=60")
        assert len(again.annotations()) == 460
    predicted = gr.predict(run, graph, tmp_path / "predicted")
    assert (predicted.metrics["teachers"], labels_of(predicted)) == (run.metrics["teachers"], labels_of(run))


def test_a_second_teacher_gets_the_doubtful_nodes_however_few_the_first_answered(unlabelled, truth, tmp_path):
    first = dict(list(truth.items())[:30])
    before = gr.run(unlabelled[0], tmp_path, RECORDED, {"evidence.answers": first}).to_pandas().set_index("node_id")
    run = gr.run(unlabelled[0], tmp_path, {"evidence.answers": table(truth, by="second")}, "policy.budget=40")
    asked = run.annotations().to_pandas().query("by == 'second'")["node_id"]
    assert before["confidence"][asked].median() < before["confidence"].quantile(0.35)


def test_each_name_in_by_is_a_teacher(unlabelled, truth, tmp_path):
    noise = dict(zip(truth, np.random.default_rng(7).choice(CLASSES, len(truth)), strict=True))
    answers = pd.concat([table(truth, by="<b>good"), table(noise, by="noise")])
    run = gr.run(unlabelled[0], tmp_path / "run", RECORDED, {"evidence.answers": answers}, "policy.budget=150")
    good, bad = sorted(run.metrics["teachers"], key=lambda teacher: teacher["by"])
    assert (good["answers"], bad["answers"], len(run.answers())) == (150, 150, 150)
    assert good["accuracy"] > bad["accuracy"] + 0.2
    gr.report(run, tmp_path / "report.html")
    gr.export(run, tmp_path / "labels.csv")
    assert "&lt;b&gt;good" in (tmp_path / "report.html").read_text()
    assert sum(bool(row["answer"]) for row in read_rows(tmp_path / "labels.csv")) == 150
    with pytest.raises(InputError, match="in a column `by`"):
        gr.run(unlabelled[0], tmp_path / "other", RECORDED, {"evidence.answers": answers.drop(columns="by")})


@pytest.mark.slow
def test_an_endpoint_gets_the_trajectory_and_examples_but_never_an_audits(colours, provider, tmp_path):
    run = gr.run(colours, tmp_path / "run", "policy.budget=0")
    labels = labels_of(run)
    files = {}
    for name, audit in (("audit", True), ("review", False)):
        gr.review(run, tmp_path / f"{name}.csv", count=20, audit=audit)
        rows = pd.read_csv(tmp_path / f"{name}.csv", encoding="utf-8-sig")
        rows.assign(label=rows["id"].map(labels)).to_csv(tmp_path / f"{name}.csv", index=False)
        gr.learn(run, tmp_path / f"{name}.csv")
        files[name] = set(rows["id"])
    provider.confidence = 0.5
    run = gr.run(colours, run.folder, provider.settings, "policy.budget=10", "policy.examples=12", "policy.group=1")
    steps = run.traces().to_pandas().groupby("node_id")["action"].agg(" ".join)
    assert set(steps) == {"examples predict think topological semantic refine predict"}
    assert all("most specific" in text for text in provider.prompts)
    shown = [[line.split()[2].rstrip(".") for line in text.split("\n") if " => " in line] for text in provider.prompts]
    assert all(len(ids) == 12 and ids[:8] == shown[0][:8] and set(ids) <= files["review"] for ids in shown)
    assert not any(f") Thing {node}." in text for text in provider.prompts for node in files["audit"])

    gr.run(colours, run.folder, provider.settings, "llm.model=other", "policy.budget=3", "policy.examples=0")
    assert not any("=>" in text or ") Thing" in text for text in provider.prompts[40:])
    assert [teacher["by"] for teacher in run.metrics["teachers"]] == ["any (graphreact)", "other (graphreact)"]
    gr.run(colours, run.folder, provider.settings, "policy.budget=10")
    assert len(provider.prompts) == 52


@pytest.mark.slow
def test_a_real_strong_teachers_answers_stand_and_the_student_grows(tmp_path):
    source = real_source("debian")
    graph = gr.prepare(source, tmp_path / "graph")
    run = gr.run(graph, tmp_path / "run", RECORDED, f"evidence.answers={source}/strong.parquet", "policy.budget=600")
    assert run.metrics["accuracy"] > 0.945
    assert run.store.student().read_json("student.json")["numbers"]["network_share"] > 0
    assert labels_of(gr.predict(run, graph, tmp_path / "again")) == labels_of(run)


def test_an_umbrella_class_is_disputed_until_a_review_settles_it(tmp_path):
    """The person sides with the teacher, which names a class that the class names never suggest."""
    graph, truth = prepare_graph(tmp_path / "graph", seed=1)
    vague = {node: CLASSES[3] if place % 4 == 0 else label for place, (node, label) in enumerate(truth.items())}
    run = gr.run(graph, tmp_path / "run", RECORDED, {"evidence.answers": vague})
    assert any("may be a broad one" in warning for warning in run.metrics["warnings"])
    before = labels_of(run)
    review = filled_review(run, tmp_path / "review.csv", vague)
    assert {row["label"] for row in read_rows(review)[:8]} == {CLASSES[3]}
    gr.learn(run, review)
    assert not any("may be a broad one" in warning for warning in run.metrics["warnings"])
    assert list(labels_of(run).values()).count(CLASSES[3]) > 50 + list(before.values()).count(CLASSES[3])


@pytest.mark.parametrize("classes", [CLASSES[:1], CLASSES])
def test_a_teacher_that_knows_nothing_changes_almost_no_label(unlabelled, truth, fresh_run, tmp_path, classes):
    said = dict(zip(truth, np.random.default_rng(7).choice(classes, len(truth)), strict=True))
    run = gr.run(unlabelled[0], tmp_path / "taught", RECORDED, {"evidence.answers": said})
    assert run.metrics["teachers"][0]["trust"] < 0.01
    assert len(labels_of(run).items() - labels_of(fresh_run).items()) < 20
