"""What the vLLM and transformers engines share: everything above the level of tokens."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.errors import RequestError
from graphreact_ray.llm.choices import ChoiceSearch, ChoiceTree, Fork
from graphreact_ray.llm.protocol import Choose, Generate, Prompt, Reply, Request
from graphreact_ray.llm.tokens import Tokenizer, Tokens

_FEWEST_IN_FLIGHT = 64


@dataclass(slots=True)
class Continuation:
    ids: list[int]
    cached: int


@dataclass(slots=True)
class NextToken:
    logprobs: np.ndarray
    cached: int


class TokenEngine(ABC):
    def __init__(self, config: LLMConfig) -> None:
        self.checkpoint = Checkpoint.open(config.checkpoint) if config.checkpoint else None
        self._projector = self.checkpoint.projector() if self.checkpoint else None
        self.tokenizer = Tokenizer(config, self.checkpoint.manifest.graph_tokens if self.checkpoint else 0)
        # With graph tokens, vLLM holds a dense tensor for each request.
        self._forks_in_flight = asyncio.Semaphore(max(_FEWEST_IN_FLIGHT, config.concurrency or 0))
        self._tree = lru_cache(maxsize=16)(lambda start, choices: ChoiceTree(self.tokenizer.spell(start, choices)))

    @abstractmethod
    async def generate(self, tokens: Tokens, request: Generate) -> Continuation:
        """Decode until a line break, the end of the message or the request's limit."""

    @abstractmethod
    async def next_token(self, tokens: Tokens, candidates: list[int]) -> NextToken:
        """The log-probability of each candidate as the next token."""

    async def answer(self, request: Request) -> Reply:
        if isinstance(request, Choose):
            return await self._choose(request)
        tokens = self.encode(request.prompt, request.max_tokens)
        result = await self.generate(tokens, request)
        line = self.tokenizer.decode(result.ids).split("\n")[0].rstrip()
        return Reply(line, None, len(tokens), result.cached, len(result.ids))

    def encode(self, prompt: Prompt, reserve: int) -> Tokens:
        """The prompt's tokens, with its graph tokens projected and checked: a bad tensor can kill an engine."""
        tokens = self.tokenizer.encode(prompt, reserve)
        if tokens.graph is None:
            return tokens
        if self._projector is None or tokens.graph.shape != self._projector.weight.shape[1:]:
            raise RequestError("The prompt's graph tokens are not from this engine's llm.checkpoint.")
        rows = self._projector(tokens.graph)
        if not np.isfinite(rows).all():
            raise RequestError("The node's graph tokens are not finite.")
        return replace(tokens, graph=rows)

    async def _choose(self, request: Choose) -> Reply:
        tree = self._tree(request.prompt.reply_start, request.choices)
        tokens = self.encode(request.prompt, tree.depth)
        search = ChoiceSearch(tree, request.bias, request.exact)
        asked: list[tuple[Fork, NextToken]] = []
        while forks := search.next_forks():  # The first fork comes alone, and fills the prefix cache for the others.
            results = await asyncio.gather(*(self._at_fork(tokens, fork) for fork in forks))
            for fork, result in zip(forks, results, strict=True):
                search.record(fork, result.logprobs)
                asked.append((fork, result))
        # The prompt counts once. Later forks add only what they made the engine compute.
        computed = sum(len(tokens) + len(fork.path) - result.cached for fork, result in asked)
        cached = asked[0][1].cached if asked else 0
        return Reply("", search.scores, cached + computed, cached)

    async def _at_fork(self, tokens: Tokens, fork: Fork) -> NextToken:
        async with self._forks_in_flight:
            result = await self.next_token(tokens.then(fork.path), list(fork.branches))
        if not np.isfinite(result.logprobs).all():
            raise RequestError("The model's probabilities are not finite. Try llm.dtype=bfloat16 or float32.")
        return result
