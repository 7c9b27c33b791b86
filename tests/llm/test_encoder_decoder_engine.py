import asyncio
from functools import partial

import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import graphreact_ray as gr
from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.llm import backends
from graphreact_ray.llm.choices import ChoiceTree
from graphreact_ray.llm.loading import Int8Linear
from graphreact_ray.llm.protocol import Choose, Generate
from tests.llm.prompts import SEVENTY, TEXTS, answer_all, question

MODEL = "google/flan-t5-small"


def replies(dtype, requests, threads=None):
    engine = backends.build_engine(LLMConfig(backend="transformers", model=MODEL, dtype=dtype, gpus=0, threads=threads))
    return asyncio.run(answer_all(engine, requests))


@torch.inference_mode()
@pytest.mark.slow
def test_replies_are_those_of_the_plain_model():
    model = AutoModelForSeq2SeqLM.from_pretrained(MODEL)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompt = question(TEXTS[1])
    ids = tokenizer(f"{prompt.text} {prompt.reply_start}", return_tensors="pt").input_ids
    tree = ChoiceTree([tokenizer.encode(name) for name in SEVENTY])
    logits = [model(ids, decoder_input_ids=torch.tensor([[0, *fork.path]])).logits[0, -1] for fork in tree.forks]
    expected = tree.scores([row[list(fork.branches)].numpy() for row, fork in zip(logits, tree.forks, strict=True)])

    chosen, written = replies("float32", [Choose(prompt, SEVENTY), Generate(prompt, 8)])
    np.testing.assert_allclose(np.exp(chosen.scores), np.exp(expected), atol=0.01)
    assert chosen.prompt_tokens == ids.shape[1]
    assert written.text.strip() == tokenizer.decode(model.generate(ids, max_new_tokens=8)[0], skip_special_tokens=True)
    (rounded,) = replies("int8", [Choose(prompt, SEVENTY)])
    np.testing.assert_allclose(np.exp(rounded.scores), np.exp(expected), atol=0.05)


@pytest.mark.slow
def test_requests_on_cores_of_their_own_do_not_disturb_each_other(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    questions = [Choose(question(text), SEVENTY) for text in TEXTS * 2]
    for alone, together in zip(replies("float32", questions, 1), replies("float32", questions, 3), strict=True):
        np.testing.assert_allclose(together.scores, alone.scores, atol=1e-4)


@torch.inference_mode()
def test_int8_survives_a_huge_activation_and_ignores_its_batch():
    torch.manual_seed(0)
    linear = torch.nn.Linear(128, 32)
    inputs = torch.randn(2, 5, 128)
    inputs[0, 0, 3] = 500
    rounded = Int8Linear(linear)
    errors = (rounded(inputs) - linear(inputs)).norm(dim=-1) / linear(inputs).norm(dim=-1)
    assert errors.max() < 0.02
    torch.testing.assert_close(rounded(inputs[1]), rounded(inputs)[1])


def test_only_a_cascade_on_transformers_defaults_to_the_teacher():
    assert backends.resolve(LLMConfig(), 0, only_chooses=True).model == backends.CPU_TEACHER
    assert backends.resolve(LLMConfig(), 0).model == backends.CPU_MODEL
    assert backends.resolve(LLMConfig(backend="vllm"), 0, only_chooses=True).model == backends.CPU_MODEL


@pytest.mark.slow
def test_the_default_teacher_answers_a_cascade(cluster, colours, tmp_path):
    run = gr.run(colours, tmp_path, "laptop", "policy.budget=16", "policy.teacher=glimpse", "policy.similar=1")
    assert (run.spec.config.llm.model, run.metrics["llm_calls"]) == (backends.CPU_TEACHER, 16)
    assert run.metrics["accuracy"] > 0.9
    assert run.traces()["action"].to_pylist() == ["topological", "semantic", "predict"] * 16
