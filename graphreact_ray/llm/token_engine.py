"""What the vLLM and transformers engines share: everything above the level of tokens."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.errors import RequestError
from graphreact_ray.llm.choices import ChoiceTree
from graphreact_ray.llm.protocol import Choose, Generate, Prompt, Reply, Request
from graphreact_ray.llm.tokens import Tokenizer, Tokens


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
        asks = [(tokens.then(fork.path), list(fork.branches)) for fork in tree.forks]
        if not asks:
            return Reply(scores=tree.scores([]))
        # The first fork fills the prefix cache for the others.
        first = await self.next_token(*asks[0])
        results = [first, *await asyncio.gather(*(self.next_token(*ask) for ask in asks[1:]))]
        if not all(np.isfinite(result.logprobs).all() for result in results):
            raise RequestError("The model's probabilities are not finite. Try llm.dtype=bfloat16 or float32.")
        # The prompt counts once. Later forks add only what they made the engine compute.
        computed = sum(len(asked) - result.cached for (asked, _), result in zip(asks, results, strict=True))
        scores = tree.scores([result.logprobs for result in results])
        return Reply("", scores, first.cached + computed, first.cached)
