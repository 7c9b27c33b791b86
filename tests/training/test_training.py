"""One real training on two workers, stored on S3, that loses a worker and then its driver."""

import asyncio
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import graphreact_ray as gr
from graphreact_ray.encoder.checkpoint import Projector
from graphreact_ray.encoder.encoding import encode_graph
from graphreact_ray.encoder.sage import GraphEncoder, sample_blocks
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import VectorStore
from graphreact_ray.graph.vectors import unit_rows
from graphreact_ray.llm.protocol import Choose
from graphreact_ray.llm.transformers_engine import TransformersEngine
from graphreact_ray.reasoning.prompts import built_in_templates
from graphreact_ray.storage import Folder
from graphreact_ray.training import ray_train
from graphreact_ray.training.examples import Examples, LabelledGraph
from graphreact_ray.training.loop import Trainer, WorkerRank
from graphreact_ray.training.tuning import TuningStage
from tests.scripted import ScriptedEngine
from tests.support import CLASSES, background, colour_source, descendants, wait_until, write_source
from tests.training.models import random_checkpoint, tiny_model


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    model = tiny_model(tmp_path_factory.mktemp("model"))
    train = "workers=2 encoder_steps=8 encoder_width=16 encoder_batch=64 steps=48 checkpoint_steps=8 lora_rank=2"
    return [f"llm.model={model}", *(f"train.{word}" for word in f"{train} reword=0.3 drop_tokens=0.2".split())]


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
    store = VectorStore(Folder(tmp_path_factory.mktemp("encoded")), colours.manifest)
    encode_graph(GraphClient(colours), trained[0].folder, trained[0].manifest.encoder, store)
    return store


def tuning_stage(graph, encoded, *settings):
    config = gr.load_config(*settings)
    examples = Examples([LabelledGraph(GraphClient(graph), encoded, config.train)], built_in_templates(), config)
    return TuningStage(examples, config), examples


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


def test_encoding_by_layer_and_shard_equals_one_sampled_pass(trained, colours, encoded):
    shape, client, nodes = trained[0].manifest.encoder, GraphClient(colours), np.array([3, 119, 60])
    blocks = asyncio.run(sample_blocks(client, nodes, shape.fanouts, seed=0))
    features = torch.from_numpy(asyncio.run(client.vectors(blocks[0].sources, colours.text_space)))
    expected = GraphEncoder.load(shape, trained[0].folder.fetch("encoder.safetensors"))(features, blocks).detach()
    np.testing.assert_allclose(asyncio.run(client.vectors(nodes, encoded)), unit_rows(expected.numpy()), atol=1e-5)


def test_packing_and_gradient_checkpointing_change_no_gradient(colours, encoded, settings):
    def gradient(split, *more):
        stage, examples = tuning_stage(colours, encoded, *settings, *more)
        group = examples.training_group(3)
        sum(map(stage.loss, [[example] for example in group] if split else [group])).backward()
        return torch.cat([parameter.grad.ravel() for parameter in stage.parameters.values()])

    torch.testing.assert_close(
        gradient(False, "train.gradient_checkpointing=true"), gradient(True), atol=1e-4, rtol=1e-3
    )


def test_a_run_reads_graph_tokens_and_searches_the_encoder_space(trained, colours, encoded, settings, s3, tmp_path):
    use = [f"llm.checkpoint={s3('checkpoint')}", "select.split=test", "index.space=encoder"]
    run = gr.run(colours.folder, tmp_path / "direct", *use, "policy.name=direct")
    assert run.metrics["accuracy"] > 0.7  # The tiny model has random weights: all that it knows, it was taught.
    run = gr.run(colours.folder, tmp_path / "paper", *use, "policy.name=paper", engine=ScriptedEngine)
    vectors = asyncio.run(GraphClient(colours).vectors(range(120), encoded))
    step = next(row for row in run.traces().to_pylist() if row["action"] == "semantic")
    assert step["retrieved"] == [f"n{i}" for i in np.argsort(-vectors @ vectors[step["node_index"]])[1:5]]


