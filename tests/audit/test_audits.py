"""Ways in which an audit could be fooled by accident. The benchmark `audits` repeats them on real predictions."""

import shutil

import pandas as pd
import pytest

import graphreact_ray as gr
from tests.reviewing import CLASSES, exported, filled_review, id_of, labels_of, read_rows, write_rows


def precision_of(rows, truth):
    accepted = rows[rows["accepted"]]
    return (accepted["label"] == accepted.index.map(truth)).mean()


def wrong(label):
    return CLASSES[CLASSES.index(label) - 1]


@pytest.mark.parametrize("way", ["skipped", "deleted", "deleted, with no ref"])
def test_hard_nodes_count_until_they_are_answered(fresh_run, truth, tmp_path, way):
    labels = labels_of(fresh_run)
    honest = read_rows(filled_review(fresh_run, tmp_path / "audit.csv", truth, count=150, audit=True))
    hard = [row for row in honest[:-1] if row["label"] != labels[id_of(row)]]
    rows = [row | {"label": ""} if row in hard else row for row in honest if way == "skipped" or row not in hard]
    if way == "deleted, with no ref":
        rows = [{"id": id_of(row), "label": row["label"]} for row in rows]
    biased = gr.learn(fresh_run, write_rows(tmp_path / "easy.csv", rows[::-1]))["audit"]
    assert (biased["nodes"], biased["unanswered"]) == (150, len(hard))
    assert "counts each of those as an error" in fresh_run.metrics["warnings"][-1]
    assert precision_of(exported(fresh_run, tmp_path, 0.95), truth) >= 0.95

    fresh = gr.Run.open(shutil.copytree(tmp_path / "run", tmp_path / "fresh"))
    audit = gr.learn(fresh, filled_review(fresh, tmp_path / "fresh.csv", truth, count=40, audit=True, seed=1))["audit"]
    assert (audit["nodes"], audit["unanswered"]) == (40, 0)

    rest = filled_review(fresh_run, tmp_path / "rest.csv", truth, count=len(hard), audit=True)
    assert read_rows(rest) == hard
    audit = gr.learn(fresh_run, rest)["audit"]
    assert (audit["nodes"], audit["unanswered"], audit["accuracy"]) == (150, 0, biased["accuracy"])
    assert audit["accuracy_ci"][1] < biased["accuracy_ci"][1]


def test_rows_that_were_not_reached_do_not_count(fresh_run, truth, tmp_path):
    rows = read_rows(filled_review(fresh_run, tmp_path / "audit.csv", truth, count=50, audit=True))
    begun = write_rows(tmp_path / "begun.csv", rows[:20] + [row | {"label": ""} for row in rows[20:]])
    assert gr.learn(fresh_run, begun)["audit"].items() >= {"nodes": 20, "unanswered": 0}.items()


def test_the_audit_of_a_pilot_is_refused(unlabelled, fresh_run, truth, tmp_path):
    pilot = gr.run(unlabelled[0], tmp_path / "pilot", "policy.budget=0", {"select.ids": list(truth)[20:120]})
    gr.review(fresh_run, tmp_path / "own.csv", 100, audit=True)
    with pytest.raises(gr.GraphReActError, match="did not draw"):
        gr.learn(fresh_run, filled_review(pilot, tmp_path / "audit.csv", truth, count=60, audit=True))


@pytest.mark.parametrize("when", ["evidence", "learned before", "learned after"])
def test_labels_given_in_bulk_are_sampled_or_not_accepted(unlabelled, truth, tmp_path, when):
    old = {node_id: label if at % 4 else wrong(label) for at, (node_id, label) in enumerate(list(truth.items())[:250])}
    run = gr.run(
        unlabelled[0], tmp_path / "run", "policy.budget=0", {"evidence.labels": old} if when == "evidence" else {}
    )
    if when == "learned before":
        gr.learn(run, old)
    assert not exported(run, tmp_path, 0.9)["accepted"].any()
    audit = filled_review(run, tmp_path / "audit.csv", truth, count=120, audit=True)
    assert old.keys() & {id_of(row) for row in read_rows(audit)}
    assert gr.learn(run, audit)["others_changed"] == 0
    if when == "learned after":
        gr.learn(run, old)
    assert precision_of(exported(run, tmp_path, 0.9), truth) >= 0.9
    unaudited = exported(run, tmp_path, 0.5).drop([id_of(row) for row in read_rows(audit)])
    assert set(unaudited[unaudited["source"] == "person"]["accepted"]) == {when != "learned after"}


