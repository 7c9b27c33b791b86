"""People have names, disagree, change their minds and err."""

import os
import random
import shutil

import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.report.reviewers import agreement
from tests.reviewing import (
    CLASSES,
    accuracy_of_others,
    exported,
    filled_review,
    id_of,
    labels_of,
    read_rows,
    write_rows,
)


def other(label):
    return CLASSES[CLASSES.index(label) - 1]


def test_a_name_comes_from_the_column_the_flag_or_the_file(fresh_run, tmp_path):
    rows = [{"id": "n1", "label": "red", "by": "Reviewer A"}, {"id": "n2", "label": "red", "by": ""}]
    assert main(["learn", str(fresh_run.folder), str(write_rows(tmp_path / "a.csv", rows)), "--by", "B"]) == 0
    gr.learn(fresh_run, write_rows(tmp_path / "c.csv", [{"id": "n3", "label": "red"}]))
    gr.learn(fresh_run, {"n1": "blue"}, by="reviewer a")
    assert fresh_run.annotations()["by"].to_pylist() == ["Reviewer A", "B", "c.csv", "Reviewer A"]
    assert labels_of(fresh_run)["n1"] == "blue"


@pytest.mark.parametrize("named", [True, False], ids=["by name", "by folder"])
def test_a_conflict_is_kept_unsure_and_unaccepted_until_it_is_settled(fresh_run, truth, tmp_path, named):
    rows = read_rows(filled_review(fresh_run, tmp_path / "review.csv", truth, count=10))
    disputed = [id_of(row) for row in rows[:2]]
    second = [row | {"label": other(row["label"])} for row in rows[:2]] + rows[2:]
    for name, table in {"A": rows, "B": second}.items():
        (tmp_path / name).mkdir()
        changes = gr.learn(fresh_run, write_rows(tmp_path / name / "review.csv", table), by=name if named else None)
    assert (changes["conflicts"], len(fresh_run.annotations())) == (2, 20)
    assert [(pair["nodes"], pair["agreement"]) for pair in agreement(fresh_run.store.people())] == [(10, 0.8)]
    labels = exported(fresh_run, tmp_path, 0.9)
    assert (labels.loc[disputed, "confidence"] <= 0.81).all()
    assert set(labels.index[labels["accepted"]]) == {id_of(row) for row in rows[2:]}

    settled = filled_review(fresh_run, tmp_path / "suspects.csv", truth, count=2, suspects=True)
    assert {id_of(row) for row in read_rows(settled)} == set(disputed)
    assert gr.learn(fresh_run, settled, by="C")["conflicts"] == 0
    labels = exported(fresh_run, tmp_path, 0.9).loc[disputed]
    assert labels[["label", "confidence", "accepted"]].to_numpy().tolist() == [[truth[n], 1, True] for n in disputed]


def test_a_cleared_cell_withdraws_its_label(fresh_run, truth, tmp_path):
    before = fresh_run.predictions()
    rows = read_rows(path := filled_review(fresh_run, tmp_path / "review.csv", truth, count=5))
    gr.learn(fresh_run, path)
    assert gr.learn(fresh_run, write_rows(path, [row | {"label": ""} for row in rows]))["withdrawn_labels"] == 5
    assert fresh_run.predictions() == before


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("dated", ["by its rows", "by the file"])
def test_in_whatever_order_files_come_each_persons_newest_answer_stands(fresh_run, tmp_path, seed, dated):
    rng = random.Random(seed)
    files, newest = [], {}
    for day in range(1, 6):
        by = rng.choice("AB")
        said = {node: rng.choice([*CLASSES[:2], "(cannot judge)"]) for node in rng.sample(["n1", "n2", "n3", "n4"], 3)}
        time = {"answered_at": f"2020-01-0{day}T12:00:00Z"} if dated == "by its rows" else {}
        rows = [{"id": node, "label": label, "by": by} | time for node, label in said.items()]
        files.append(write_rows(tmp_path / f"{day}.csv", rows))
        os.utime(files[-1], (day * 1000,) * 2)
        newest |= {(node, by): label for node, label in said.items()}
    for file in rng.sample(files * 2, 10):
        gr.learn(fresh_run, file)
    people = fresh_run.store.people()
    ids = people.rows["node_id"].to_pylist()
    standing = {(ids[vote.place], vote.by): vote.label for votes in people.votes.values() for vote in votes}
    assert standing == {key: label for key, label in newest.items() if label in CLASSES}


def test_wrong_labels_are_suspected_lose_their_certainty_and_teach_less(unlabelled, fresh_run, truth, tmp_path):
    rng = random.Random(0)
    given = dict(list(truth.items())[:200])
    wrong = {node: rng.choice([name for name in CLASSES if name != given[node]]) for node in list(given)[::5]}
    gr.learn(fresh_run, given | wrong, by="old labels")
    rows = fresh_run.to_pandas().set_index("node_id")
    assert rows.loc[list(given), "label"].to_dict() == given | wrong
    assert rows.loc[list(wrong), "confidence"].median() < 0.5
    assert rows.loc[list(given.keys() - wrong.keys()), "confidence"].median() == 1
    clean = gr.run(unlabelled[0], tmp_path / "clean", "policy.budget=0", {"evidence.labels": given})
    assert accuracy_of_others(fresh_run, truth) > accuracy_of_others(clean, truth) - 0.02

    path = filled_review(fresh_run, tmp_path / "suspects.csv", truth, count=len(wrong), suspects=True)
    first = {id_of(row) for row in read_rows(path)}
    assert len(first & wrong.keys()) >= 0.8 * len(wrong)
    gr.learn(fresh_run, shutil.move(path, tmp_path / "done.csv"), by="A")
    labels = labels_of(fresh_run)
    assert {node: labels[node] for node in first} == {node: truth[node] for node in first}
    gr.review(fresh_run, path, 1000, suspects=True)
    assert {id_of(row) for row in read_rows(path)} == given.keys() - first


def test_a_run_with_no_labels_has_no_suspects(fresh_run, tmp_path):
    with pytest.raises(gr.GraphReActError, match="no label looks wrong"):
        gr.review(fresh_run, tmp_path / "suspects.csv", suspects=True)
