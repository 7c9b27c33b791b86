"""The laptop engine: continuous batching and prefix reuse over a transformers model.

Prompts and decoding steps share one unpadded row, and each sequence attends to its own stored keys and values. That
gives token-level prefix reuse with graph tokens, which `generate` does not. Models with linear attention, attention
sinks or logit soft-capping are refused, and vLLM runs those.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError, EngineLost
from graphreact_ray.llm import attention
from graphreact_ray.llm.attention import PrefixCache, Span
from graphreact_ray.llm.loading import load_model, quantise
from graphreact_ray.llm.protocol import Generate
from graphreact_ray.llm.tokens import Continuation, NextToken, TokenEngine, Tokens
from graphreact_ray.runtime.coroutines import settle

_MAX_SEQUENCES = 64
_PROMPT_TOKENS_A_PASS = 512


@dataclass(eq=False)
class _Sequence:
    prompt: Tokens
    task: Generate | list[int]  # what to generate, or the next tokens to score
    result: asyncio.Future[Any]
    span: Span = field(init=False)
    cached: int = 0
    output: list[int] = field(default_factory=list)

    @cached_property
    def keys(self) -> list[int]:
        """What the prefix cache compares: token ids, and a negative hash for each graph token."""
        keys = list(self.prompt.ids)
        for place, row in enumerate(() if self.prompt.graph is None else self.prompt.graph, self.prompt.graph_at):
            keys[place] = -1 - abs(hash(row.tobytes()))
        return keys


class TransformersEngine(TokenEngine):
    def __init__(self, config: LLMConfig) -> None:
        super().__init__(config)
        if config.threads:
            torch.set_num_threads(config.threads)
        self._model = load_model(config, attn_implementation=attention.NAME)
        adapter = self.checkpoint.adapter() if self.checkpoint else None
        if adapter:
            from peft import PeftModel

            self._model = PeftModel.from_pretrained(self._model, adapter).merge_and_unload()
        if config.dtype == "int8":
            quantise(self._model)
        shape = self._model.config.get_text_config()
        plain_layers = set(getattr(shape, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}
        if not (plain_layers and self._model.is_backend_compatible()):
            raise ConfigError(f"llm.backend=transformers cannot batch {config.model}. Use llm.backend=vllm.")
        heads = getattr(shape, "num_key_value_heads", None) or shape.num_attention_heads
        self._width = getattr(shape, "head_dim", None) or shape.hidden_size // shape.num_attention_heads
        self._state_axes = (shape.num_hidden_layers, 2, 1, heads)
        self._end_ids = set(np.ravel(self._model.generation_config.eos_token_id).tolist())
        self._cache = PrefixCache(config.cache_gb * 2**29)  # Half for the cache, half for running sequences.
        self._max_running_bytes = config.cache_gb * 2**29
        self._waiting: deque[_Sequence] = deque()
        self._running: list[_Sequence] = []
        self._loop: asyncio.Task[None] | None = None

    async def generate(self, tokens: Tokens, request: Generate) -> Continuation:
        return await self._submit(tokens, request)

    async def next_token(self, tokens: Tokens, candidates: list[int]) -> NextToken:
        return await self._submit(tokens, candidates)

    def _submit(self, tokens: Tokens, task: Generate | list[int]) -> asyncio.Future[Any]:
        sequence = _Sequence(tokens, task, asyncio.get_running_loop().create_future())
        self._waiting.append(sequence)
        if self._loop is None or self._loop.done():
            self._loop = asyncio.create_task(self._serve())
        return sequence.result

    async def _serve(self) -> None:
        while self._waiting or self._running:
            finished: dict[_Sequence, Any]
            try:
                finished = await asyncio.to_thread(self._step)
            except Exception as error:
                failure = error if isinstance(error, ConfigError) else EngineLost(f"{type(error).__name__}: {error}")
                finished = dict.fromkeys([*self._running, *self._waiting], failure)
                self._waiting.clear()
            self._running = [s for s in self._running if s not in finished and not s.result.cancelled()]
            for sequence, outcome in finished.items():
                settle(sequence.result, outcome)

    @torch.inference_mode()
    def _step(self) -> dict[_Sequence, Continuation | NextToken]:
        """One forward pass: a token for each running sequence, and the prompts of a few new ones."""
        self._admit()
        spans = [sequence.span for sequence in self._running]
        device = self._model.device
        logits = self._model(
            inputs_embeds=torch.cat([self._embed(sequence) for sequence in self._running])[None],
            position_ids=torch.cat([torch.arange(span.start, span.end) for span in spans])[None].to(device),
            logits_to_keep=torch.tensor([span.end - span.start for span in spans], device=device).cumsum(0) - 1,
            use_cache=False,
            spans=spans,
        ).logits[0]
        outcomes = {s: self._advance(s, row) for s, row in zip(self._running, logits.float().cpu(), strict=True)}
        return {sequence: outcome for sequence, outcome in outcomes.items() if outcome is not None}

    def _admit(self) -> None:
        budget = _PROMPT_TOKENS_A_PASS
        held = sum(sequence.span.states.nbytes for sequence in self._running)
        while self._waiting and budget > 0 and len(self._running) < _MAX_SEQUENCES and held < self._max_running_bytes:
            sequence = self._waiting.popleft()
            self._running.append(sequence)
            length = len(sequence.prompt)
            room = length + (sequence.task.max_tokens if isinstance(sequence.task, Generate) else 0)
            states = self._model.get_input_embeddings().weight.new_empty(*self._state_axes, room, self._width)
            sequence.cached = self._cache.load(sequence.keys[:-1], states)
            sequence.span = Span(states, sequence.cached, length)
            budget -= length - sequence.cached
            held += states.nbytes

    def _embed(self, sequence: _Sequence) -> torch.Tensor:
        prompt = sequence.prompt
        embedding = self._model.get_input_embeddings()
        rows = embedding(torch.tensor(sequence.output[-1:] or prompt.ids, device=self._model.device))
        if sequence.output:
            return rows
        if prompt.graph is not None:
            rows[prompt.graph_at : prompt.graph_at + len(prompt.graph)] = torch.from_numpy(prompt.graph).to(rows)
        return rows[sequence.cached :]

    def _advance(self, sequence: _Sequence, logits: torch.Tensor) -> Continuation | NextToken | None:
        task = sequence.task
        span = sequence.span
        if not sequence.output:
            self._cache.store(sequence.keys, span.states)
        if not isinstance(task, Generate):
            return NextToken(logits.log_softmax(0)[task].numpy(), sequence.cached)
        scores = logits.numpy()
        if task.temperature:
            noise = np.random.default_rng([task.seed, len(sequence.output)]).gumbel(size=len(scores))
            scores = scores / task.temperature + noise
        token = int(scores.argmax())
        sequence.output.append(token)
        if token in self._end_ids or len(sequence.output) == task.max_tokens or "\n" in self.tokenizer.decode([token]):
            return Continuation(sequence.output, sequence.cached)
        span.start = span.end
        span.end += 1
        return None
