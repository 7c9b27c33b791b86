import itertools
import os
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.review.refs import ref_of
from graphreact_ray.storage import Folder
from tests.reviewing import accuracy_of_others, filled_review, labels_of, read_rows, write_rows
from tests.scripted import ScriptedEngine, read_log
from tests.support import real_source


def files_of(run):
    return {path: path.read_bytes() for path in Path(run.folder.path()).rglob("*") if path.is_file()}


def state_of(run):
    return run.predictions(), run.answers(), run.metrics


def test_a_review_teaches_the_other_nodes(fresh_run, truth, tmp_path, capsys):
    before = accuracy_of_others(fresh_run, truth)
    path = filled_review(fresh_run, tmp_path / "a.b=c.csv", truth, count=40)
    assert main(["learn", str(fresh_run.folder), str(path)]) == 0
    assert "other nodes that changed" in capsys.readouterr().out
    assert fresh_run.to_pandas()["source"].value_counts()["person"] == 40
    assert accuracy_of_others(fresh_run, truth) > before + 0.03


def test_the_same_file_twice_changes_nothing_and_a_later_label_wins(fresh_run, truth, tmp_path):
    path = filled_review(fresh_run, tmp_path / "review.csv", truth)
    gr.learn(fresh_run, path, {"n1": "red"})
    before = files_of(fresh_run)
    assert gr.learn(fresh_run, path)["new_labels"] == 0
    assert files_of(fresh_run) == before
    later = pd.DataFrame({"id": ["n1", "n1"], "label": ["blue", "Blue"]})
    assert gr.learn(fresh_run, later)["replaced_labels"] == 1
    assert labels_of(fresh_run)["n1"] == "blue"


@pytest.mark.parametrize("columns", [("id", "label", "ref"), ("id", "label")])
def test_an_earlier_file_never_undoes_a_correction(fresh_run, truth, tmp_path, columns):
    rows = read_rows(filled_review(fresh_run, tmp_path / "review.csv", truth))
    rows = [{name: row[name] for name in columns} for row in rows if row["id"].startswith("n")]
    path = write_rows(tmp_path / "first.csv", rows)
    node_id, label = rows[0]["id"], rows[0]["label"]
    other = "green" if label == "red" else "red"
    gr.learn(fresh_run, path)
    gr.learn(fresh_run, {node_id: other})
    gr.learn(fresh_run, path, shutil.copy(path, tmp_path / "first (1).csv"))
    assert labels_of(fresh_run)[node_id] == other
    for meant in (label, other, label):  # A new file takes it back, and so does a change in that file.
        gr.learn(fresh_run, write_rows(tmp_path / "second.csv", [{"id": node_id, "label": meant}]))
        assert labels_of(fresh_run)[node_id] == meant


@pytest.mark.parametrize(("written", "typed"), [("n12", "n13"), ("n12", "999"), ("é ü", "n1"), ("MAR1", "7")])
def test_a_retyped_id_is_refused(fresh_run, tmp_path, written, typed):
    path = write_rows(tmp_path / "review.csv", [{"id": typed, "label": "red", "ref": ref_of("review", written)}])
    with pytest.raises(gr.GraphReActError, match=rf"review\.csv, row 2: the id is '{typed}'.*'{written}'"):
        gr.learn(fresh_run, path)


def test_the_encoding_can_be_named(fresh_run, tmp_path):
    (tmp_path / "known.csv").write_bytes("id,label\né ü,red\n".encode("cp850"))
    assert main(["learn", str(fresh_run.folder), str(tmp_path / "known.csv"), "source.encoding=cp850"]) == 0
    settings = ["policy.budget=0", "source.encoding=cp850", f"evidence.labels={tmp_path}/known.csv"]
    run = gr.run(fresh_run.manifest.graph, tmp_path / "new", *settings, f"select.ids={tmp_path}/known.csv")
    assert labels_of(run) == {"é ü": labels_of(fresh_run)["é ü"]} == {"é ü": "red"}


def test_labels_of_one_class_do_not_swell_it(fresh_run, truth):
    before = pd.Series(labels_of(fresh_run))
    given = [node_id for node_id, label in truth.items() if label == "green"][:60]
    gr.learn(fresh_run, dict.fromkeys(given, "green"))
    is_right = [(labels == pd.Series(truth)).drop(given).mean() for labels in (before, pd.Series(labels_of(fresh_run)))]
    assert is_right[1] > is_right[0] - 0.01


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,label\nn1,red\nnobody,red\n", r"bad\.csv.* 3: no node has the id 'nobody'"),
        ("id,label\nn1,red\nn2,gren\n", r"bad\.csv.* 3: 'gren' is not a category.*'green'"),
        ("id,label\nn1,red\nn1,blue\n", r"'n1' is 'red' in .*bad\.csv, row 2, and 'blue' in .*bad\.csv, row 3"),
        ('id,note,label\nn1,"big,red\nn2,a 12",blue\n', r"bad\.csv, row 2: quotes enclose.*source\.quotes"),
        ("id,label\nn1,none\n", r"write \(none\)"),
        ("id,label\nn1,\n", "no label in any row"),
        ("id,suggested\nn1,red\n", "label"),
    ],
)
def test_a_bad_file_applies_nothing(fresh_run, tmp_path, text, words):
    (tmp_path / "bad.csv").write_text(text)
    before = files_of(fresh_run)
    with pytest.raises(gr.GraphReActError, match=words):
        gr.learn(fresh_run, {"n5": "red"}, tmp_path / "bad.csv")
    assert files_of(fresh_run) == before


