"""The next step: it follows from the run, the terminal and the report agree on it, and it can be pasted."""

import html
import shlex

import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.report.advice import next_steps
from tests.reviewing import filled_review
from tests.scripted import ScriptedEngine


def advised(run):
    """The commands, without the run's and the graph's folders."""
    return [" ".join(word for word in shlex.split(step.command)[1:] if "/" not in word) for step in next_steps(run)]


def test_the_advice_leads_from_a_first_run_to_certified_labels(unlabelled, truth, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["run", str(unlabelled[0].folder), "--out", "my run", "policy.budget=0"]) == 0
    run, printed = gr.Run.open("my run"), capsys.readouterr().out
    gr.report(run, "report.html")
    for step in next_steps(run):
        assert step.command in printed
        assert step.command in html.unescape((tmp_path / "report.html").read_text())
    assert "guide.csv" in next_steps(run)[0].advice
    assert advised(run) == ["run --out", "review --audit --out audit.html"]

    gr.learn(run, {"id": ["n1", "n1"], "label": ["red", "blue"], "by": ["A", "B"]})
    assert advised(run)[0] == "review --suspects --out suspects.html"
    gr.learn(run, filled_review(run, tmp_path / "suspects.csv", truth, suspects=True))
    for number in range(4):
        gr.learn(run, filled_review(run, tmp_path / f"review{number}.csv", truth))
    assert advised(run)[-1] == "review --audit --out audit.html"

    assert main(["learn", "my run", str(filled_review(run, tmp_path / "audit.csv", truth, audit=True))]) == 0
    (step,) = next_steps(run)
    assert step.command in capsys.readouterr().out
    assert main(shlex.split(step.command)[1:]) == 0
    assert "accepted" in (tmp_path / "labels.csv").read_text().partition("\n")[0]


def test_a_poor_audit_asks_for_improvements_before_an_export(fresh_run, truth, tmp_path):
    audit = gr.learn(fresh_run, filled_review(fresh_run, tmp_path / "audit.csv", truth, count=100, audit=True))["audit"]
    assert audit["accuracy"] < 0.8
    assert advised(fresh_run) == ["run --out", "review --out review.html"]


def test_a_cap_that_ends_a_run_early_advises_going_on(cluster, unlabelled, tmp_path):
    settings = ("policy.name=direct", "calibration.nodes=0", "select.limit=40", "policy.token_budget=300")
    with pytest.raises(gr.GraphReActError):
        gr.run(unlabelled[0], tmp_path / "run", *settings, engine=ScriptedEngine)
    assert advised(gr.Run.open(tmp_path / "run")) == ["run --out"]
