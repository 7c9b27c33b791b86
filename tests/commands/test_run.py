import json
import os
import time
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest

import graphreact_ray as gr
from graphreact_ray.errors import ConfigError, InputError, RunError
from graphreact_ray.execution.worker import Worker
from tests.scripted import ScriptedActor, ScriptedEngine, read_log
from tests.support import CLASSES, colour_source, write_source

PAPER, DIRECT = "policy.name=paper", "policy.name=direct"


def by_node(run):
    return {row["node_id"]: row for row in run.predictions().to_pylist()}


def small_graph(folder, texts):
    nodes = {"id": list(range(100, 100 + len(texts))), "text": texts, "label": ["red"] * len(texts)}
    source = write_source(folder / "source", nodes, [(100, 101)], vectors=[[1.0, i] for i in range(len(texts))])
    return gr.prepare(source, folder / "graph").folder


@pytest.fixture(scope="module")
def whole(cluster, colours, tmp_path_factory):
    return gr.run(colours.folder, tmp_path_factory.mktemp("whole"), PAPER, engine=ScriptedActor)


def test_outputs_follow_the_contract(whole):
    folder = whole.folder.path()
    predictions, traces = pq.read_table(f"{folder}/predictions"), pq.read_table(f"{folder}/traces")
    assert predictions["node_id"].to_pylist() == [f"n{i}" for i in range(120)]
    for row in predictions.to_pylist():
        assert (row["source"], row["status"], row["error"]) == ("llm", "ok", None)
        assert row["probabilities"][CLASSES.index(row["label"])] == row["confidence"] == max(row["probabilities"])
    assert traces["step"].to_pylist() == list(range(1, 11)) * 120
    similar = [row for row in traces.to_pylist() if row["action"] == "semantic"]
    assert all(len(row["retrieved"]) == 4 and row["node_id"] not in row["retrieved"] for row in similar)
    metrics = json.loads(whole.folder.read_bytes("metrics.json"))
    assert (metrics["nodes"], metrics["failed"], metrics["accuracy"], metrics["macro_f1"]) == (120, 0, 1, 1)
    assert metrics["accuracy_ci"] == pytest.approx([0.969, 1], abs=1e-3)
    assert metrics["llm_calls"] == sum(traces["llm_calls"].to_pylist()) + 64
    assert gr.load_config(f"{folder}/config.yaml").llm.backend == "transformers"


def test_the_driver_gives_the_same_rows_as_actors(colours, whole, tmp_path):
    def no_actor(config):
        (tmp_path / f"engine-{os.getpid()}").touch()
        return ScriptedEngine()

    no_actor.in_driver = True
    run = gr.run(colours.folder, tmp_path / "run", PAPER, engine=no_actor)
    assert (tmp_path / f"engine-{os.getpid()}").exists()
    assert (run.predictions(), run.answers()) == (whole.predictions(), whole.answers())
    assert run.traces().drop_columns("seconds") == whole.traces().drop_columns("seconds")


def test_labels_shards_and_batch_change_no_prediction(whole, tmp_path):
    graph = gr.prepare(colour_source(tmp_path / "source", labels=False), tmp_path / "graph", "graph.shards=3")
    settings = ("select.split=val", "select.limit=17", "llm.concurrency=2", "llm.min_replicas=2")
    run = gr.run(graph.folder, tmp_path / "run", PAPER, *settings, engine=ScriptedActor)
    some, everyone = by_node(run), by_node(whole)
    assert len(some) == 17
    assert all(row == everyone[node] and row["node_index"] % 3 == 1 for node, row in some.items())
    assert run.metrics["accuracy"] is run.metrics["accuracy_ci"] is run.metrics["macro_f1"] is None


def test_a_failed_node_counts_as_wrong_and_can_be_retried_alone(tmp_path):
    graph = small_graph(tmp_path, ["red", "BREAK red", "red", "red"])
    run = gr.run(graph, tmp_path / "run", DIRECT, engine=ScriptedEngine)
    failed = by_node(run)[101]
    assert (failed["status"], failed["label"], failed["error"]) == ("failed", None, "ValueError: scripted failure")
    assert (run.metrics["failed"], run.metrics["accuracy"]) == (1, 0.75)
    mended = partial(ScriptedEngine, fails_on=None, log=tmp_path / "asked")
    assert gr.run(graph, tmp_path / "run", DIRECT, engine=mended).metrics["failed"] == 1
    assert gr.run(graph, tmp_path / "run", DIRECT, "run.retry_failed=true", engine=mended).metrics["accuracy"] == 1
    assert [text for _, _, text in read_log(tmp_path / "asked")] == ["BREAK red"]


@pytest.mark.parametrize("change", ["llm.model=other", "policy.steps=2", "domain.node=gem", "select.limit=3"])
def test_a_resume_with_other_settings_names_the_difference(colours, whole, change):
    with pytest.raises(InputError, match=f"{change.split('=')[0]} was"):
        gr.run(colours.folder, whole.folder, PAPER, change, engine=ScriptedEngine)


