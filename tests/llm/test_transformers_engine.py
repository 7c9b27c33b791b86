import asyncio

import numpy as np
import pytest
import torch
import transformers

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError
from graphreact_ray.llm.protocol import Choose, Generate
from graphreact_ray.llm.transformers_engine import TransformersEngine
from tests.llm.prompts import SEVENTY, TEXTS, answer_all, question
from tests.support import MODEL


@pytest.fixture(scope="module")
def engine():
    return TransformersEngine(LLMConfig(model=MODEL))


@pytest.fixture(scope="module")
def plain_model():
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")


def ask(engine, *requests):
    return asyncio.run(answer_all(engine, requests))


def plain_greedy(model, ids, tokens):
    return model.generate(torch.tensor([ids]), max_new_tokens=tokens, do_sample=False)[0, len(ids) :].tolist()


@pytest.mark.slow
@torch.inference_mode()
def test_seventy_classes_match_a_plain_pass_over_each_whole_name(engine, plain_model):
    prompt = question(TEXTS[0])
    ids = engine.tokenizer.encode(prompt, 0).ids
    names = engine.tokenizer.spell(prompt.reply_start, SEVENTY)
    assert [engine.tokenizer.decode(name) for name in names] == [f" {name}" for name in SEVENTY]
    longest = max(map(len, names))
    batch = torch.tensor([ids + name + [0] * (longest - len(name)) for name in names])
    logits = plain_model(batch, logits_to_keep=longest + 1).logits
    expected = np.ones(len(names))
    for row, name in enumerate(names):
        for depth in range(len(name) + 1):
            next_token = logits[row, depth].double().softmax(0)
            rivals = [other for other in names if other[:depth] == name[:depth]]
            onward = float(next_token[list({other[depth] for other in rivals if len(other) > depth})].sum())
            total = 1.0 if name[:depth] in rivals else onward
            expected[row] *= (float(next_token[name[depth]]) if depth < len(name) else 1 - onward) / total
    (reply,) = ask(engine, Choose(prompt, SEVENTY, exact=True))
    assert len(set(SEVENTY)) == 70
    np.testing.assert_allclose(reply.scores, np.log(expected), atol=2e-3)


def test_a_mixed_batch_decodes_as_plain_transformers_does(engine, plain_model):
    requests = [Generate(question(text), 6 + 2 * i) for i, text in enumerate(TEXTS)]
    replies = ask(engine, Choose(question("other"), SEVENTY[:5]), *requests)[1:]
    for request, reply in zip(requests, replies, strict=True):
        ids = plain_greedy(plain_model, engine.tokenizer.encode(request.prompt, 0).ids, request.max_tokens)
        assert reply.text == engine.tokenizer.decode(ids).split("\n")[0].rstrip()


def test_cache_and_batch_change_no_score(engine):
    request = Choose(question("Quantum error correction with surface codes."), SEVENTY[:20])
    (cold,) = ask(engine, request)
    warm, _ = ask(engine, request, Generate(question(TEXTS[1]), 4))
    np.testing.assert_allclose(warm.scores, cold.scores, atol=1e-3)
    assert warm.cached_tokens == len(engine.tokenizer.encode(request.prompt, 0)) - 1 > cold.cached_tokens


def test_sampling_follows_its_seed(engine):
    first, again, other = ask(engine, *(Generate(question(TEXTS[0]), 8, 1.5, seed) for seed in (1, 1, 2)))
    assert first.text == again.text != other.text


@pytest.mark.parametrize(
    "shape",
    [
        transformers.MistralConfig(
            hidden_size=32,
            intermediate_size=32,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            sliding_window=8,
            vocab_size=49152,
            initializer_range=0.5,
        ),
        transformers.GPT2Config(n_embd=32, n_layer=2, n_head=4, vocab_size=49152, initializer_range=0.5),
    ],
    ids=["sliding window", "learned positions"],
)
def test_other_architectures(shape, tmp_path):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(shape).eval()
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(tmp_path)
    other = TransformersEngine(LLMConfig(model=str(tmp_path)))
    tokens = other.tokenizer.encode(question(TEXTS[0]), 0)
    result = asyncio.run(other.generate(tokens, Generate(question(""), 5)))
    assert result.ids == plain_greedy(model, tokens.ids, 5)


def test_a_missing_model_names_its_setting(tmp_path):
    with pytest.raises(ConfigError, match=r"llm\.model="):
        TransformersEngine(LLMConfig(model=str(tmp_path)))