def test_the_engine_computes_what_training_scored(trained, colours, encoded, settings, s3):
    stage, examples = tuning_stage(colours, encoded, *settings, "train.lora_rank=0")
    engine = TransformersEngine(gr.load_config(*settings, f"llm.checkpoint={s3('checkpoint')}").llm)
    stage._model = engine._model.__class__.from_pretrained(engine._model.name_or_path)
    stage._model.load_state_dict(engine._model.state_dict())
    projector = trained[0].projector()
    stage._projector.load_state_dict({k: torch.from_numpy(v) / stage._unit for k, v in vars(projector).items()})
    example = examples.validation_groups()[0]()[0]
    example = replace(example, choices=("red", "red wine", "red rose", "blue"))
    scores = asyncio.run(engine.answer(Choose(example.prompt, example.choices))).scores
    losses = [stage.loss([replace(example, answer=answer)]).item() for answer in range(4)]
    np.testing.assert_allclose(-scores, losses, atol=1e-3)


def test_a_start_from_words_needs_no_step_and_learns_no_label(colours, encoded, settings, tmp_path):
    words = [*settings, "train.warm_start=words", "train.steps=0", "train.lora_rank=0", "train.workers=1"]
    stage, examples = tuning_stage(colours, encoded, *words)
    config, (graph,) = gr.load_config(*words), examples.graphs
    truth, graph.labels = graph.labels, np.roll(graph.labels, 1)
    best = ray_train.fit("projector", partial(TuningStage, examples, config), Folder(tmp_path), config)
    assert best.step == 0
    projector = Projector(**load_file(best.folder.fetch("projector.safetensors")))
    colour_tokens = stage._embed([stage._tokenizer.ids(f" {name}")[0] for name in CLASSES]).numpy()
    closeness = np.array([colour_tokens @ projector(vector)[0] for vector in graph.vectors(np.arange(120))])
    assert np.mean((closeness - closeness.mean(0)).argmax(1) == truth) > 0.8


def test_mismatches_are_refused_before_any_engine_starts(trained, colours, settings, s3, tmp_path):
    use = f"llm.checkpoint={s3('checkpoint')}"
    with pytest.raises(ConfigError, match="was trained for"):
        gr.run(colours.folder, tmp_path / "run", use, "llm.model=another/model")
    with pytest.raises(ConfigError, match=r"llm\.backend"):
        gr.run(colours.folder, tmp_path / "run", use, "llm.backend=openai")
    other = gr.prepare(
        write_source(tmp_path / "s", {"id": ["a"], "text": ["b"]}, vectors=np.ones((1, 5))), tmp_path / "g"
    )
    with pytest.raises(ConfigError, match=r"width 8.*width 5"):
        gr.run(other.folder, tmp_path / "run", use)
    with pytest.raises(InputError, match=r"train\.steps was 48"):
        gr.train(colours.folder, s3("checkpoint"), *settings, "train.steps=9")
    with pytest.raises(ConfigError, match="would learn nothing"):
        gr.train(colours.folder, tmp_path / "run", *settings, "train.steps=0")
    unlabelled = gr.prepare(colour_source(tmp_path / "u", 9, labels=False), tmp_path / "g")
    with pytest.raises(InputError, match="too few labelled nodes"):
        gr.train(unlabelled.folder, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_damaged_adapter_is_refused_before_any_engine_starts(colours, tmp_path):
    folder = random_checkpoint(tmp_path / "checkpoint", tiny_model(tmp_path / "model"))
    assert {"q_proj", "down_proj"} < set(gr.Checkpoint.open(folder).adapted_layers())
    weights = tmp_path / "checkpoint/adapter/adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"adapter_model\.safetensors is damaged"):
        gr.run(colours.folder, tmp_path / "run", f"llm.checkpoint={folder}")
    assert not (tmp_path / "run").exists()
