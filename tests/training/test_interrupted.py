"""One real training on two workers, stored on S3, that loses a worker and then its driver."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import graphreact_ray as gr
from graphreact_ray.errors import InputError
from graphreact_ray.graph.reader import GraphClient
from graphreact_ray.storage import Folder
from graphreact_ray.training.loop import Trainer, WorkerRank
from tests.s3_server import refusing
from tests.scripted import ScriptedEngine
from tests.support import background, descendants, wait_until
from tests.training.stages import encode, tuning_stage

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(cluster, colours, settings, s3, tmp_path_factory):
    out, log = Folder(s3("checkpoint")), tmp_path_factory.mktemp("log") / "log"
    command = [sys.executable, "jobs/train.py", f"graph={colours.folder}", f"out={s3('checkpoint')}", *settings]
    command.append(f"ray.address={cluster.address}")

    def reached(driver, step):
        assert driver.poll() is None, log.read_text()
        return (out / "logs/projector").exists(f"events.out.tfevents.{step:010d}")

    with log.open("w") as file:
        with background(command, stdout=file, stderr=subprocess.STDOUT) as driver:
            wait_until(partial(reached, driver, 16))
            descendants("RayTrainWorker")[-1].kill()
            wait_until(partial(reached, driver, 32))
        with background(command, stdout=file, stderr=subprocess.STDOUT) as driver:
            assert driver.wait() == 0, log.read_text()
    return gr.Checkpoint.open(out), log.read_text()


@pytest.fixture(scope="module")
def encoded(trained, colours, tmp_path_factory):
    return encode(colours, trained[0], tmp_path_factory.mktemp("encoded"))


def test_two_interrupted_workers_match_one_undisturbed_worker(trained, colours, encoded, settings, tmp_path):
    checkpoint, log = trained
    assert log.count("projector: resumed after step") == 2
    assert checkpoint.manifest.best_step > 32
    trainer = Trainer(tuning_stage(colours, encoded, *settings)[0], WorkerRank())
    for _ in trainer.run():
        if trainer.step == checkpoint.manifest.best_step:
            break
    trainer.save(tmp_path)
    assert trainer.validate() == pytest.approx(checkpoint.manifest.validation_loss, abs=1e-3)
    for name in ("projector.safetensors", "adapter/adapter_model.safetensors"):
        alone, together = load_file(tmp_path / name), load_file(checkpoint.folder.fetch(name))
        for key in alone:
            np.testing.assert_allclose(together[key], alone[key], atol=5e-4)


def test_the_checkpoint_holds_the_best_step_and_loss_curves(trained, tmp_path):
    folder, manifest = trained[0].folder, trained[0].manifest
    kept = "adapter checkpoint.json config.yaml encoder.safetensors logs projector.safetensors training.json"
    assert folder.names() == kept.split()
    for name in (folder / "logs/projector").names():
        (tmp_path / name).write_bytes((folder / "logs/projector").read_bytes(name))
    curves = EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in curves.Scalars("loss/training")] == list(range(1, 49))
    validation = curves.Scalars("loss/validation")
    assert min(validation, key=lambda event: event.value).step == manifest.best_step
    assert manifest.validation_loss < validation[0].value


def test_a_run_reads_graph_tokens_and_searches_the_encoder_space(trained, colours, encoded, settings, s3, tmp_path):
    use = [f"llm.checkpoint={s3('checkpoint')}", "select.split=test", "index.space=encoder"]
    run = gr.run(colours.folder, tmp_path / "direct", *use, "policy.name=direct")
    assert run.metrics["accuracy"] > 0.7  # The tiny model has random weights: all that it knows, it was taught.
    run = gr.run(colours.folder, tmp_path / "paper", *use, "policy.name=paper", engine=ScriptedEngine)
    vectors = asyncio.run(GraphClient(colours).vectors(range(120), encoded))
    step = next(row for row in run.traces().to_pylist() if row["action"] == "semantic")
    assert step["retrieved"] == [f"n{i}" for i in np.argsort(-vectors @ vectors[step["node_index"]])[1:5]]


def test_a_resume_with_other_settings_is_refused(trained, colours, settings, s3):
    with pytest.raises(InputError, match=r"train\.steps was 48"):
        gr.train(colours.folder, s3("checkpoint"), *settings, "train.steps=9")


def test_training_does_not_wait_for_ever_for_its_gpus(cluster, colours, settings, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "1")
    with pytest.raises(gr.GraphReActError, match=r"no room for train\.workers=2 in run\.resource_seconds=2"):
        gr.train(colours, tmp_path, *settings, "llm.gpus=1", "run.resource_seconds=2")


def test_a_checkpoint_that_the_bucket_refuses_ends_the_training_and_it_resumes(cluster, colours, settings, s3, s3_log):
    short = [*settings, "train.workers=1", "train.steps=0", "train.lora_rank=0", "run.max_attempts=1"]
    out = Folder(s3("refused-checkpoint"))

    def refuse_once_it_trains():
        wait_until(lambda: descendants("RayTrainWorker"))
        stack.enter_context(refusing(s3_log))

    with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        thread.submit(refuse_once_it_trains)
        with pytest.raises(gr.GraphReActError, match="ACCESS_DENIED"):
            gr.train(colours, out, *short)
    assert gr.train(colours, out, *short).projector()
