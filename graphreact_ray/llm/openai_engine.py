"""An engine for any endpoint that speaks OpenAI's chat API."""

import json
import os
import re
from typing import Any

import openai

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError, RequestError
from graphreact_ray.llm.chat_scores import scores_from_logprobs, scores_from_text
from graphreact_ray.llm.fitting import fit
from graphreact_ray.llm.protocol import Choose, Generate, Prompt, Reply, Request
from graphreact_ray.llm.rate_limit import RateLimit

_BYTES_A_TOKEN = 3  # The server's tokenizer is unknown, so this errs on the long side.
_FRAME_TOKENS = 64
_CONTROL = re.compile(r"(<(?=[|\uff5c]|/?s>|\w+_of_turn>)|\[(?=/?INST\]))")
# What a server may refuse, with the words that its refusal would hold.
_OPTIONAL = {
    "logprobs": ("logprob",),
    "response_format": ("response_format", "json_schema", "structured"),
    "seed": ("seed",),
    "stop": ("stop",),
    "temperature": ("temperature",),
    "max_tokens": ("max_completion_tokens",),
}


class OpenAIEngine:
    def __init__(self, config: LLMConfig, key: str | None = None) -> None:
        self._config = config
        self._key = key or os.environ.get(config.api_key_env) or ""
        # The client retries connection errors, 408, 409, 429 and 5xx, and waits as long as Retry-After says.
        self._client = openai.AsyncOpenAI(
            base_url=config.base_url, api_key=self._key or "none", max_retries=config.retries, timeout=120
        )
        engines = config.max_replicas or 1
        self._requests = RateLimit(config.requests_per_minute and config.requests_per_minute / engines)
        self._tokens = RateLimit(config.tokens_per_minute and config.tokens_per_minute / engines)
        self._refused: set[str] = set()

    async def answer(self, request: Request) -> Reply:
        return await (self._choose(request) if isinstance(request, Choose) else self._generate(request))

    async def _generate(self, request: Generate) -> Reply:
        start = request.prompt.reply_start
        ask = f'\nReply in one line that starts: "{start}"' if start else ""
        options = {"temperature": request.temperature, "seed": request.seed, "stop": ["\n"]}
        choice, reply = await self._complete(request.prompt, ask, request.max_tokens + len(start) // 4, options)
        line = (choice.message.content or "").strip().split("\n")[0].strip('"')
        reply.text = " " + line.removeprefix(start).strip()
        return reply

    async def _choose(self, request: Choose) -> Reply:
        field = {"answer": {"type": "string", "enum": list(request.choices)}}
        schema = {"type": "object", "properties": field, "required": ["answer"], "additionalProperties": False}
        options = {
            "temperature": 0,
            "logprobs": True,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "choice", "strict": True, "schema": schema},
            },
        }
        ask = '\nReply with JSON, copying one name from the list: {"answer": "..."}'
        room = 24 + max(len(json.dumps(name)) for name in request.choices) // 2
        choice, reply = await self._complete(request.prompt, ask, room, options)
        reply.scores = scores_from_text(choice.message.content or "", request.choices)
        if choice.logprobs and choice.logprobs.content:
            steps = [
                (t.token, {top.token: top.logprob for top in t.top_logprobs or ()} | {t.token: t.logprob})
                for t in choice.logprobs.content
            ]
            reply.scores = scores_from_logprobs(steps, request.choices, reply.scores)
        return reply

    async def _complete(self, prompt: Prompt, ask: str, max_tokens: int, options: dict[str, Any]) -> tuple[Any, Reply]:
        room = (self._config.context - max_tokens - _FRAME_TOKENS) * _BYTES_A_TOKEN
        message = fit(prompt, lambda fitted: defuse(fitted.text + ask).encode(), room, _BYTES_A_TOKEN)
        await self._tokens.take(len(message) / _BYTES_A_TOKEN + max_tokens)
        response = await self._send(message.decode(), options | {"max_tokens": max_tokens})
        if not getattr(response, "choices", None):
            raise RequestError(f"{self._config.base_url} did not reply with a chat completion.")
        usage = response.usage
        if usage is None:
            return response.choices[0], Reply(prompt_tokens=len(message) // _BYTES_A_TOKEN)
        cached = getattr(usage.prompt_tokens_details, "cached_tokens", None) or 0
        return response.choices[0], Reply("", None, usage.prompt_tokens, cached, usage.completion_tokens)

    async def _send(self, message: str, options: dict[str, Any]) -> Any:
        """An option that the server refuses is left out from then on."""
        while True:
            sent = {name: value for name, value in options.items() if name not in self._refused}
            if "max_tokens" not in sent:
                sent["max_completion_tokens"] = options["max_tokens"]
            if "logprobs" in sent:
                sent["top_logprobs"] = self._config.top_logprobs
            await self._requests.take(1)
            try:
                messages: Any = [{"role": "user", "content": message}]
                return await self._client.chat.completions.create(
                    model=str(self._config.model), messages=messages, **sent
                )
            except openai.APIError as error:
                status = getattr(error, "status_code", None)
                reason = str(error)
                reason = reason.replace(self._key, "[key]") if self._key else reason
                blamed = {
                    name
                    for name, words in _OPTIONAL.items()
                    if name in sent and any(w in reason.lower() for w in words)
                }
                if status in (400, 403, 422) and blamed:
                    self._refused |= blamed
                    continue
                if status in (401, 403, 404) or isinstance(error, openai.APIConnectionError):
                    remedy = f"Check llm.base_url, llm.model and the key in {self._config.api_key_env}."
                    raise ConfigError(f"{self._client.base_url} failed: {reason[:300]} {remedy}") from None
                raise RequestError(reason[:300]) from None


def defuse(text: str) -> str:
    """Break what looks like a chat control token, in case the server's tokenizer would honour it."""
    return _CONTROL.sub("\\g<1>\u200b", text)