def test_mending_the_errors_that_an_audit_found_does_not_flatter_it(unlabelled, truth, tmp_path):
    old = {node_id: label if at % 3 else wrong(label) for at, (node_id, label) in enumerate(truth.items())}
    run = gr.run(unlabelled[0], tmp_path / "run", "policy.budget=0", {"evidence.labels": old})
    audit = filled_review(run, tmp_path / "audit.csv", truth, count=100, audit=True)
    before = gr.learn(run, audit)["audit"]
    mended = old | {id_of(row): row["label"] for row in read_rows(audit)}
    assert gr.run(unlabelled[0], run, "policy.budget=0", {"evidence.labels": mended}).metrics["audit"] == before


@pytest.mark.slow
def test_no_class_fits_is_the_runs_error_unless_it_has_a_label_for_that(unlabelled, fresh_run, truth, tmp_path):
    said = {node_id: "(None)" if label == CLASSES[3] else label for node_id, label in truth.items()}
    labels = labels_of(fresh_run)
    gr.learn(fresh_run, path := filled_review(fresh_run, tmp_path / "audit.csv", said, count=80, audit=True))
    audited = [id_of(row) for row in read_rows(path)]
    no_fit = [node_id for node_id in audited if said[node_id] == "(None)"]
    assert fresh_run.metrics["audit"]["accuracy"] == sum(labels[node_id] == said[node_id] for node_id in audited) / 80
    gr.learn(fresh_run, filled_review(fresh_run, tmp_path / "review.csv", said))
    predicted = gr.predict(fresh_run, unlabelled[0], tmp_path / "predicted")
    gr.learn(predicted, {"n1": "red"})
    for run in (fresh_run, predicted):
        rows = exported(run, tmp_path, 0.5).loc[no_fit]
        assert (rows["label"].isna() & ~rows["accepted"] & (rows["source"] == "person")).all()
        assert run.metrics["failed"] == 0
    assert "A person found that no category fits" in gr.explain(fresh_run, no_fit[0])
    gr.report([fresh_run, predicted], tmp_path / "report.html")

    other = gr.run(
        unlabelled[0], tmp_path / "other", "policy.budget=0", "policy.other=misc", {"evidence.labels": fresh_run}
    )
    gr.learn(other, {"n1": "(none)"})
    labels = labels_of(other)
    assert {labels[node_id] for node_id in ("n1", *no_fit)} == {"misc"}


@pytest.mark.parametrize("name", ["labels.csv", "labels.parquet"])
def test_of_an_export_only_the_changed_rows_are_learned_however_old_it_is(fresh_run, truth, tmp_path, name):
    path = tmp_path / name
    gr.export(fresh_run, path)
    assert gr.learn(fresh_run, path)["new_labels"] == 0
    is_csv = path.suffix == ".csv"
    rows = pd.read_csv(path, dtype=str, keep_default_na=False) if is_csv else pd.read_parquet(path)
    audited = {
        id_of(row) for row in read_rows(filled_review(fresh_run, tmp_path / "a.csv", truth, count=80, audit=True))
    }
    gr.learn(fresh_run, tmp_path / "a.csv", filled_review(fresh_run, tmp_path / "review.csv", truth))
    people = fresh_run.to_pandas().query("source == 'person'")["node_id"]
    is_error = (rows["label"].str.lstrip("'") != rows["node_id"].map(truth)) & ~rows["node_id"].isin(people)
    errors = rows.index[is_error & (rows.index >= 20)][:20]
    rows.loc[errors, "label"] = rows["node_id"].map(truth)
    rows.to_csv(path, index=False, sep=";") if is_csv else rows.to_parquet(path)
    changes = gr.learn(fresh_run, path)
    assert (changes["new_labels"], changes["replaced_labels"], changes["audit"]["nodes"]) == (20, 0, len(audited))
    with pytest.raises(gr.GraphReActError, match="changed since, and it has no `ref`"):
        gr.learn(fresh_run, rows[20:].drop(columns="ref"))


def test_of_the_predictions_themselves_only_the_changed_rows_are_learned(fresh_run):
    rows = fresh_run.to_pandas()
    rows.loc[30, "label"] = wrong(rows.loc[30, "label"])
    assert gr.learn(fresh_run, rows)["new_labels"] == 1
