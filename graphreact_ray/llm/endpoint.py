"""Sending requests to an endpoint, what it allows, and what each of its errors means for a run."""

import asyncio
import json
import math
import os
import re
import time
from typing import Any

import openai

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError, RequestError, RunError, logger
from graphreact_ray.llm.completion import BYTES_A_TOKEN, Completion

_TIMEOUT_SECONDS = 300  # A reasoning model may think for minutes, and sends nothing meanwhile.
_NO_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credit|funds)|billing_(hard_limit|not_active)|credit balance|quotaId\W+\w*PerDay",
    re.I,
)
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(\.\d+)?)s")  # Gemini's, which is in the body
_BAD_KEY = re.compile(r"API[_ ]key[_ ](not valid|invalid|expired)|valid API key", re.I)
_NO_ROOM = re.compile(r"could not finish the message because max_tokens", re.I)
_FILTERED = re.compile(r"content[_ ](filter|policy|management)", re.I)
_PAYMENT_REQUIRED = 402
_COMMON_TOP_LOGPROBS = 5
_SCHEMA_WORDS = ("response_format", "schema", "structured", "grammar", "guided", "enum", "json_object", "json mode")


class Refused(Exception):
    """An error that came in a batch's results, and not as a response of its own."""

    def __init__(self, status_code: int | None, body: Any) -> None:
        self.status_code = status_code
        self.body = body


class Endpoint:
    def __init__(self, config: LLMConfig, key: str | None) -> None:
        self._config = config
        self._key = key or os.environ.get(config.api_key_env) or ""
        # The client retries connection errors, 408, 409, 429 and 5xx, and waits as long as Retry-After says.
        self._client = openai.AsyncOpenAI(
            base_url=config.base_url,
            api_key=self._key or "none",
            max_retries=config.retries,
            timeout=openai.Timeout(_TIMEOUT_SECONDS, read=None),  # `_post` watches the wait for a reply.
            http_client=openai.DefaultAsyncHttpxClient(event_hooks={"response": [self._hear, _steer_retries]}),
        )
        engines = config.max_replicas or 1
        self._requests = RateLimit(config.requests_per_minute and config.requests_per_minute / engines)
        self._tokens = RateLimit(config.tokens_per_minute and config.tokens_per_minute / engines)
        self.allowances = Allowances(config.top_logprobs)
        self._ignores_completion_limit = False  # as Ollama does
        self._no_quota: str | None = None
        self._open_requests = 0
        self._last_heard = 0.0
        self._is_idle = asyncio.Event()

    async def complete(self, message: bytes, options: dict[str, Any], max_tokens: int) -> Completion:
        await self._tokens.take(len(message) / BYTES_A_TOKEN + max_tokens)
        while not self._no_quota:
            await self._requests.take(1)
            sent = self._with_users_fields(self.allowances.applied(options, max_tokens))
            try:
                completion = self._read(await self._post(message.decode(), sent), len(message))
            except (openai.APIError, Refused) as error:
                if _NO_ROOM.search(str(error.body)):
                    return Completion.withheld(len(message), own_limit(self._config) or max_tokens)
                self._handle(error, sent)
            else:
                if completion.cost.generated_tokens > sent.get("max_completion_tokens", math.inf):
                    self._ignores_completion_limit = True
                return completion
        await self._is_idle.wait()  # Answers that are on their way have been paid for.
        raise RunError(
            f"The endpoint's quota or credit is used up: {self._no_quota} The answers so far are kept. "
            "Add credit or wait for the quota, then give the same command again to resume."
        )

    def _with_users_fields(self, options: dict[str, Any]) -> dict[str, Any]:
        """`llm.request_args` have the last word, and a null removes a field."""
        given = self._config.request_args
        if own_limit(self._config):
            options = {name: value for name, value in options.items() if not name.startswith("max_")}
        fields = {name: value for name, value in (options | given).items() if value is not None}
        if self._ignores_completion_limit and "max_completion_tokens" in fields:
            fields.setdefault("max_tokens", fields["max_completion_tokens"])
        return fields if fields.get("logprobs") else {k: v for k, v in fields.items() if k != "top_logprobs"}

    async def _post(self, message: str, fields: dict[str, Any]) -> str:
        """A request times out only if the server is silent to all. Some answer one at a time."""
        self._open_requests += 1
        self._is_idle.clear()
        model = str(self._config.model)
        messages: Any = [{"role": "user", "content": message}]
        create = self._client.chat.completions.with_raw_response.create
        try:
            for _ in range(1 + self._config.retries):
                sent_at = time.monotonic()
                call = asyncio.ensure_future(create(model=model, messages=messages, extra_body=fields))
                try:
                    while (wait := max(sent_at, self._last_heard) + _TIMEOUT_SECONDS - time.monotonic()) > 0:
                        await asyncio.wait([call], timeout=wait)
                        if call.done():
                            return call.result().http_response.text
                finally:
                    call.cancel()
            raise ConfigError(f"{self._client.base_url} does not reply. Check llm.base_url, and the server's log.")
        finally:
            self._open_requests -= 1
            if not self._open_requests:
                self._is_idle.set()

    async def _hear(self, _: Any) -> None:
        self._last_heard = time.monotonic()

    def _read(self, body: str, prompt_bytes: int) -> Completion:
        try:
            return Completion.of(json.loads(body), prompt_bytes)
        except (ValueError, LookupError, TypeError, AttributeError):
            said = self.without_key(body)[:200]
            raise RequestError(f"{self._client.base_url} did not reply with a chat completion: {said!r}") from None

    def _handle(self, error: openai.APIError | Refused, sent: dict[str, Any]) -> None:
        """Return if the request may be sent again in another form, or if the quota is used up."""
        status = getattr(error, "status_code", None)
        details = self.without_key(f"{error.body or error}")  # The client's message leaves out a body that is a list.
        reason = f"{f'Error code: {status} - ' if status else ''}{details[:400]}"
        if status == _PAYMENT_REQUIRED or _NO_QUOTA.search(details):
            self._no_quota = reason
            return
        if _FILTERED.search(details):
            raise RequestError(f"The server's content filter refused the prompt: {reason}") from None
        if status in (400, 403, 422) and not _BAD_KEY.search(details):
            said = re.sub(r"^Error code: \d+ - |'code': \d+", "", reason)
            given = [name for name in self._config.request_args if name in sent]
            own = [name for name in given if re.search(rf"\b{re.escape(name)}\b", said)]
            if own:
                raise ConfigError(
                    f"The endpoint refuses llm.request_args.{own[0]}: {reason} Change or remove it."
                ) from None
            ours = {name: value for name, value in sent.items() if name not in self._config.request_args}
            if self.allowances.give_way(ours, said):
                return
        if status in (401, 403, 404) or _BAD_KEY.search(details) or isinstance(error, openai.APIConnectionError):
            remedy = f"Check llm.base_url, llm.model and the key in {self._config.api_key_env}."
            raise ConfigError(f"{self._client.base_url} failed: {reason} {remedy}") from None
        raise RequestError(reason) from None

    def without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def own_limit(config: LLMConfig) -> int | None:
    """The length of replies, if the user has set it."""
    limit: int | None = config.request_args.get("max_tokens") or config.request_args.get("max_completion_tokens")
    return limit


