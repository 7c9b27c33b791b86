"""The engine for encoder-decoder models such as Flan-T5. It reads a prompt once, however many classes there are."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSeq2SeqLM, DynamicCache, EncoderDecoderCache
from transformers.activations import NewGELUActivation

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError, RequestError
from graphreact_ray.llm.choices import ChoiceTree
from graphreact_ray.llm.loading import load_model, quantise, supports_int8
from graphreact_ray.llm.protocol import Choose, Generate, Reply, Request
from graphreact_ray.llm.tokens import Tokenizer

_NEGLIGIBLE = math.log(0.01)  # Names that together are less likely share their probability, and save a pass.


class EncoderDecoderEngine:
    """Requests are not batched, since an encoder has no prefix to share. On a CPU each has a core to itself."""

    def __init__(self, config: LLMConfig) -> None:
        if config.checkpoint:
            raise ConfigError(f"{config.model} is an encoder-decoder model, and cannot take llm.checkpoint.")
        if config.threads:
            torch.set_num_threads(config.threads)
        self._tokenizer = Tokenizer(config.replace(chat_template=config.chat_template or "{message}"))
        self._model = load_model(config, AutoModelForSeq2SeqLM)
        for module in self._model.modules():
            if isinstance(getattr(module, "act", None), NewGELUActivation):
                module.act = torch.nn.GELU("tanh")  # The same function, in one pass over the memory.
        on_cpu = self._model.device.type == "cpu"
        if config.dtype == "int8" or (config.dtype == "auto" and on_cpu and supports_int8()):
            quantise(self._model)
        self._start = self._model.generation_config.decoder_start_token_id
        self._end = self._model.config.eos_token_id
        cores = config.threads if on_cpu and config.threads else 1
        if cores > 1:  # One prompt on two cores is a third slower than two prompts on one each.
            torch.set_num_threads(1)
        self._threads = ThreadPoolExecutor(cores)

    async def answer(self, request: Request) -> Reply:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._answer, request)

    @torch.inference_mode()
    def _answer(self, request: Request) -> Reply:
        """The start of the reply ends the encoder's input, where these models were trained to find it."""
        prompt = [*self._tokenizer.encode(request.prompt, 0).ids, self._end]
        encoded = self._model.get_encoder()(input_ids=self._tensor(prompt))
        projected = DynamicCache()  # the decoder's view of the prompt, which its first pass fills
        if isinstance(request, Choose):
            return Reply(scores=self._choose(request, encoded, projected), prompt_tokens=len(prompt))
        assert isinstance(request, Generate), "only an endpoint answers for a list"
        ids = self._generate(request, encoded, projected)
        return Reply(" " + self._tokenizer.decode(ids).strip(), None, len(prompt), 0, len(ids))

    def _choose(self, request: Choose, encoded: Any, projected: DynamicCache) -> np.ndarray:
        spellings = self._tokenizer.spell(request.prompt.reply_start, request.choices)
        tree = ChoiceTree([[*ids, self._end] for ids in spellings])
        logprobs = [np.zeros(len(fork.branches)) for fork in tree.forks]
        for number, fork in enumerate(tree.forks):  # A fork comes after those that lead to it.
            below = np.concatenate(fork.groups)
            if np.logaddexp.reduce(tree.scores(logprobs)[below]) > _NEGLIGIBLE:
                logprobs[number] = self._next_token(list(fork.path), encoded, projected)[list(fork.branches)]
        return tree.scores(logprobs)

    def _generate(self, request: Generate, encoded: Any, projected: DynamicCache) -> list[int]:
        rng = np.random.default_rng(request.seed)
        ids: list[int] = []
        while len(ids) < request.max_tokens and self._end not in ids:
            scores = self._next_token(ids, encoded, projected)
            ids.append(int(np.argmax(scores + request.temperature * rng.gumbel(size=len(scores)))))
        return ids

    def _next_token(self, reply: list[int], encoded: Any, projected: DynamicCache) -> np.ndarray:
        logits = self._model(
            encoder_outputs=encoded,
            decoder_input_ids=self._tensor([self._start, *reply]),
            past_key_values=EncoderDecoderCache(DynamicCache(), projected),
            use_cache=True,
        ).logits[0, -1]
        if not logits.isfinite().all():
            raise RequestError("The model's probabilities are not finite. Try llm.dtype=bfloat16 or float32.")
        return np.asarray(logits.float().log_softmax(0).cpu())

    def _tensor(self, ids: list[int]) -> torch.Tensor:
        return torch.tensor([ids], device=self._model.device)
