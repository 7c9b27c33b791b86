"""`review`, as a table."""

import re

import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from tests.reviewing import (
    AWKWARD_IDS,
    filled_review,
    id_of,
    labels_of,
    read_rows,
    write_rows,
)


def test_a_table_suggests_the_runs_labels_and_never_repeats_a_node(fresh_run, truth, tmp_path):
    path = tmp_path / "review.csv"
    assert main(["review", str(fresh_run.folder), "--out", str(path), "--count", "30"]) == 0
    rows = read_rows(path)
    labels = labels_of(fresh_run)
    assert list(rows[0])[:4] == ["id", "text", "suggested", "label"]
    assert [(row["suggested"].lstrip("'"), row["label"]) for row in rows] == [(labels[id_of(row)], "") for row in rows]
    gr.learn(fresh_run, filled_review(fresh_run, path, truth, count=30))
    assert gr.review(fresh_run, path, 1000) == len(truth) - 30
    assert {id_of(row) for row in read_rows(path)} == truth.keys() - {id_of(row) for row in rows}


def test_an_audit_hides_the_suggestion_grows_in_one_order_and_is_kept_from_reviews(fresh_run, tmp_path):
    def drawn(**options):
        gr.review(fresh_run, tmp_path / "out.csv", **options)
        return read_rows(tmp_path / "out.csv")

    audit = drawn(count=100, audit=True)
    assert {row["suggested"] for row in audit} == {""}
    assert drawn(count=40, audit=True) == audit[:40] != drawn(count=40, audit=True, seed=1)
    assert not {row["id"] for row in audit} & {row["id"] for row in drawn(count=200)}


def test_a_file_with_unlearned_work_is_not_replaced(fresh_run, truth, tmp_path):
    path = filled_review(fresh_run, tmp_path / "review.csv", truth)
    before = path.read_bytes()
    with pytest.raises(gr.GraphReActError, match="has not learned"):
        gr.review(fresh_run, path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "count", "words"), [("r.txt", 5, "End the name"), ("r.csv", 0, "--count"), ("r.csv", 10**6, "10,000")]
)
def test_bad_arguments(fresh_run, tmp_path, name, count, words):
    with pytest.raises(gr.GraphReActError, match=words):
        gr.review(fresh_run, tmp_path / name, count)


def test_ids_survive_a_spreadsheet(fresh_run, truth, tmp_path):
    saved_as = {"007": "7", "'+5": "5", "1e5": "1,00E+05", "1.10": "1,1", "'=1+1": "=1+1", "3-4": "04. Mar"}
    saved_as |= {"MAR1": "01-Mar", "TRUE": "true", "'q": "q", "123456789012345678": "1,23457E+17"}
    rows = read_rows(filled_review(fresh_run, tmp_path / "all.csv", truth, count=len(truth)))
    assert not [cell for row in rows for cell in (row["id"], row["suggested"]) if re.match(r"[=+@]", cell)]
    rows = [row | {"id": saved_as.get(row["id"], row["id"])} for row in rows if id_of(row) in AWKWARD_IDS]
    gr.learn(fresh_run, write_rows(tmp_path / "saved.csv", rows[::-1], delimiter=";"))
    rows = [row for row in fresh_run.predictions().to_pylist() if row["source"] == "person"]
    assert {row["node_id"]: row["label"] for row in rows} == {node_id: truth[node_id] for node_id in AWKWARD_IDS}
