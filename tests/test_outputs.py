"""No command replaces a file that it did not write, or that a person has edited."""

import pyarrow.parquet as pq
import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from tests.reviewing import filled_review, read_rows, write_rows

WRITERS = [(gr.export, "out.csv"), (gr.export, "out.parquet"), (gr.review, "out.csv"), (gr.review, "out.html")]


@pytest.mark.parametrize(("command", "name"), [*WRITERS, (gr.report, "out.html")])
def test_only_a_commands_own_untouched_file_is_replaced(unlabelled, fresh_run, tmp_path, command, name):
    path = tmp_path / name
    path.write_text("id,label\nn1,red\n")
    with pytest.raises(gr.GraphReActError, match="did not write it"):
        command(fresh_run, path)
    assert path.read_text() == "id,label\nn1,red\n"
    path.write_text("")
    command(fresh_run, path)
    command(gr.run(unlabelled[0], tmp_path / "other", "policy.budget=0", "select.limit=30"), path)
    path.write_bytes(edited := path.read_bytes() + b"a note")
    with pytest.raises(gr.GraphReActError, match="has been changed since"):
        command(fresh_run, path)
    assert path.read_bytes() == edited


def test_a_review_makes_way_only_once_the_run_has_all_that_is_in_it(fresh_run, truth, tmp_path):
    gr.learn(fresh_run, path := filled_review(fresh_run, tmp_path / "review.csv", truth))
    rows = read_rows(path)
    with pytest.raises(gr.GraphReActError, match="`export` did not write it"):
        gr.export(fresh_run, path)
    for edit in ({"note": "unsure"}, {"text": "unsure"}):
        with pytest.raises(gr.GraphReActError, match="has been changed since"):
            gr.review(fresh_run, write_rows(path, [row | edit for row in rows]))
    assert gr.review(fresh_run, write_rows(path, rows)) == 25


def test_the_graphs_own_files_and_a_users_graph_json_are_kept(unlabelled, fresh_run, tmp_path):
    folder, name = unlabelled[0].locate("labels.parquet")
    with pytest.raises(gr.GraphReActError, match="did not write it"):
        gr.export(fresh_run, folder.fetch(name))
    (tmp_path / "graph.json").write_text('{"nodes": []}')
    with pytest.raises(gr.GraphReActError, match="did not write it"):
        gr.prepare({"id": [1], "text": ["a"]}, tmp_path, classes=["a", "b"], embeddings=[[1.0]])


def test_an_unfinished_run_is_exported_only_on_request(fresh_run, tmp_path, capsys):
    words = ["export", str(fresh_run.folder), "--out", str(tmp_path / "labels.csv")]
    assert main(words) == 0
    whole = (tmp_path / "labels.csv").read_bytes()
    assert whole.startswith(b"\xef\xbb\xbf")  # by which Excel knows UTF-8
    (tmp_path / "run" / "metrics.json").unlink()
    lost = tmp_path / "run" / "predictions" / "part-000001.parquet"
    left = 400 - pq.read_metadata(lost).num_rows
    lost.unlink()
    assert main(words) == 1
    assert (tmp_path / "labels.csv").read_bytes() == whole
    assert main([*words, "--partial"]) == 0
    assert f"{left} predictions" in capsys.readouterr().out