def test_a_resume_with_another_graph_or_prompt_is_refused(colours, whole, tmp_path):
    with pytest.raises(InputError, match="graph was"):
        gr.run(small_graph(tmp_path, ["a", "b"]), whole.folder, PAPER, engine=ScriptedEngine)
    (tmp_path / "predict.jinja").write_text("{{ text }}")
    with pytest.raises(InputError, match=r"templates was.*predict"):
        gr.run(colours.folder, whole.folder, PAPER, f"prompts.folder={tmp_path}", engine=ScriptedEngine)


def test_mistakes_are_refused_before_anything_is_written(colours, tmp_path):
    with pytest.raises(ConfigError, match="Its splits are: train, val, test"):
        gr.run(colours.folder, tmp_path / "run", "select.split=dev")
    with pytest.raises(ConfigError, match="Did you mean paper"):
        gr.run(colours.folder, tmp_path / "run", "policy.name=papr")
    with pytest.raises(InputError, match="is not a run"):
        gr.run(colours.folder, colours.folder)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_poisonous_node_fails_alone(cluster, tmp_path):
    graph = small_graph(tmp_path, ["red", "red", "POISON", "red"])
    rows = by_node(gr.run(graph, tmp_path / "run", DIRECT, engine=ScriptedActor))
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "failed", "ok"]
    assert "Gave up after 3 attempts" in rows[102]["error"]


@pytest.mark.slow
def test_a_stall_ends_the_job_and_keeps_what_is_done_but_a_slow_start_does_not(cluster, tmp_path, monkeypatch):
    class SlowWorker(Worker):
        def __init__(self, *arguments):
            time.sleep(11)
            super().__init__(*arguments)

    monkeypatch.setattr("graphreact_ray.execution.replica.Worker", SlowWorker)
    graph = small_graph(tmp_path, ["red", "HANG", "red"])
    with pytest.raises(RunError, match="stalled"):
        gr.run(graph, tmp_path / "run", DIRECT, "run.stall_seconds=10", "run.commit_seconds=99", engine=ScriptedActor)
    assert list(by_node(gr.Run.open(tmp_path / "run"))) == [100, 102]


def test_a_high_failure_rate_ends_the_job(cluster, colours, tmp_path):
    with pytest.raises(RunError, match=r"max_failure_rate.*scripted failure"):
        gr.run(colours.folder, tmp_path, DIRECT, "calibration.nodes=0", engine=partial(ScriptedActor, fails_on="It"))


def test_resources_that_never_come_end_the_job(cluster, colours, tmp_path):
    with pytest.raises(RunError, match=r"No engine became ready.*1 GPU"):
        gr.run(colours.folder, tmp_path, DIRECT, "llm.gpus=1", "run.resource_seconds=1", engine=ScriptedActor)


def test_an_engine_that_cannot_start_ends_the_job(cluster, colours, tmp_path):
    def broken(config):
        raise MemoryError("no room for the weights")

    with pytest.raises(RunError, match=r"No engine could start.*no room for the weights"):
        gr.run(colours.folder, tmp_path, DIRECT, engine=broken)


def test_a_worker_that_cannot_start_ends_the_job(cluster, colours, tmp_path, monkeypatch):
    class DyingWorker(Worker):
        def __init__(self, *_):
            os._exit(1)

    monkeypatch.setattr("graphreact_ray.execution.replica.Worker", DyingWorker)
    with pytest.raises(RunError, match=r"No engine could start.*worker died while starting"):
        gr.run(colours.folder, tmp_path, DIRECT, "run.max_attempts=1", engine=ScriptedActor)


class UnbiasedEngine(ScriptedEngine):
    """It leans to the class that the text names, and to the commonest class exactly as much as it should."""

    async def answer(self, request):
        own = request.prompt.text.rpartition("Item")[2]
        scores = np.log([0.8, 0.1, 0.1]) + [2.5 * (choice in own) for choice in request.choices]
        return gr.Reply(scores=scores - np.logaddexp.reduce(scores))


def test_calibration_leaves_in_the_sizes_of_uneven_classes(tmp_path):
    truth = np.repeat([0, 1, 2], [64, 8, 8])
    texts = ["Item" if node % 4 == 0 else f"Item that is {CLASSES[label]}" for node, label in enumerate(truth)]
    vectors = np.eye(3, 8)[truth] + np.random.default_rng(0).normal(0, 0.1, (80, 8))
    graph = gr.prepare({"id": range(80), "text": texts}, tmp_path / "graph", classes=CLASSES, embeddings=vectors)
    run = gr.run(graph, tmp_path / "run", "policy.name=direct", engine=UnbiasedEngine)
    assert set(run.to_pandas()["label"][::4]) == {"red"}  # Equal shares would give these to the small classes.
