"""`review`, as a table and as a page."""

import re

import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from tests.reviewing import (
    AWKWARD_IDS,
    CLASSES,
    SCRIPT,
    filled_review,
    id_of,
    labels_of,
    prepare_graph,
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


def saved(page, path):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(path)
    return path


def test_nodes_are_labelled_by_keyboard_over_a_reload_and_learned(fresh_run, truth, tmp_path, browser):
    page, events = browser
    path = tmp_path / "review.html"
    gr.review(fresh_run, path, 30)
    page.goto(path.as_uri())
    assert SCRIPT in page.inner_text("#text")
    assert "%" in page.inner_text("#classes")
    given = {}
    for number in range(20):
        node_id = page.inner_text("#id")
        given[node_id] = truth[node_id]
        page.keyboard.press("1")
        page.keyboard.press("ArrowLeft")
        if number % 2:
            page.keyboard.type(truth[node_id][:4])
            page.keyboard.press("Enter")
        else:
            names = page.locator("#classes li > span:first-of-type").all_inner_texts()
            page.keyboard.press(str(names.index(truth[node_id]) + 1))
        if number == 9:
            page.keyboard.press("ArrowRight")
            page.reload()
    page.reload()
    assert page.inner_text("#count") == "20 of 30 labelled, 1 skipped"
    assert gr.learn(fresh_run, saved(page, tmp_path / "saved.csv"))["new_labels"] == 20
    assert given.items() <= labels_of(fresh_run).items()
    assert page.evaluate("[window.ran, document.querySelectorAll('img').length]") == [None, 0]
    assert set(events) == {path.as_uri()}


def test_an_audit_of_a_thousand_classes_shows_no_suggestion(cluster, tmp_path, browser):
    page, _ = browser
    graph, _ = prepare_graph(tmp_path / "graph", 60, [*CLASSES, *(f"Kind {number}" for number in range(996))])
    run = gr.run(graph, tmp_path / "run", "policy.budget=0")
    gr.review(run, tmp_path / "audit.html", 5, audit=True)
    page.goto((tmp_path / "audit.html").as_uri())
    assert "%" not in page.inner_text("#classes")
    assert page.locator(".marked").count() == 0
    node_id = page.inner_text("#id")
    page.keyboard.type("kind 99")
    page.keyboard.press("Enter")
    assert gr.learn(run, saved(page, tmp_path / "audit.csv"))["audit"]["nodes"] == 1
    assert labels_of(run)[node_id] == "Kind 99"
    node_id = page.inner_text("#id")
    page.keyboard.press("0")
    assert gr.learn(run, saved(page, tmp_path / "audit.csv"))["audit"]["nodes"] == 2
    assert labels_of(run)[node_id] is None
