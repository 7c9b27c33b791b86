"""What release e419051 stored opens whole, resumes and goes on."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import graphreact_ray as gr
from tests.released.conftest import RELEASE
from tests.released.write_taught import (
    ANSWERED,
    CHANGES,
    EXPORTS,
    FINISHED,
    GROWN,
    LARGE,
    OLD,
    SMALL,
    TABLES,
    TAG_VECTORS,
    TAGGED,
    TAGS,
    TRUTH,
    UNFINISHED,
    VECTORS,
    endpoint,
    filled_review,
    prepare,
    read_table,
)
from tests.scripted import read_log

STORED = RELEASE.with_name("e419051")


@pytest.fixture(autouse=True)
def working_copy(tmp_path, monkeypatch):
    """The tests work in a copy, so the graphs of its runs have moved."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def as_released(name, table):
    path = STORED / f"read/{name}.{table}.parquet"
    return pq.read_table(path).to_pylist() if path.exists() else []


def as_today(name, table):
    """The rows in the columns that the release had."""
    before = as_released(name.removeprefix("new-"), table)
    rows = getattr(gr.Run.open(name), table)()
    return (rows.select(list(before[0])) if before else rows).to_pylist()


def assert_keeps(name, table):
    rows = as_today(name, table)
    assert [row for row in as_released(name.removeprefix("new-"), table) if row not in rows] == []


def assert_same_predictions(name, is_fitted_again=False):
    """The node of the conflict is left out, since the release did not limit its confidence to 0.8.

    A student that today's method has fitted gives other probabilities.
    """
    disputed = read_table(STORED / "review.csv")["id"][0]
    both = as_released(name.removeprefix("new-"), "predictions"), as_today(name, "predictions")
    before, after = ([row for row in rows if row["node_id"] != disputed] for rows in both)
    assert [row["label"] for row in after] == [row["label"] for row in before]
    if not is_fitted_again:
        np.testing.assert_allclose(*([row["probabilities"] for row in rows] for rows in (after, before)), atol=1e-3)


def nodes_spoken_of(run):
    """Each node with an annotation, and whether a model made it."""
    return {(row["node_id"], row["kind"] == "model") for row in run.annotations().to_pylist()}


def assert_same_metrics(name, but=()):
    before, after = json.loads((STORED / name / "metrics.json").read_text()), gr.Run.open(name).metrics
    keys = before.keys() - set(but)
    assert {key: after[key] for key in keys} == {key: before[key] for key in keys}


def test_the_graphs_open_and_the_same_source_changes_nothing():
    assert [gr.info(name)["nodes"] for name in ("graph", "tagged")] == [GROWN, TAGGED]
    before = gr.Graph.open("graph").manifest
    assert prepare(GROWN).manifest == before
    assert [row["state"] for row in gr.prune("graph", delete=True, keep=["cascade"])] == ["current", "needed"]


@pytest.mark.parametrize("name", [*FINISHED, *UNFINISHED, "endpoint-half"])
def test_a_run_reads_as_it_did(name):
    for table in TABLES:
        assert as_today(name, table) == as_released(name, table), table
    assert gr.info(name)["format"] == 2


@pytest.mark.parametrize(("name", "graph"), FINISHED.items())
def test_a_finished_run_has_its_metrics_and_is_explained_and_reported(name, graph):
    assert_same_metrics(name)
    assert "Reason: " in gr.explain(name, "n20", graph)
    gr.report(name, "report.html", graph)
    assert ("large (graphreact)" if name == "cascade" else name) in Path("report.html").read_text()


@pytest.mark.parametrize(("file", "options"), EXPORTS.items())
def test_exports_and_promises_are_the_same(file, options):
    name = file.split(".")[0]
    gr.export(name, file, graph=FINISHED[name], **options)
    before = read_table(f"read/{file}").drop(columns="reason")  # Reasons are worded anew by each release.
    pd.testing.assert_frame_equal(read_table(file)[before.columns], before)


@pytest.mark.parametrize(("name", "vectors"), [("cascade", VECTORS), ("reclassed", VECTORS), ("tags", TAG_VECTORS)])
def test_the_student_gives_the_same_labels(name, vectors):
    before, asked = json.loads(Path("read/students.json").read_text())[name], list(vectors[-16:])
    for student in (gr.SavedStudent(f"{name}-student"), gr.student(name, "again", FINISHED[name])):
        assert (student.labels if name == "tags" else student.label)(asked) == before["labels"]
        np.testing.assert_allclose(student.probabilities(asked), before["probabilities"], atol=1e-5)


def test_a_finished_cascade_asks_neither_teacher_again_and_a_larger_budget_asks_the_rest():
    prepare(OLD)  # A finished run goes on only if its version of the graph is the current one.
    with endpoint() as (served, asked):
        gr.run("graph", "cascade", served, LARGE, "run.allow_change=llm.base_url")
        assert asked == []
        assert_same_predictions("cascade")
        assert_same_metrics("cascade", but=["seconds", "warnings"])  # One more tells of the new address.
        before = gr.Run.open("cascade").metrics
        run = gr.run("graph", "cascade", served, "policy.budget=10", "run.allow_change=llm.base_url")
    small, large = run.metrics["teachers"]
    assert (len(asked), small["cost"], large["answers"]) == (2, before["teachers"][0]["cost"], 10)
    more = run.metrics["prompt_tokens"] - before["prompt_tokens"]
    assert large["cost"] == pytest.approx(before["teachers"][1]["cost"] + (10 * more + 40 * 2 * 10) / 1e6)
    assert_keeps("cascade", "annotations")


