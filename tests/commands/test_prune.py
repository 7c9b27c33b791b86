import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.errors import InputError
from tests.growing import KINDS, NODES, TRUTH, prepare
from tests.scripted import ScriptedActor, ScriptedEngine
from tests.support import wait_until


class WaitingEngine(ScriptedActor):
    def __init__(self, signal, config):
        super().__init__()
        self.signal = signal

    async def answer(self, request):
        while not self.signal.exists():
            await asyncio.sleep(0.05)
        return await super().answer(request)


def states(*arguments, **options):
    return {row["nodes"]: row["state"] for row in gr.prune(*arguments, **options)}


def test_versions_stay_until_no_run_needs_them(tmp_path, capsys):
    graph = tmp_path / "graph"
    run = gr.run(prepare(graph, NODES[:20]), tmp_path / "run", "policy.budget=0")
    explained = gr.explain(run, "n3")
    prepare(graph, NODES[5:35], [*KINDS, "pink"])
    prepare(graph, NODES[5:45])
    (graph / f"embedding-{'0' * 16}").mkdir()
    assert main(["prune", str(graph)]) == 0
    assert f"needed by {run.folder}" in capsys.readouterr().out
    assert states(graph) == {40: "current", 20: "needed", 30: "unused", None: "unfinished"}
    assert states(graph, delete=True)[30] == "deleted"
    assert gr.explain(run, "n3") == explained
    with pytest.raises(InputError, match=r"evidence\.answers="):
        gr.run(graph, run, "policy.budget=0")

    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    assert states(graph, delete=True)[20] == "missing"
    gr.run(graph, tmp_path / "run", "policy.budget=0")  # Another run takes its place.
    assert states(graph, delete=True)[20] == "missing"
    shutil.rmtree(tmp_path / "run")
    assert states(graph, delete=True, keep=moved, force=True) == {40: "current", 20: "needed", None: "deleted"}
    assert prepare(graph, NODES[:20]).manifest.nodes == gr.info(graph)["nodes"] == 20
    assert states(graph, delete=True, force=True) == {20: "current", 40: "deleted"}
    assert len(list(graph.iterdir())) == 3
    assert {path.name for path in graph.glob("shared/*")} == set(gr.Graph.open(graph).manifest.files.values())


def test_new_true_labels_score_an_earlier_run_and_change_no_explanation(tmp_path):
    run = gr.run(prepare(tmp_path / "graph"), tmp_path / "run", "policy.budget=0")
    explained = gr.explain(run, "n3")
    assert "mixed the node's text" in explained
    prepare(tmp_path / "graph", NODES.assign(label=TRUTH.to_numpy()))
    assert gr.explain(run, "n3") == explained
    gr.report(run, tmp_path / "report.html")
    assert "true labels, for 300 nodes" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_graph_grows_in_an_object_store(s3):
    run = gr.run(prepare(s3("growing/graph"), NODES[:50]), s3("growing/run"), "policy.budget=0")
    assert "endpoint_override=127.0.0.1" in run.manifest.graph
    prepare(s3("growing/graph"), NODES[:55])
    graph = prepare(s3("growing/graph"), NODES[:60])
    gr.learn(run, {"n1": "red"})
    new = gr.predict(run, graph, s3("growing/new"))
    assert (new.metrics["predicted"]["new_nodes"], new.metrics["predicted"]["people_labels"]) == (10, 1)
    assert states(graph, delete=True) == {60: "current", 55: "deleted", 50: "needed"}
    assert states(graph) == {60: "current", 50: "needed"}


@pytest.mark.slow
def test_a_run_in_progress_goes_on_and_resumes_on_its_own_version(cluster, tmp_path):
    graph = prepare(tmp_path / "graph", NODES[:20])
    settings = ("policy.steps=1", "policy.name=paper", "calibration.nodes=0")
    with ThreadPoolExecutor(1) as threads:
        engine = partial(WaitingEngine, tmp_path / "go")
        running = threads.submit(gr.run, graph, tmp_path / "run", *settings, engine=engine)
        wait_until((tmp_path / "run" / "config.yaml").exists)
        prepare(graph.folder, NODES[100:130])
        assert states(graph, delete=True) == {30: "current", 20: "needed"}
        (tmp_path / "go").touch()
        run = running.result()
    assert run.to_pandas()["node_id"].tolist() == NODES["id"][:20].tolist()
    assert run.metrics["failed"] == 0
    (tmp_path / "run" / "metrics.json").unlink()
    assert gr.run(graph, run, *settings, engine=ScriptedEngine).metrics["nodes"] == 20
