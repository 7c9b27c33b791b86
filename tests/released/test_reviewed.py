"""What release cfef17e stored opens whole, and goes on."""

import itertools
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

import graphreact_ray as gr
from graphreact_ray.audit.sample import Audit
from graphreact_ray.errors import StorageError
from graphreact_ray.run.migrations import migrate
from graphreact_ray.storage import Folder
from tests.growing import TRUTH, VECTORS, by_id
from tests.released.conftest import RELEASE
from tests.released.write_reviewed import ANSWERED, DIRECT, DRAWN, SETTINGS, SKIPPED, UNFINISHED
from tests.reviewing import read_rows, write_rows
from tests.scripted import read_log


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE.with_name("cfef17e"), tmp_path / "stored"))
    return gr.Run.open("run")


def test_it_reads_as_it_did_and_its_audit_counts_the_missing_rows(run, tmp_path):
    before = read_rows(tmp_path / "stored/labels.csv")
    for row in before:
        del row["reason"]  # Reasons are worded anew by each release.
    gr.export(run, tmp_path / "again.csv", 0.7, "graph")
    after = read_rows(tmp_path / "again.csv")
    assert [{name: row[name] for name in before[0]} for row in after] == before
    assert sum(row["accepted"] == "true" for row in after) > 100
    gr.report([run, "predicted"], "report.html", "graph")
    assert f"checked {DRAWN - 10} random nodes" in (tmp_path / "stored/report.html").read_text()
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


@pytest.mark.parametrize("folder", ["run", "direct", "predicted"])
def test_its_classes_are_changed_with_all_that_it_holds(run, folder):
    before = gr.Run.open(folder)
    after = gr.reclass(before, {"red": "warm"}, "renamed", graph="graph")
    assert by_id(after).eq(by_id(before).replace("red", "warm")).mean() > 0.97
    assert (len(after.annotations()), after.metrics["llm_calls"]) == (len(said(before)), before.metrics["llm_calls"])
    assert (
        "pink" in gr.reclass(before, {"old": ["red"] * 2, "new": ["red", "pink"]}, "split", graph="graph").space.classes
    )


def said(run):
    """Without digests, of which a migration finds more than were stored."""
    return run.annotations().drop_columns("digest").to_pylist()


def test_its_annotations_say_who_said_what(run):
    rows = run.annotations().to_pandas()
    assert rows.groupby(["kind", "by", "purpose"]).size().to_dict() == {
        ("model", "evidence.answers", "recorded"): 30,
        ("person", "evidence.labels", "known"): 5,
        ("person", "review.csv", "given"): 10,
        ("audit", "audit.csv", "audit"): DRAWN - 10 - len(SKIPPED),
    }
    assert rows["digest"].notna().all()
    assert len(gr.Run.open("killed").annotations()) == len(rows) + 1
    shortlists = gr.Run.open("cascade-half").annotations()["classes"].to_pylist()
    assert {offered.count(",") + 1 for offered in shortlists} == {2}


@pytest.mark.parametrize("name", ["run", "predicted", "direct", "killed", "direct-half"])
def test_reading_it_writes_nothing_to_it_or_to_its_graph(run, tmp_path, monkeypatch, name):
    """Root ignores file modes, so the folder itself refuses."""
    writing = Folder.writing

    def refusing(folder, *arguments, **options):
        if str(folder).startswith(str(tmp_path / "stored")):
            raise StorageError("read-only")
        return writing(folder, *arguments, **options)

    monkeypatch.setattr(Folder, "writing", refusing)
    old = gr.Run.open(name)
    assert gr.export(old, tmp_path / "out.csv", graph="graph", partial=True) == len(old.predictions()) > 0
    assert "Reason: " in gr.explain(old, old.predictions()["node_id"][0].as_py(), "graph")
    gr.report(old, tmp_path / "report.html", "graph")
    assert gr.info(old)["format"] == 1


@pytest.mark.parametrize("name", ["run", "direct", "killed"])
def test_a_migration_that_is_killed_at_any_write_loses_nothing(run, tmp_path, monkeypatch, name):
    """Each copy of the folder is what a kill at that moment would leave."""
    old = gr.Run.open(name)
    graph = old.graph("graph")
    before = (said(old), old.predictions(), old.traces(), Audit.stored(old.store, old.store.people()).summary())
    numbers = itertools.count()

    def copying(method):
        def wrapper(*arguments):
            shutil.copytree(name, tmp_path / "kills" / str(next(numbers)), ignore=shutil.ignore_patterns(".*"))
            return method(*arguments)

        return wrapper

    with monkeypatch.context() as patched:
        for method in ("writing", "delete"):
            patched.setattr(Folder, method, copying(getattr(Folder, method)))
        migrate(old.store, graph, old.store.selected())
    assert len(pq.read_table(f"{name}/annotations")) == len(before[0])
    killed = [gr.Run.open(tmp_path / "kills" / str(number)) for number in range(0, next(numbers), 3)]
    assert {other.manifest.format for other in killed} == {1, 2}
    for other in killed:
        assert said(other) == before[0]
        store = migrate(other.store, graph, other.store.selected())
        assert (
            said(other),
            other.predictions(),
            other.traces(),
            Audit.stored(store, store.people()).summary(),
        ) == before


@pytest.mark.parametrize(("name", "questions"), [("cascade-half", 30), ("direct-half", 40)])
def test_an_unfinished_run_asks_only_the_rest(run, engine, tmp_path, name, questions):
    before = said(gr.Run.open(name))
    finished = gr.run("graph", name, UNFINISHED[name], engine=engine)
    assert (len(read_log(tmp_path / "asked")), finished.metrics["llm_calls"]) == (questions - ANSWERED, questions)
    assert said(finished)[: len(before)] == before


def test_a_run_that_asked_about_every_node_keeps_its_answers_apart_from_its_labels(run):
    direct = gr.Run.open("direct")
    answers = direct.answers()
    assert len(answers) == DIRECT["select.limit"]
    assert gr.learn(direct, {answers["node_id"][9].as_py(): "red"}, graph="graph")["teaching_labels"] == 5
    assert (direct.answers(), gr.info(direct)["format"]) == (answers, 2)


def test_its_prediction_is_finished_already(run):
    before = gr.Run.open("predicted").predictions()
    assert gr.predict(run, "graph", "predicted").predictions() == before
