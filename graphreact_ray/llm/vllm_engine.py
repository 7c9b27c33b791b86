"""The main engine: vLLM's `AsyncLLM`, with continuous batching and prefix caching.

Tensor parallelism stays on one machine: the actor asks for all its GPUs, and uses vLLM's `mp` executor. That is one
plain demand for the autoscaler, and leaves no placement group to clean up.
"""

import asyncio
import dataclasses
import itertools
import math
import os
from typing import Any

import numpy as np
import torch

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError, EngineLost, nearest
from graphreact_ray.llm.protocol import Generate
from graphreact_ray.llm.tokens import Continuation, NextToken, TokenEngine, Tokens
from graphreact_ray.runtime.coroutines import Room

_MAX_CANDIDATES = 128  # vLLM's limit on logprob_token_ids
_GPU_MEMORY = 0.92  # vLLM's default share of a card
_SEQUENCES = 256
_BATCHED_TOKENS = 8192
# A prompt with graph tokens is a dense tensor, which vLLM copies to the card outside the memory that it has set aside.
_DENSE_PROMPT_BYTES = 500 * 10**6
_LORA_RANKS = (8, 16, 32, 64, 128, 256)


def engine_arguments(config: LLMConfig, context: int) -> dict[str, Any]:
    """vLLM's arguments. It also sets the variables that vLLM reads from the environment."""
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")  # It would be compiled at each start, by any nvcc.
    from vllm.platforms import current_platform

    arguments: dict[str, Any] = {
        "model": config.model,
        "revision": config.revision,
        "tokenizer_revision": config.revision,
        "dtype": config.dtype,
        "max_model_len": context,
        "enable_prefix_caching": True,
        "generation_config": "vllm",  # A model's own defaults may add penalties.
        "tensor_parallel_size": config.tensor_parallel,
        "distributed_executor_backend": "mp" if config.tensor_parallel > 1 else "uni",
        "disable_log_stats": True,
    }
    if current_platform.is_cpu():
        os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", str(math.ceil(config.cache_gb)))
        if config.threads:
            os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
            os.environ["OMP_NUM_THREADS"] = str(config.threads)
        # Only whole blocks are cached, and the CPU default of 128 tokens is longer than most steps.
        arguments |= {"enforce_eager": True, "block_size": 32}
        if config.dtype == "auto":
            arguments["dtype"] = "float32"
    else:
        arguments |= gpu_arguments(config)
    return arguments | config.engine_args


def gpu_arguments(config: LLMConfig) -> dict[str, Any]:
    """Outside its own server, vLLM would take 128 sequences and 2,048 tokens a step on any card."""
    sequences = config.concurrency or _SEQUENCES
    return {
        "gpu_memory_utilization": _GPU_MEMORY * min(config.gpus or 1, 1),
        "max_num_seqs": sequences,
        "max_num_batched_tokens": max(_BATCHED_TOKENS, sequences),
    }


class VLLMEngine(TokenEngine):
    def __init__(self, config: LLMConfig) -> None:
        super().__init__(config)
        try:
            arguments = engine_arguments(config, self.tokenizer.context)
            from vllm import AsyncEngineArgs
            from vllm.lora.request import LoRARequest
            from vllm.v1.engine.async_llm import AsyncLLM
        except ImportError as error:
            raise ConfigError(
                f'llm.backend=vllm needs vLLM ({error}). Install the "gpu" extra, or use llm.backend=transformers.'
            ) from error
        self._lora = None
        if self.checkpoint:
            arguments["enable_prompt_embeds"] = True
            adapter = self.checkpoint.adapter()
            if adapter:
                rank = min(rank for rank in _LORA_RANKS if rank >= self.checkpoint.manifest.lora_rank)
                # Left to itself, vLLM also wraps the embedding, and dies on a mixed prompt.
                layers = self.checkpoint.adapted_layers()
                arguments |= {"enable_lora": True, "max_lora_rank": rank, "lora_target_modules": layers}
                self._lora = LoRARequest("graphreact", 1, adapter)
        known = {field.name for field in dataclasses.fields(AsyncEngineArgs)}
        for name in arguments.keys() - known:
            raise ConfigError(f"vLLM has no llm.engine_args.{name}. Did you mean {nearest(name, known)}?")
        self.llm = AsyncLLM.from_engine_args(AsyncEngineArgs(**arguments))
        self._request_ids = itertools.count()
        self._dense_prompts = Room(_DENSE_PROMPT_BYTES)

    async def generate(self, tokens: Tokens, request: Generate) -> Continuation:
        sampling = {"max_tokens": request.max_tokens, "temperature": request.temperature, "seed": request.seed}
        output = await self.request(tokens, **sampling, stop=["\n"])
        return Continuation(list(output.outputs[0].token_ids), output.num_cached_tokens or 0)

    async def next_token(self, tokens: Tokens, candidates: list[int]) -> NextToken:
        groups = [candidates[at : at + _MAX_CANDIDATES] for at in range(0, len(candidates), _MAX_CANDIDATES)]
        options = {"max_tokens": 1, "temperature": 0, "detokenize": False}
        outputs = await asyncio.gather(*(self.request(tokens, logprob_token_ids=ids, **options) for ids in groups))
        found = [out.outputs[0].logprobs[0][i].logprob for out, ids in zip(outputs, groups, strict=True) for i in ids]
        return NextToken(np.array(found), outputs[0].num_cached_tokens or 0)

    async def request(self, tokens: Tokens, **sampling: Any) -> Any:
        """Send one request to vLLM and return its final output."""
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        parameters = SamplingParams(output_kind=RequestOutputKind.FINAL_ONLY, **sampling)
        width = 0 if tokens.graph is None else tokens.graph.shape[1]
        try:
            async with self._dense_prompts.holding(len(tokens) * width * self.llm.model_config.dtype.itemsize):
                number = str(next(self._request_ids))
                outputs = self.llm.generate(self._prompt(tokens), parameters, number, lora_request=self._lora)
                return [output async for output in outputs][-1]
        except Exception as error:
            if self.llm.errored:
                raise EngineLost(f"vLLM's engine process died: {error}") from error
            raise

    def _prompt(self, tokens: Tokens) -> dict[str, Any]:
        if tokens.graph is None:
            return {"type": "token", "prompt_token_ids": tokens.ids}
        # The rows of text tokens stay zero, because the prefix cache hashes the rows but not the mask.
        rows = torch.zeros(len(tokens), tokens.graph.shape[1], dtype=self.llm.model_config.dtype)
        place = range(tokens.graph_at, tokens.graph_at + len(tokens.graph))
        rows[place.start : place.stop] = torch.from_numpy(tokens.graph)
        is_text = [position not in place for position in range(len(tokens))]
        return {"type": "embeds", "prompt_embeds": rows, "prompt_token_ids": tokens.ids, "is_token_ids": is_text}
