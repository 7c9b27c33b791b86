"""Figures about a run count its own labels, and not those of the people who judged it."""

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.audit.answers import UNANSWERED
from graphreact_ray.audit.sample import Audit
from graphreact_ray.labels.space import NO_CLASS
from graphreact_ray.labels.tag_scores import tag_scores
from graphreact_ray.labels.tag_space import TagSpace
from graphreact_ray.report import figures
from graphreact_ray.report.comparing import compare
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run.scoring import score
from tests import tagged
from tests.reviewing import CLASSES, filled_review, prepare_graph, read_rows, write_rows


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """Two runs that differ, before and after both learned one audit. Some of its answers name no class."""
    folder = tmp_path_factory.mktemp("audited")
    graph, truth = prepare_graph(folder / "graph")
    misled = {"evidence.descriptions": {"red": "blue", "blue": "green"}}
    runs = [gr.run(graph, folder / name, "policy.budget=0", each) for name, each in (("one", {}), ("other", misled))]
    before = [ScoredRun(run, graph) for run in runs]
    agreement = compare(*before).agreement
    rows = read_rows(filled_review(runs[0], folder / "audit.csv", truth, count=100, audit=True))
    for row, label in zip(rows, ["(none)"] * 10 + ["(cannot judge)"] * 3, strict=False):
        row["label"] = label
    write_rows(folder / "audit.csv", rows)
    for run in runs:
        gr.learn(run, folder / "audit.csv")
    return before[0].rows, agreement, [ScoredRun(run, graph) for run in runs]


def test_the_audits_chart_adds_up_to_its_accuracy(audited):
    run = audited[2][0]
    bins = [each for each in figures.audit_by_confidence(run) if each["scored"]]
    assert sum(each["scored"] for each in bins) == 100
    right = sum(each["accuracy"] * each["scored"] for each in bins)
    assert right / 100 == pytest.approx(run.run.metrics["audit"]["accuracy"])


def test_an_audit_does_not_make_two_runs_agree(audited):
    _, agreement, runs = audited
    assert compare(*runs).agreement == agreement < 0.9


def test_an_audit_changes_no_classs_share_and_only_recalibrates_its_confidence(audited):
    before, _, (run, _) = audited
    recalibrated = dict(zip(run.rows["node"].tolist(), run.rows["confidence"].tolist(), strict=True))
    recalibrated |= dict(zip(run.audit.nodes.tolist(), run.audit.confidence.tolist(), strict=True))
    for entry in figures.by_class(run.own, CLASSES):
        nodes = before["node"][before["predicted"] == entry["number"]]
        assert entry["given"] == len(nodes)
        assert entry["confidence"] == pytest.approx(np.mean([recalibrated[node] for node in nodes]))


def test_a_reviewers_certainty_is_not_the_runs(audited):
    rows = audited[0][:3].copy()
    rows["predicted"], rows["confidence"], rows["by_person"] = 0, [0.2, 0.4, 1], [False, False, True]
    (entry,) = figures.by_class(rows, CLASSES)
    assert (entry["given"], entry["confidence"]) == (3, pytest.approx(0.3))


def test_an_audit_leaves_the_table_of_tags_as_it_was(tmp_path):
    graph = tagged.prepare(tmp_path / "graph")
    run = gr.run(graph, tmp_path / "run", "policy.budget=0")

    def table():
        entries = figures.by_tag(ScoredRun(run, graph))["classes"]
        return {(entry["name"], name): entry[name] for entry in entries for name in ("given", "confidence")}

    before = table()
    gr.learn(run, tagged.fill_in(run, tmp_path / "audit.csv", count=100, audit=True))
    assert table() == pytest.approx(before)


def test_a_tag_on_a_node_that_has_none_is_an_error():
    scores = score(np.array([0, NO_CLASS, NO_CLASS, -1]), np.array([0, 0, NO_CLASS, 0]))
    assert (scores["scored"], scores["accuracy"]) == (3, pytest.approx(2 / 3))


@pytest.mark.parametrize("nodes", [1, 5, 30, 300])
@pytest.mark.parametrize("f1", [0.02, 0.2, 0.5, 0.9, 0.98])
def test_the_interval_of_micro_f1_holds_at_any_size(nodes, f1):
    """Each node has one to three tags, which are all right or all wrong."""
    rng = np.random.default_rng(0)
    holds = []
    for _ in range(400):
        truth = (np.arange(6) < rng.integers(1, 4, (nodes, 1))).astype(int)
        predicted = np.where(rng.random((nodes, 1)) < f1, truth, truth[:, ::-1])
        low, high = tag_scores(predicted, truth)["micro_f1_ci"]
        holds.append(low <= f1 <= high)
    assert np.mean(holds) > 0.92


def test_the_interval_of_an_audit_of_tags_allows_for_what_it_has_not_seen():
    space, says_a = TagSpace(["a", "b"]), np.tile(np.float32([0.9, 0.1]), (50, 1))
    no_hit = Audit.of(space, dict.fromkeys(range(5), space.code("b")), says_a[:5]).summary(space)
    assert no_hit["micro_f1_ci"] == [0, pytest.approx(1 - 0.025 ** (1 / 5))]
    answers = {node: UNANSWERED if node % 2 else space.code("a") for node in range(50)}
    assert Audit.of(space, answers, says_a).summary(space)["micro_f1_ci"][1] == 1
