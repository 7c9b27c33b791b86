"""The package as a notebook uses it: inside a running event loop, passing on what each function returns."""

import asyncio
import os
import shutil

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

import graphreact_ray as gr
from graphreact_ray.storage import Folder
from tests.released.conftest import RELEASE
from tests.scripted import ScriptedActor, ScriptedEngine
from tests.support import ROOT, colour_source


@pytest.mark.slow
def test_each_function_takes_what_another_returns_inside_an_event_loop(cluster, tmp_path):
    async def cell():
        config = gr.load_config("policy.budget=4", "policy.rounds=1", "estimate.nodes=2")
        graph = gr.prepare(colour_source(tmp_path / "source", 30), tmp_path / "graph", config)
        assert gr.info(graph)["nodes"] == gr.Graph.open(graph).manifest.nodes == 30
        assert gr.prepare(tmp_path / "source", graph).manifest == graph.manifest
        assert gr.estimate(graph, config, engine=ScriptedActor)["llm_calls"] == 4
        run = gr.run(graph, tmp_path / "run", config, engine=ScriptedActor)
        assert gr.run(graph, run, config).predictions() == gr.Run.open(run).predictions()
        assert "from its text alone" in gr.explain(run, "n3", graph)
        assert gr.export(run, tmp_path / "labels.csv") == 30
        known = gr.run(graph, tmp_path / "known", "policy.budget=0", {"evidence.labels": run.to_pandas().head(5)})
        assert known.metrics["scored"] == 25
        for runs, title in ((run, "<h1>run</h1>"), ([run, known], "2 runs compared")):
            gr.report(runs, tmp_path / "report.html", graph)
            assert title in (tmp_path / "report.html").read_text()
        variants = {"sweep.variants": {"free": {"policy.name": "cascade", "policy.budget": 0}}}
        assert [row["scored"] for row in gr.sweep(graph, tmp_path / "sweep", variants)] == [30]

    asyncio.run(cell())


@pytest.mark.slow
def test_training_and_the_demo_work_inside_an_event_loop(cluster, tmp_path):
    from tests.training.models import tiny_model

    async def cell():
        demo = gr.demo(tmp_path / "demo", "policy.name=cascade", "policy.budget=0")
        graph = gr.Graph.open(demo.manifest.graph)
        quick = {"train": {"encoder_steps": 1, "steps": 1, "encoder_width": 8}, "llm.model": tiny_model(tmp_path / "m")}
        checkpoint = gr.train(graph, tmp_path / "checkpoint", quick)
        use = {"llm.checkpoint": checkpoint, "policy.corpus": graph, "policy.name": "paper", "select.limit": 2}
        run = gr.run(graph, tmp_path / "run", use, "calibration.nodes=0", engine=ScriptedEngine)
        assert run.spec.digests.checkpoint == checkpoint.manifest.fingerprint
        assert (run.metrics["nodes"], run.metrics["failed"]) == (2, 0)

    asyncio.run(cell())


def test_what_is_stored_prints_a_summary():
    assert repr(gr.Graph.open(RELEASE / "graph")).endswith("/graph: 48 nodes, 68 edges, 3 classes, 48 true labels>")
    assert repr(gr.Run.open(RELEASE / "cascade")).endswith(
        "/cascade: policy cascade, 48 nodes, 0 failed, 24 LLM calls, accuracy 0.936 (0.828 to 0.978, on 47)>"
    )
    assert str(gr.Run.open(RELEASE / "paper-half")).endswith("policy paper, 48 nodes, unfinished>")
    assert "1 graph tokens for 'HuggingFaceTB/" in repr(gr.Checkpoint.open(RELEASE / "checkpoint"))


def test_a_run_converts_to_pandas():
    run = gr.Run.open(RELEASE / "cascade")
    expected = pd.read_csv(RELEASE / "cascade.csv", dtype={"node_id": str})
    assert run.to_pandas(["node_id", "label"]).to_dict("list") == expected[["node_id", "label"]].to_dict("list")
    assert list(run.to_pandas().columns) == run.predictions().column_names


def test_a_stored_thing_in_a_setting_keeps_its_stores_options():
    graph = gr.Graph(Folder("s3://bucket/graphs/?region=x") / "one", gr.Graph.open(RELEASE / "graph").manifest)
    assert gr.load_config({"policy.corpus": graph}).policy.corpus == "s3://bucket/graphs/one?region=x"


@pytest.mark.slow
def test_the_example_notebook_runs_in_a_jupyter_kernel(tmp_path):
    notebook = nbformat.read(shutil.copy(ROOT / "examples" / "quick_start.ipynb", tmp_path), as_version=4)
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    variables.update(RAY_worker_niceness="0")
    NotebookClient(notebook, timeout=None, resources={"metadata": {"path": tmp_path}}).execute(env=variables)
    outputs = str([cell.outputs for cell in notebook.cells if cell.cell_type == "code"])
    assert all(words in outputs for words in ("<Graph ", "<Run ", "Node tent: Camping", "known_label"))
    metrics = gr.Run.open(tmp_path / "quick-start" / "with-llm").metrics
    assert (metrics["nodes"], metrics["failed"], metrics["llm_calls"]) == (12, 0, 4)
    assert len(pd.read_csv(tmp_path / "quick-start" / "labels.csv")) == 12
    assert "2 runs compared" in (tmp_path / "quick-start" / "report.html").read_text()