@pytest.mark.parametrize(("name", "questions"), [("cascade-half", SMALL["policy.budget"]), ("direct-half", 32)])
def test_an_unfinished_run_asks_only_the_rest(engine, tmp_path, name, questions):
    assert len(gr.Run.open(name).answers()) == ANSWERED
    run = gr.run("graph", name, UNFINISHED[name], engine=engine)
    asked = [text for _, _, text in read_log(tmp_path / "asked")]
    assert (len(asked), len(run.answers()), run.metrics["failed"]) == (questions - ANSWERED, questions, 0)
    for row in as_released(name, "annotations"):
        assert not any(f"number {row['node_index']}." in text for text in asked)
    for table in TABLES:
        assert_keeps(name, table)


def test_an_unfinished_run_at_an_endpoint_asks_only_the_rest_and_counts_what_it_had_spent():
    """It goes on with one node in each request. The release stored a question as failed when it stopped."""
    answered = gr.Run.open("endpoint-half").answers()["node_index"].to_pylist()
    with endpoint() as (served, asked):
        run = gr.run("graph", "endpoint-half", served, LARGE, "run.allow_change=llm.base_url", "run.retry_failed=true")
    assert (len(answered), len(asked), len({*answered, *asked})) == (ANSWERED, 8 - ANSWERED, 8)
    assert (run.metrics["nodes"], len(run.metrics["teachers"])) == (OLD, 1)
    assert run.metrics["cost"] >= 0.95 * gr.Run.open("cascade").metrics["teachers"][1]["cost"]
    for table in TABLES:
        assert_keeps("endpoint-half", table)


@pytest.mark.parametrize("name", ["predicted", "reclassed"])
def test_the_same_command_finds_its_folder_finished_and_makes_the_same_run_elsewhere(caplog, name):
    def command(out):
        if name == "predicted":
            return gr.predict("cascade", "graph", out, old_graph="graph")
        return gr.reclass("cascade", CHANGES, out, graph="graph")

    with caplog.at_level(logging.INFO, "graphreact_ray"):
        command(name)
    assert "is finished already" in caplog.text
    assert_same_metrics(name)
    assert as_today(name, "predictions") == as_released(name, "predictions")
    command(f"new-{name}")
    assert_same_predictions(f"new-{name}", is_fitted_again=name == "reclassed")
    assert_keeps(f"new-{name}", "annotations")


def test_its_files_are_known_and_its_conflict_is_settled():
    before = gr.Run.open("cascade").metrics["audit"]
    changes = gr.learn("cascade", "review.csv", "audit.csv", by="Ann", graph="graph")
    assert (changes["new_labels"], changes["replaced_labels"]) == (0, 0)
    gr.learn("cascade", filled_review("cascade", "suspects.csv", 1, suspects=True, graph="graph"), graph="graph")
    assert read_table("suspects.csv")["id"][0] == read_table("review.csv")["id"][0]
    metrics = gr.Run.open("cascade").metrics
    assert (metrics["warnings"], metrics["audit"]["nodes"]) == ([], before["nodes"])


@pytest.mark.parametrize(("name", "graph"), FINISHED.items())
def test_a_finished_run_goes_on_to_learn_predict_and_reclass(name, graph):
    truth = {"tags": TAGS, "reclassed": TRUTH.replace(["green", "blue"], "cool")}.get(name, TRUTH)
    gr.learn(name, filled_review(name, "more.csv", 2, truth, graph=graph), by="Cy", graph=graph)
    assert_keeps(name, "annotations")
    said = gr.Run.open(name).annotations().to_pandas()
    assert (len(said), sum(said["by"] == "Cy")) == (len(as_released(name, "annotations")) + 2, 2)
    predicted = gr.predict(name, graph, "next", old_graph=graph)
    renamed = gr.reclass(predicted, {"red": "warm"}, "renamed", graph=graph)
    assert nodes_spoken_of(renamed) == nodes_spoken_of(predicted) == nodes_spoken_of(gr.Run.open(name))
    before, after = (run.to_pandas()["label"].fillna("") for run in (predicted, renamed))
    assert after.eq(before.replace("red", "warm")).mean() > 0.95
    assert gr.export(renamed, "labels.csv", graph=graph) == len(after)


def test_the_audit_of_its_prediction_lacks_only_the_new_nodes():
    gr.learn("predicted", filled_review("predicted", "new.csv", 5, audit=True, graph="graph"), graph="graph")
    assert set(read_table("new.csv")["id"]) <= set(TRUTH.index[OLD:])
    assert gr.Run.open("predicted").metrics["audit"]["nodes"] > 20
