"""Audits that stop when a promise is settled, and that outlast a small change to the graph."""

import logging
import re

import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.labels.people import TEACHES, TEACHES_SINCE_LEARN
from tests import growing
from tests.review.page import node_of
from tests.reviewing import exported, read_rows


def answer(run, path, truth, **options):
    """The nodes that were asked about."""
    if not gr.review(run, path, **options):
        return []
    nodes = list(map(node_of, read_rows(path)))
    gr.learn(run, pd.read_csv(path, dtype=str).assign(label=[truth[node] for node in nodes]))
    return nodes


def until_settled(run, tmp_path, truth, **goal):
    asked = []
    while batch := answer(run, tmp_path / "audit.csv", truth, audit=True, **goal):
        asked += batch
    return asked


def accepted(run, tmp_path, precision):
    return exported(run, tmp_path, precision).query("accepted")["label"]


def test_an_audit_stops_once_its_promise_holds_and_skips_unsure_nodes(fresh_run, truth, tmp_path, caplog):
    caplog.set_level(logging.INFO, "graphreact_ray")
    answer(fresh_run, tmp_path / "review.csv", truth, count=60)
    unsure = set(fresh_run.to_pandas().nsmallest(60, "confidence")["node_id"])
    asked = until_settled(fresh_run, tmp_path, truth, precision=0.9, share=0.7)
    assert "The audit is complete" in caplog.text
    assert len(asked) == len(set(asked)) <= 150
    assert asked[50:]
    assert not unsure & set(asked[50:])
    labels = accepted(fresh_run, tmp_path, 0.9)
    assert len(labels) >= 0.7 * len(truth)
    assert (labels == labels.index.map(truth)).mean() >= 0.9


def test_an_audit_stops_once_its_promise_is_out_of_reach(fresh_run, truth, tmp_path, caplog):
    assert len(until_settled(fresh_run, tmp_path, truth, precision=0.9, share=1)) <= 130
    assert "cannot promise 90% precision" in caplog.text


def test_no_more_labels_are_asked_for_than_there_are_nodes_left(fresh_run, truth, tmp_path, caplog):
    answer(fresh_run, tmp_path / "review.csv", truth, count=len(truth) - 40)
    accepted(fresh_run, tmp_path, 0.9)
    assert re.findall(r"--count (\d+)", caplog.text) == ["40"]


@pytest.mark.parametrize("way", ["predict", "evidence"])
def test_after_a_small_change_only_the_new_nodes_are_audited(tmp_path, way):
    truth, nodes = growing.TRUTH, growing.NODES
    old = gr.run(growing.prepare(tmp_path / "graph", nodes[:280]), tmp_path / "old", "policy.budget=0")
    answer(old, tmp_path / "review.csv", truth)
    audited = answer(old, tmp_path / "first.csv", truth, count=120, audit=True)
    edited = nodes.assign(text=nodes["text"].mask(nodes["id"].isin(audited[:3]), "Edited."))
    graph = growing.prepare(tmp_path / "graph", edited)
    if way == "predict":
        run = gr.predict(old, graph, tmp_path / "new")
    else:
        run = gr.run(graph, tmp_path / "new", "policy.budget=0", {"evidence.labels": old})
    assert len(accepted(run, tmp_path, 0.9)) < 200
    asked = answer(run, tmp_path / "second.csv", truth, audit=True)
    assert set() < set(asked) <= {*audited[:3], *nodes["id"][280:]}
    assert run.metrics["audit"]["nodes"] == 117 + len(asked)
    assert not run.store.people().nodes(TEACHES_SINCE_LEARN)
    assert len(run.store.people().nodes(TEACHES)) == 25
    assert len(accepted(run, tmp_path, 0.9)) > 250


def test_an_audit_is_not_kept_if_only_the_errors_that_it_found_are_changed(tmp_path):
    old = gr.run(growing.prepare(tmp_path / "graph"), tmp_path / "old", "policy.budget=0")
    errors = growing.NODES["id"][::6]
    truth = {**growing.TRUTH, **dict.fromkeys(errors, "(none)")}
    found = errors[errors.isin(answer(old, tmp_path / "audit.csv", truth, count=120, audit=True))]
    for name, removed in {"found": found, "all": errors}.items():
        graph = growing.prepare(tmp_path / "graph", growing.NODES.drop(removed.index))
        assert bool(gr.predict(old, graph, tmp_path / name).metrics["audit"]) == (name == "all")
