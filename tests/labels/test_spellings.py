"""Two class lists are matched by name, whatever their order and case."""

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.commands.sweep.tables import Reference, experiment_rows
from graphreact_ray.report.comparing import compare
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.tables.rows import respelled
from tests import tagged
from tests.growing import KINDS, NODES, TRUTH, prepare

NO_LLM = "policy.budget=0"
OTHERWISE = [kind.upper() for kind in reversed(KINDS)]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("graph"), NODES.assign(label=TRUTH.to_numpy()))


@pytest.fixture(scope="module")
def run(graph, tmp_path_factory):
    return gr.run(graph, tmp_path_factory.mktemp("run"), NO_LLM, {"policy.classes": OTHERWISE})


def test_case_matters_only_where_a_list_has_both_spellings():
    assert respelled(["fruit", "nuts"], ["Tools", "Fruit"]) == ["Fruit", "nuts"]
    assert respelled(["fruit", "FRUIT"], ["Fruit"]) == ["fruit", "FRUIT"]
    assert respelled(["dried fruit"], ["Dried\u00a0fruit"]) == ["Dried\u00a0fruit"]
    assert respelled(["fruit"], ["Fruit", "FRUIT"]) == ["fruit"]


def test_a_true_label_scores_its_class_in_any_case_also_after_a_rename(run, tmp_path):
    renamed = gr.reclass(run, {"RED": "Crimson"}, tmp_path / "renamed")
    for each in (run, renamed):
        assert each.metrics["scored"] == len(TRUTH) and each.metrics["accuracy"] > 0.95


def test_runs_are_compared_in_any_case(graph, run, tmp_path):
    plain = gr.run(graph, tmp_path / "plain", NO_LLM)
    pair = compare(ScoredRun(run, graph), ScoredRun(plain, graph))
    assert (pair.agreement, pair.scored) == (1, len(TRUTH))
    gr.report([run, plain], tmp_path / "report.html")
    assert "class lists differ" not in (tmp_path / "report.html").read_text()


def test_predict_keeps_the_runs_spelling(graph, tmp_path):
    run = gr.run(graph, tmp_path / "run", NO_LLM)
    later = gr.predict(run, prepare(tmp_path / "graph", classes=OTHERWISE), tmp_path / "later")
    assert later.predictions()["label"] == run.predictions()["label"]


def test_a_sweep_scores_its_references_by_name(graph, run):
    perfect = Reference(graph.manifest.classes, graph.true_labels())
    _, row = experiment_rows("graph", graph, "main", {"run": [run]}, {"perfect": perfect})
    assert (row["accuracy"], row["scored"]) == (1, len(TRUTH))


def test_a_sweeps_reference_may_give_any_true_tag(tmp_path):
    graph = tagged.prepare(tmp_path / "graph")
    run = gr.run(graph, tmp_path / "run", NO_LLM)
    last_tags = np.array([tags[-1] if tags else -1 for tags in graph.column("tag").to_pylist()])
    _, row = experiment_rows("graph", graph, "main", {"run": [run]}, {"last": Reference(tagged.TAGS, last_tags)})
    assert row["accuracy"] == 1
