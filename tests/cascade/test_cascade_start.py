"""What a cascade starts, reuses and stores."""

import json
import shutil
import subprocess
import sys

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import InputError
from graphreact_ray.student import features
from graphreact_ray.student.constants import CascadeConstants
from tests.released.conftest import RELEASE
from tests.scripted import ScriptedEngine
from tests.support import ROOT

NO_LLM = "policy.budget=0"
WATCHED_RUN = """
import sys
from graphreact_ray import run
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and sys.exit("a process started"))
run(*sys.argv[1:], "policy.budget=0")
print(sorted({"torch", "faiss"} & sys.modules.keys()))
"""


def fresh_copy(graph, folder):
    """The graph without what earlier runs left beside it."""
    return shutil.copytree(graph, folder, ignore=shutil.ignore_patterns("prior-*", "smoothed-*"))


@pytest.mark.slow
def test_the_driver_and_the_cluster_give_the_same_rows(cluster, colours, tmp_path):
    settings = ("policy.budget=12", "policy.rounds=2", {"evidence.labels": {"n3": "red"}})
    runs = []
    for limit in (120, 119):
        graph = fresh_copy(colours.folder.path(), tmp_path / f"graph-{limit}")
        runs.append(
            gr.run(graph, tmp_path / f"run-{limit}", *settings, f"run.driver_nodes={limit}", engine=ScriptedEngine)
        )
    assert runs[0].metrics["cascade"]["smoothing"] > 0
    assert runs[0].predictions() == runs[1].predictions()


def test_a_second_run_starts_no_process_and_loads_no_model(tmp_path):
    graph = fresh_copy(RELEASE / "graph", tmp_path / "graph")
    first = gr.run(graph, tmp_path / "first", NO_LLM)
    command = [sys.executable, "-c", WATCHED_RUN, graph, tmp_path / "second"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "[]\n"), done.stderr
    assert gr.Run.open(tmp_path / "second").predictions() == first.predictions()


def test_a_prior_is_reused_only_for_the_same_descriptions(colours, tmp_path, monkeypatch):
    graph = fresh_copy(colours.folder.path(), tmp_path / "graph")
    fits = []
    fit = features._fit
    monkeypatch.setattr(features, "_fit", lambda *arguments: fits.append(1) or fit(*arguments))
    plain = gr.run(graph, tmp_path / "plain", NO_LLM)
    gr.run(graph, tmp_path / "other", NO_LLM, "select.limit=9", {"evidence.labels": {"n3": "red"}})
    assert len(fits) == 1
    described = gr.run(graph, tmp_path / "described", NO_LLM, {"evidence.descriptions": {"red": "thing n7"}})
    assert len(fits) == 2
    assert described.predictions()["probabilities"] != plain.predictions()["probabilities"]


def test_a_run_stores_its_constants_and_resumes_with_them(colours, tmp_path):
    settings = (NO_LLM, {"evidence.labels": {"n3": "red", "n4": "red", "n5": "red"}})
    before = gr.run(colours, tmp_path, *settings).predictions()
    file = tmp_path / "student" / "student.json"
    stored = json.loads(file.read_text())
    assert stored["constants"] == CascadeConstants().model_dump(mode="json")

    stored["constants"]["student"]["ridge"] = 30
    file.write_text(json.dumps(stored))
    (tmp_path / "metrics.json").unlink()
    assert gr.run(colours, tmp_path, *settings).predictions() != before
    assert json.loads(file.read_text())["constants"] == stored["constants"]

    file.write_text(json.dumps(stored | {"constants": {"student": 3}}))
    with pytest.raises(InputError, match=r"student\.json is damaged"):
        gr.run(colours, tmp_path, *settings)


def test_a_run_without_an_llm_resumes_whatever_model_its_machine_would_choose(colours, tmp_path):
    run = gr.run(colours, tmp_path, NO_LLM, "llm.model=Qwen/Qwen2.5-7B-Instruct")
    assert gr.run(colours, tmp_path, NO_LLM).predictions() == run.predictions()


def test_an_estimate_counts_only_the_nodes_that_can_be_asked(colours):
    settings = ("select.limit=10", "estimate.nodes=2")
    assert gr.estimate(colours, *settings, engine=ScriptedEngine)["llm_nodes"] == 10
    free = gr.estimate(colours, *settings, NO_LLM)
    assert (free["llm_calls"], free["engines"]) == (0, 0)
