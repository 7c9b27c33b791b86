"""What an audit makes possible, and the reasons in an export."""

import logging
import re

import numpy as np
import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from tests.reviewing import CLASSES, accuracy_of_others, exported, filled_review, labels_of, read_rows


def report_of(tmp_path, *runs):
    gr.report(runs, tmp_path / "report.html")
    return (tmp_path / "report.html").read_text()


def test_an_audit_measures_and_recalibrates_but_never_teaches(fresh_run, truth, tmp_path):
    before = labels_of(fresh_run)
    accuracy = accuracy_of_others(fresh_run, truth)
    assert "Accuracy is unknown" in report_of(tmp_path, fresh_run)
    changes = gr.learn(fresh_run, filled_review(fresh_run, tmp_path / "audit.csv", truth, count=200, audit=True))
    rows = exported(fresh_run, tmp_path)
    audited = rows.index[rows["source"] == "person"]
    audit = fresh_run.metrics["audit"]
    assert (audit["nodes"], changes["others_changed"], changes["teaching_labels"]) == (200, 0, 0)
    assert audit["accuracy"] == np.mean([before[node_id] == truth[node_id] for node_id in audited])
    assert audit["accuracy_ci"][0] < accuracy < audit["accuracy_ci"][1]
    assert rows["confidence"].drop(audited).mean() == pytest.approx(audit["accuracy"], abs=0.04)
    page = report_of(tmp_path, fresh_run)
    assert f"<b>{audit['accuracy']:.1%}</b> are right" in page
    assert "Accuracy is unknown" not in page

    gr.learn(fresh_run, filled_review(fresh_run, tmp_path / "review.csv", truth, count=40))
    assert fresh_run.metrics["audit"]["nodes"] == 200
    assert audit["accuracy"] + 0.1 < fresh_run.metrics["audit"]["accuracy"] < 1


def test_one_audit_judges_two_runs(unlabelled, fresh_run, truth, tmp_path):
    other = gr.run(unlabelled[0], tmp_path / "other", "policy.budget=0")
    audit = filled_review(fresh_run, tmp_path / "audit.csv", truth, count=200, audit=True)
    untaught = gr.learn(fresh_run, audit)["audit"]
    gr.learn(fresh_run, filled_review(fresh_run, tmp_path / "review.csv", truth, count=40))
    page = report_of(tmp_path, other, fresh_run)
    assert "on 200 nodes of an audit" in page
    assert "<b>run</b> is better than <b>other</b>" in page
    assert gr.learn(other, audit)["audit"] == untaught


def test_accepted_labels_keep_the_promise(fresh_run, truth, tmp_path, caplog):
    caplog.set_level(logging.INFO, "graphreact_ray")
    gr.learn(fresh_run, filled_review(fresh_run, tmp_path / "review.csv", truth, count=60))
    rows = exported(fresh_run, tmp_path, 0.9)
    assert rows["accepted"].equals(rows["source"] == "person")
    assert re.search(r"no audit. It needs about \d+ more labels", caplog.text)

    gr.learn(fresh_run, filled_review(fresh_run, tmp_path / "audit.csv", truth, count=200, audit=True))
    rows = exported(fresh_run, tmp_path, 0.9).query("source != 'person'")
    accepted = rows[rows["accepted"]]
    assert 0.4 < rows["accepted"].mean() < 1
    assert (accepted["label"] == accepted.index.map(truth)).mean() >= 0.9
    assert "With 90% confidence, at least 90%" in caplog.text

    assert main(["export", str(fresh_run.folder), "--out", str(tmp_path / "labels.csv"), "--precision", "0.9"]) == 0
    rows = read_rows(tmp_path / "labels.csv")
    assert list(rows[0])[-3:] == ["reason", "runner_up", "accepted"]
    assert {row["accepted"] for row in rows} == {"true", "false"}
    with pytest.raises(gr.GraphReActError, match=r"such as 0\.9"):
        gr.export(fresh_run, tmp_path / "labels.csv", 90)


def test_every_reason_is_true(unlabelled, truth, tmp_path):
    answers = dict(list(truth.items())[:120]) | {"n200": CLASSES[CLASSES.index(truth["n200"]) - 1]}
    table = [
        {"id": node, "label": label, "confidence": 0.02 if node == "n200" else 1} for node, label in answers.items()
    ]
    settings = {
        "policy.teacher": "recorded",
        "evidence.answers": pd.DataFrame(table),
        "evidence.labels": {"n300": truth["n300"]},
    }
    run = gr.run(unlabelled[0], tmp_path / "run", settings)
    rows = exported(run, tmp_path)
    assert rows.loc["n300", "reason"] == "A person gave this label."
    assert (rows["runner_up"] != rows["label"]).all()
    resembling = 0
    for node_id, row in rows.drop("n300").iterrows():
        said = answers.get(node_id)
        assert row.reason.startswith(f"A recorded answer says {said}") == bool(said)
        assert (", but " in row.reason) == bool(said and said != row.label)
        assert row.label in row.reason
        for others, who in re.findall(r"from nodes such as (.+), which (.+?) called", row.reason):
            assert {(truth if who == "a person" else answers)[other] for other in others.split(" and ")} == {row.label}
            resembling += 1
    assert resembling > 10
    assert f"differs from the LLM's answer, {answers['n200']}" in gr.explain(run, "n200")
