"""What release cfef17e stored of people's work opens whole, and goes on."""

import shutil

import pandas as pd
import pytest

import graphreact_ray as gr
from tests.growing import TRUTH, VECTORS
from tests.released.conftest import RELEASE
from tests.released.write_reviewed import DRAWN, SETTINGS, SKIPPED
from tests.reviewing import read_rows, write_rows


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE.with_name("cfef17e"), tmp_path / "stored"))
    return gr.Run.open("run")


def test_it_reads_as_it_did_and_its_audit_counts_the_missing_rows(run, tmp_path):
    before = read_rows(tmp_path / "stored/labels.csv")
    gr.export(run, tmp_path / "again.csv", 0.7, "graph")
    after = read_rows(tmp_path / "again.csv")
    assert [{name: row[name] for name in before[0]} for row in after] == before
    assert sum(row["accepted"] == "true" for row in after) > 100
    gr.report([run, "predicted"], "report.html", "graph")
    assert (
        f"on {DRAWN - 10} random nodes, of which {len(SKIPPED)} have" in (tmp_path / "stored/report.html").read_text()
    )
    assert (gr.SavedStudent("student").label(list(VECTORS)) == TRUTH).mean() > 0.9


def test_its_files_are_known_and_its_audit_is_completed(run, tmp_path):
    labels = run.predictions(["label"])
    changes = gr.learn(run, "review.csv", "audit.csv", "labels.csv", graph="graph")
    assert (changes["new_labels"], changes["replaced_labels"], run.predictions(["label"])) == (0, 0, labels)
    gr.review(run, tmp_path / "rest.csv", len(SKIPPED) + 10, audit=True, graph="graph")
    rows = [row | {"label": TRUTH[row["id"]]} for row in read_rows(tmp_path / "rest.csv")]
    changes = gr.learn(run, write_rows(tmp_path / "rest.csv", rows), graph="graph")
    assert (changes["audit"]["nodes"], changes["audit"]["unanswered"], changes["teaching_labels"]) == (DRAWN, 0, 10)


def test_it_resumes_and_predicts_with_every_label(run):
    def people(stored):
        return pd.Series(*stored.to_pandas().query("source == 'person'")[["label", "node_id"]].T.values).to_dict()

    before = people(run)
    run.folder.delete("metrics.json")
    assert people(gr.run("graph", run, SETTINGS)) == before
    assert run.metrics["audit"].items() >= {"nodes": DRAWN - 10, "unanswered": len(SKIPPED)}.items()
    gr.learn("predicted", {"n160": "red"}, graph="graph")
    assert people(gr.predict("predicted", "graph", "again")) == before | {"n160": "red"}
    assert [row["state"] for row in gr.prune("graph", delete=True)] == ["current", "needed"]
