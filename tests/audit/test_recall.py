"""Promises of recall and of tags' precision. The scores and errors are simulated, since these test the risk alone."""

import logging

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.audit.statistics.precision import Design
from graphreact_ray.audit.statistics.recall import drawn, recall_promise
from graphreact_ray.audit.statistics.tags import tag_promise
from graphreact_ray.errors import ConfigError
from tests import tagged
from tests.reviewing import exported, filled_review, read_rows


@pytest.mark.parametrize("hidden", [0, 21, 40])
def test_few_promises_of_recall_are_false_however_many_members_hide_at_low_scores(hidden):
    scores = np.repeat([0.9, 0.001], [100, 900])
    members = np.zeros(1000)
    members[: 100 - hidden], members[1000 - hidden :] = 1, 1
    samples = (drawn(scores, seed)[:250] for seed in range(100))
    sizes = np.array([recall_promise(scores, some, members[some], 0, 0.8, 0.1).size for some in samples])
    assert (np.append(0, members.cumsum())[sizes] < 80).mean() <= 0.15
    assert hidden or np.median(sizes) <= 150


def test_a_skipped_node_never_makes_the_set_smaller():
    scores, members = np.linspace(1, 0, 500) ** 8, (np.arange(500) < 60) * 1.0
    for seed in range(20):
        some = drawn(scores, seed)[:200]
        skipping = np.where(np.random.default_rng(seed).random(200) < 0.03, np.nan, members[some])
        full, partial = (recall_promise(scores, some, said, 0, 0.8, 0.1).size for said in (members[some], skipping))
        assert partial >= full


@pytest.mark.parametrize(("wrong", "fewest", "most"), [(0.21, 0, 10), (0.05, 45, 60)])
def test_few_promises_of_tags_are_false_though_a_nodes_tags_are_wrong_together(wrong, fewest, most):
    rng = np.random.default_rng(0)
    given = 0.9 * (np.arange(6) < rng.integers(1, 7, (1000, 1)))
    is_right = np.tile((np.arange(1000) >= 1000 * wrong)[:, None], 6)
    population = (np.nonzero(given)[0], given[given > 0])
    assert (is_right[given > 0].mean() < 0.8) == (wrong > 0.2)
    samples = (rng.permutation(1000)[:150] for _ in range(60))
    made = [tag_promise(*population, given[at], is_right[at], Design(0.8), np.zeros(150, bool)) for at in samples]
    assert fewest <= sum(promise.threshold is not None for promise in made) <= most


def test_an_audit_of_a_class_promises_a_small_set_that_outlasts_more_learning(fresh_run, truth, tmp_path, caplog):
    caplog.set_level(logging.INFO, "graphreact_ray")
    wanted = {"class_name": "GREEN", "recall": 0.8}
    members = [node for node, label in truth.items() if label == "green"]
    assert exported(fresh_run, tmp_path, **wanted)["accepted"].mean() > 0.9 and "takes about" in caplog.text
    gr.learn(fresh_run, filled_review(fresh_run, tmp_path / "review.csv", truth))
    audit = filled_review(fresh_run, tmp_path / "audit.csv", truth, audit=True, class_name="green", count=120)
    assert not any(row["suggested"] for row in read_rows(audit))
    gr.learn(fresh_run, audit)
    assert fresh_run.metrics["audit"] is None  # It is no uniform sample.
    first = exported(fresh_run, tmp_path, **wanted)["accepted"]
    assert first[members].mean() >= 0.8 and first.sum() < 2 * len(members) and "they hold at least 80%" in caplog.text
    gr.learn(fresh_run, filled_review(fresh_run, tmp_path / "again.csv", truth))
    renamed = gr.reclass(fresh_run, {"green": "lime"}, tmp_path / "renamed")
    second = exported(renamed, tmp_path, class_name="lime", recall=0.8)["accepted"]
    assert second[members].sum() >= first[members].sum() and second.sum() < 2 * len(members)


def test_the_recall_of_a_tag_is_promised(tmp_path):
    run = gr.run(tagged.prepare(tmp_path / "graph"), tmp_path / "run", "policy.budget=0")
    gr.learn(run, tagged.fill_in(run, tmp_path / "audit.csv", audit=True, class_name="=grey", recall=0.8))
    inside = exported(run, tmp_path, class_name="=grey", recall=0.8)["accepted"]
    assert inside[["=grey" in tags for tags in tagged.TRUTH]].mean() >= 0.8 and inside.mean() < 0.6


def test_options_that_do_not_go_together_are_refused(fresh_run, tmp_path):
    for command, options, message in (
        (gr.export, {"recall": 0.8}, "together"),
        (gr.export, {"class_name": "gren", "recall": 0.8}, "Did you mean 'green'"),
        (gr.export, {"class_name": "green", "recall": 80}, "between 0 and 1"),
        (gr.review, {"class_name": "green"}, "goes with --audit"),
    ):
        with pytest.raises(ConfigError, match=message):
            command(fresh_run, tmp_path / "out.csv", **options)
