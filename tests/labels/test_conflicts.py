"""Whose label a node gets when people disagree."""

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.labels.tag_space import TagSpace
from graphreact_ray.labels.verdicts import conflict_winners
from graphreact_ray.labels.votes import Label, leader
from tests.growing import KINDS, TRUTH, by_id, prepare
from tests.reviewing import read_rows, write_rows


def said(node, label, by, file="/reviews/round.csv"):
    return Label(node, label, "review", by, file=file)


@pytest.mark.parametrize(("by", "file"), [("sv", "/a/b.csv"), ("anna.csv", "/a/joanna.csv"), ("table", "the table")])
def test_a_name_that_ends_like_its_file_does_not_overrule_two_who_agree(by, file):
    assert leader([said(0, "a", "A"), said(0, "a", "B"), said(0, "b", by, file)]).label == "a"


@pytest.mark.parametrize("by", ["b.csv", "B.csv", "a/b.csv", "/a/b.csv"])
def test_a_later_file_with_no_name_does(by):
    assert leader([said(0, "a", "A"), said(0, "a", "B"), said(0, "b", by, "/a/b.csv")]).label == "b"


@pytest.mark.parametrize("space", [LabelSpace(["a", "b"]), TagSpace(["a", "b"])])
@pytest.mark.parametrize("order", [1, -1])
def test_a_tie_goes_by_the_evidence_and_the_reviewers_records(space, order):
    votes = {node: [said(node, "a", "careful"), said(node, "b", "hasty")][::order] for node in range(10)}
    votes[10] = [said(10, "b", "careful"), said(10, "b", "hasty"), said(10, "a", "third")][::order]
    expected = dict.fromkeys(votes, np.array([0.9, 0.1])) | {8: np.array([0.45, 0.55]), 9: np.array([0.001, 0.999])}
    winners = conflict_winners(space, votes, expected)
    assert "".join(winners[node].label for node in votes) == "aaaaaaaaabb"


@pytest.mark.parametrize("order", [1, -1], ids=["the later errs", "the earlier errs"])
def test_auditors_who_disagree_leave_the_likelier_label_and_a_doubt(tmp_path, order):
    run = gr.run(prepare(tmp_path / "graph"), tmp_path / "run", "policy.budget=0")
    gr.review(run, tmp_path / "audit.csv", count=150, audit=True)
    right = [row | {"label": TRUTH[row["id"]]} for row in read_rows(tmp_path / "audit.csv")]
    wrong = [row | {"label": KINDS[KINDS.index(row["label"]) - 1]} for row in right[:2]] + [
        right[2] | {"label": "(none)"}
    ]
    for by, rows in [("A", right), ("B", wrong)][::order]:
        gr.learn(run, write_rows(tmp_path / f"{by}.csv", rows), by=by)
    disputed = [row["id"] for row in wrong]
    assert by_id(run)[disputed].tolist() == TRUTH[disputed].tolist()
    assert by_id(run, "confidence")[disputed].tolist() == [0.5] * 3
    assert run.metrics["audit"]["unanswered"] == 3
