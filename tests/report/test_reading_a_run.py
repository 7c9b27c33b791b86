"""`explain`, `export` and `report`, on runs whose text tries to be markup, formulas and escapes."""

import csv
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.llm.protocol import Choose
from graphreact_ray.report.comparing import compare
from graphreact_ray.report.diagnostics import diagnose
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.tables.spreadsheet import cell
from tests.scripted import ScriptedActor

SCRIPT = '</script><script>window.ran = 1</script><img src="x" onerror="window.ran = 1">'
CLASSES = ["red", "@green", "<b>blue"]
IDS = ["=1+1", '"><i>', *(f"00{number}" for number in range(2, 30))]


class Fussy(ScriptedActor):
    """Fails a node's own prediction, and not the summaries that show it."""

    async def answer(self, request):
        self.fails_on = "BREAK" if isinstance(request, Choose) else None
        return await super().answer(request)


@pytest.fixture(scope="module")
def runs(cluster, tmp_path_factory):
    """Node 003 fails, and the text of 004 names the wrong class."""
    folder, labels = tmp_path_factory.mktemp("runs"), CLASSES * 10
    texts = [f"{SCRIPT} \x1b[2J red", *labels[1:3], "BREAK", "zebra red", *labels[5:]]
    nodes = {"id": IDS, "title": [f"Item {at}" for at in range(30)], "text": texts, "label": labels}
    vectors = np.tile(np.eye(3), (10, 1)) + np.random.default_rng(0).normal(0, 0.05, (30, 3))
    edges = list(zip(IDS, IDS[3:], strict=False))
    gr.prepare(
        nodes, folder / "graph", "index.kind=ivf", "index.lists=3", edges=edges, classes=CLASSES, embeddings=vectors
    )
    shared = ("calibration.nodes=0", "policy.name=paper")
    paper = gr.run(folder / "graph", folder / "paper", *shared, "policy.probe=true", engine=Fussy)
    return paper, gr.run(folder / "graph", folder / "cascade", "policy.budget=0", "select.limit=20"), folder


def test_explain(runs, capsys):
    assert main(["explain", str(runs[0].folder), "=1+1"]) == 0
    text = capsys.readouterr().out
    assert all(
        words in text for words in ("Node =1+1: red", "think", "refine", "[003] Item 3", "%  @green", "\\x1b[2J")
    )
    assert "Error: ValueError: scripted failure" in gr.explain(runs[0].folder, "003")
    assert main(["explain", str(runs[0].folder), "3"]) == 1
    assert "has no node '3'" in capsys.readouterr().err


def test_export(runs, tmp_path):
    for name in ("labels.csv", "labels.parquet"):
        assert main(["export", str(runs[0].folder), "--out", str(tmp_path / name)]) == 0
    table = pq.read_table(tmp_path / "labels.parquet")
    assert table.column_names[-2:] == ["reason", "runner_up"]
    assert table.drop_columns(["ref", "reason", "runner_up"]) == runs[0].predictions()
    rows = list(csv.DictReader((tmp_path / "labels.csv").read_text("utf-8-sig").splitlines()))
    assert [row["node_id"] for row in rows] == ["'=1+1", *IDS[1:]]
    assert (rows[1]["label"], rows[3]["status"]) == ("'@green", "failed")
    assert [cell(text) for text in ("-5", "-5+2", " =a", "a;=b", "a-b")] == ["-5", "'-5+2", "' =a", "a;'=b", "a-b"]


def test_diagnostics_and_comparison(runs):
    graph = gr.Graph.open(runs[2] / "graph")
    paper, cascade = (ScoredRun(run, graph) for run in runs[:2])
    found = diagnose(paper)
    assert found.retrieval == {"topological": (1, 116), "semantic": (1, 116)}
    assert 0.95 < found.recall <= 1  # The index rounds each number to a byte.
    assert found.chance == pytest.approx(1 / 3)
    assert found.turns["refine 3"] == (29, 0, 0)
    assert found.refinement[0][0] > found.refinement[0][1] == found.refinement[1][0]
    pair = compare(paper, cascade)
    assert (pair.shared, pair.accuracies[1]) == (20, cascade.run.metrics["accuracy"])
    assert pair.only_first - pair.only_second == round(20 * (pair.accuracies[0] - pair.accuracies[1]))


def test_a_report_without_its_graph_shows_no_accuracy(runs, tmp_path):
    moved = gr.Run.open(shutil.copytree(runs[0].folder.path(), tmp_path / "run"))
    moved.folder.write_json("run.json", moved.folder.read_json("run.json") | {"graph": str(tmp_path / "gone")})
    gr.report(moved.folder, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Accuracy is unknown" in page
    assert "run.retry_failed=true" in page
    assert "by the true labels" not in page


def test_the_report_in_a_browser(runs, tmp_path, browser):
    page, events = browser
    path = tmp_path / "report.html"
    assert main(["report", *(str(run.folder) for run in runs[:2]), "--out", str(path)]) == 0
    page.goto(path.as_uri())
    assert "could be chance" in page.inner_text("#comparison")
    run = page.locator("#run-1")
    shown = run.locator("details:visible")
    assert shown.count() == 30
    run.locator("input").fill("window.ran")
    target = shown.filter(has=page.locator("summary", has_text="=1+1"))
    assert 0 < shown.count() < 30
    target.locator("summary").click()
    assert SCRIPT in target.locator(".explanation").inner_text()
    assert target.locator(".drawing circle").count() > 4
    run.locator(".mistakes button[data-about$='labelled red']").click()
    assert shown.count() == 1
    assert "zebra" in shown.inner_text()
    run.locator(".clear").click()
    run.locator("select").select_option("failed")
    assert shown.locator("summary code").all_inner_texts() == ["003"]
    assert page.evaluate("[window.ran, document.querySelectorAll('img, script').length]") == [None, 1]
    assert events == [path.as_uri()]
