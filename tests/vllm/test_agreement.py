import asyncio

import numpy as np
import pytest

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.graph.format import unit_rows
from graphreact_ray.llm.backends import build_engine
from graphreact_ray.llm.protocol import Choose, Generate
from tests.llm.prompts import SEVENTY, TEXTS, answer_all, question, with_graph_tokens
from tests.support import MODEL
from tests.training.models import random_checkpoint

pytestmark = pytest.mark.vllm
WORDS = tuple(chr(code) + tail for code in range(65, 91) for tail in ("", "a", "e", "o", "i", "u", "r"))


def answers(backend, requests, **settings):
    """The replies with a cold prefix cache, then with a warm one."""

    async def twice():
        engine = build_engine(LLMConfig(backend=backend, model=MODEL, dtype="float32", threads=2, **settings))
        try:
            return await answer_all(engine, requests), await answer_all(engine, requests)
        finally:
            if backend == "vllm":
                engine.llm.shutdown()

    return asyncio.run(twice())


def assert_agree(requests, **settings):
    expected, _ = answers("transformers", requests, **settings)
    cold, warm = answers("vllm", requests, **settings)
    for reference, *replies in zip(expected, cold, warm, strict=True):
        for reply in replies:
            assert reply.text == reference.text
            if reference.scores is not None:
                np.testing.assert_allclose(np.exp(reply.scores), np.exp(reference.scores), atol=0.01)
                np.testing.assert_allclose(reply.scores, reference.scores, atol=0.05)
    assert all(reply.cached_tokens > 0 for reply in warm)
    return expected


def test_vllm_and_transformers_agree():
    requests = [Choose(question(text), SEVENTY, exact=True) for text in TEXTS] + [
        Generate(question(text), 8) for text in TEXTS
    ]
    assert_agree(
        [*requests, Choose(question(TEXTS[0]), WORDS, exact=True)]
    )  # WORDS has more first tokens than vLLM scores at once.


def test_they_agree_with_graph_tokens_and_lora(tmp_path):
    checkpoint = random_checkpoint(tmp_path, MODEL)
    encodings = unit_rows(np.random.default_rng(0).normal(size=(2, 576)))
    prompts = [with_graph_tokens(question(text), encoding) for text in TEXTS[:2] for encoding in encodings]
    requests = [Choose(prompt, SEVENTY[:12], exact=True) for prompt in (*prompts, question(TEXTS[0]))] + [
        Generate(prompts[0], 6)
    ]
    replies = assert_agree(requests, checkpoint=checkpoint)
    (untuned,), _ = answers("transformers", requests[4:5])
    assert np.abs(replies[0].scores - replies[1].scores).max() > 0.2, "the graph tokens must matter"
    assert np.abs(replies[4].scores - untuned.scores).max() > 0.2, "the adapter must matter"