def test_an_audit_is_known_without_its_ref_column_and_corrections_are_not_taken_for_it(fresh_run, truth, tmp_path):
    rows = read_rows(filled_review(fresh_run, tmp_path / "audit.csv", truth, count=50, audit=True))
    rows = [{"id": row["id"], "label": row["label"]} for row in rows if row["id"].startswith("n")]
    drawn = {row["id"] for row in rows}
    corrections = [rows[0]["id"], *(node_id for node_id in ("n1", "n2", "n3", "n4", "n5") if node_id not in drawn)]
    assert gr.learn(fresh_run, {node_id: truth[node_id] for node_id in corrections})["audit"] is None
    audit = gr.learn(fresh_run, write_rows(tmp_path / "plain.csv", rows))["audit"]
    assert audit["nodes"] - audit["unanswered"] == len(rows)


@pytest.mark.slow
def test_labels_outlast_a_larger_budget(unlabelled, truth, tmp_path):
    engine = partial(ScriptedEngine, log=tmp_path / "asked")
    run = gr.run(unlabelled[0], tmp_path / "run", "policy.budget=10", engine=engine)
    gr.learn(run, filled_review(run, tmp_path / "audit.csv", truth, count=20, audit=True))
    gr.learn(run, filled_review(run, tmp_path / "review.csv", truth, count=20))
    assert (len(read_log(tmp_path / "asked")), run.metrics["llm_calls"]) == (10, 10)
    run = gr.run(unlabelled[0], tmp_path / "run", "policy.budget=20", engine=engine)
    assert run.to_pandas()["source"].value_counts()["person"] == 40
    assert (len(read_log(tmp_path / "asked")), run.metrics["audit"]["nodes"]) == (20, 20)


@pytest.fixture(scope="module")
def every_node(unlabelled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("direct")
    return gr.run(unlabelled[0], folder, "policy.name=direct", "calibration.nodes=0", engine=ScriptedEngine)


def test_a_run_that_asked_about_every_node_learns_and_keeps_its_answers(unlabelled, every_node, truth, tmp_path):
    run = gr.Run.open(shutil.copytree(every_node.folder.path(), tmp_path / "run"))
    audit = filled_review(run, tmp_path / "audit.csv", truth, count=50, audit=True)
    assert gr.learn(run, audit)["others_changed"] == 0
    gr.learn(run, filled_review(run, tmp_path / "review.csv", truth, count=60))
    assert accuracy_of_others(run, truth) > accuracy_of_others(every_node, truth) + 0.1
    assert (run.answers(), run.traces()) == (every_node.answers(), every_node.traces())
    learned = run.predictions()
    engine = partial(ScriptedEngine, log=tmp_path / "asked")
    gr.run(unlabelled[0], run.folder, "policy.name=direct", "calibration.nodes=0", engine=engine)
    assert (run.predictions(), read_log(tmp_path / "asked")) == (learned, [])


@pytest.mark.parametrize("policy", ["cascade", "direct"])
def test_a_kill_between_any_two_writes_leaves_the_run_before_or_after(unlabelled, policy, truth, tmp_path, monkeypatch):
    """Each copy of the folder is what a kill at that moment would leave."""
    settings = (f"policy.name={policy}", "policy.budget=0", "calibration.nodes=0", "select.limit=32")
    run = gr.run(unlabelled[0], tmp_path / "run", *settings, engine=ScriptedEngine)
    files = [filled_review(run, tmp_path / f"{audit}.csv", truth, count=8, audit=audit) for audit in (True, False)]
    numbers = itertools.count()

    def copying(method):
        def wrapper(*arguments):
            ignored = shutil.ignore_patterns("driver.json", "*.tmp", ".*")
            shutil.copytree(tmp_path / "run", tmp_path / "kills" / str(next(numbers)), ignore=ignored)
            return method(*arguments)

        return wrapper

    before = state_of(run)
    with monkeypatch.context() as patched:
        patched.setattr(Folder, "map", lambda _, function, items: map(function, items))
        patched.setattr("os.rename", copying(os.rename))
        for name in ("writing", "delete"):
            patched.setattr(Folder, name, copying(getattr(Folder, name)))
        gr.learn(run, *files)
    after = state_of(run)
    killed = [gr.Run.open(tmp_path / "kills" / str(number)) for number in range(next(numbers))]
    outcomes = [[before, after].index(state_of(other)) for other in killed]
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}
    for other in killed[::3]:
        gr.learn(other, *files)
        assert state_of(other) == after


@pytest.mark.slow
def test_a_run_on_s3_learns_like_one_on_disk(unlabelled, fresh_run, truth, s3, tmp_path):
    remote = gr.run(unlabelled[0], s3("learning"), "policy.budget=0")
    path = filled_review(remote, tmp_path / "review.csv", truth)
    assert gr.learn(remote, path) == gr.learn(fresh_run, path)
    assert remote.predictions() == fresh_run.predictions()


def test_tasks_on_the_cluster_learn_like_the_driver(cluster, unlabelled, fresh_run, truth, tmp_path):
    on_ray = gr.run(unlabelled[0], tmp_path / "ray", "policy.budget=0", "run.driver_nodes=0")
    path = filled_review(on_ray, tmp_path / "review.csv", truth)
    assert gr.learn(on_ray, path) == gr.learn(fresh_run, path)
    assert labels_of(on_ray) == labels_of(fresh_run)


@pytest.mark.slow
def test_the_loop_on_debian(tmp_path):
    from benchmarks.reviewing import one_loop

    figures = one_loop(gr.prepare(real_source("debian"), tmp_path / "graph"), tmp_path, 0)
    assert figures["after"] >= 0.85 > figures["before"]
    assert figures["accepted"] >= 0.6
    assert figures["ece"] <= 0.05
    assert figures["broken"] <= 4