async def _steer_retries(response: Any) -> None:
    """The client obeys these headers. It would otherwise take every 429 for a rate limit that passes in seconds."""
    if response.status_code != 429:
        return
    body = (await response.aread()).decode(errors="replace")
    if _NO_QUOTA.search(body):
        response.headers["x-should-retry"] = "false"
    elif delay := _RETRY_DELAY.search(body):
        response.headers.setdefault("retry-after", delay[1])


class RateLimit:
    def __init__(self, per_minute: float | None) -> None:
        self._seconds_each = 60 / per_minute if per_minute else 0.0
        self._free_at = 0.0

    async def take(self, amount: float) -> None:
        now = time.monotonic()
        turn = max(now, self._free_at)
        self._free_at = turn + amount * self._seconds_each
        await asyncio.sleep(turn - now)


class Allowances:
    def __init__(self, top_logprobs: int) -> None:
        self._top_logprobs = top_logprobs
        self._left_out: set[str] = set()
        self._has_schemas = True
        self._limit_name = "max_tokens"
        self.most_tokens: int | None = None
        self._logged: set[str] = set()

    def applied(self, options: dict[str, Any], max_tokens: int) -> dict[str, Any]:
        sent = options | {self._limit_name: min(max_tokens, self.most_tokens or max_tokens)}
        if "response_format" in sent and not self._has_schemas:
            sent["response_format"] = {"type": "json_object"}
        if "logprobs" in sent:
            sent["top_logprobs"] = self._top_logprobs
        return {name: value for name, value in sent.items() if name not in self._left_out}

    def give_way(self, sent: dict[str, Any], reason: str) -> bool:
        """Learn from the refusal of a request. Returns whether the refusal was about one of its options."""
        change = self._change(sent, reason.lower())
        if change and change not in self._logged:
            self._logged.add(change)
            logger.warning("The endpoint refused a request, so %s from now on. It said: %s", change, reason)
        return bool(change)

    def _change(self, sent: dict[str, Any], reason: str) -> str | None:
        if "logprobs" in sent and re.search("log.?prob", reason):
            return self._fewer_logprobs(sent.get("top_logprobs", 0), reason)
        if "response_format" in sent and any(word in reason for word in _SCHEMA_WORDS):
            if "json_schema" in sent["response_format"] and "json_object" in reason:
                self._has_schemas = False
                return "JSON is asked for without the schema"
            self._left_out.add("response_format")
            return "response_format and its schema are left out"
        limit = sent.get(self._limit_name) or sent.get("max_tokens")
        if "max_tokens" in sent and "max_completion_tokens" in reason and not _largest_below(limit, reason):
            self._limit_name = "max_completion_tokens"
            return "max_completion_tokens is sent in place of max_tokens"
        if re.search("max_(completion_)?tokens", reason) and "context" not in reason:
            self.most_tokens = _largest_below(limit, reason) or self.most_tokens
            if self.most_tokens and limit and self.most_tokens < limit:
                return f"at most {self.most_tokens} tokens are asked for"
        refused = [name for name in ("seed", "stop", "temperature") if name in sent and name in reason]
        self._left_out.update(refused)
        return f"{' and '.join(refused)} is left out" if refused else None

    def _fewer_logprobs(self, asked: int, reason: str) -> str:
        allowed = _largest_below(asked, reason)
        if not allowed and "top_logprobs" in reason and asked > _COMMON_TOP_LOGPROBS:
            allowed = _COMMON_TOP_LOGPROBS
        if allowed:
            self._top_logprobs = min(self._top_logprobs, allowed)
            return f"top_logprobs is {allowed}"
        self._left_out.update(("logprobs", "top_logprobs"))
        return "logprobs is left out, and answers have no probabilities of their own"


def _largest_below(asked: int | None, reason: str) -> int:
    """The limit that a refusal states, or 0. A number inside a model's name is none."""
    numbers = map(int, re.findall(r"(?<![\w.-])\d{1,9}(?![\w-]|\.\d)", reason))
    return max((number for number in numbers if number < (asked or 0)), default=0)
