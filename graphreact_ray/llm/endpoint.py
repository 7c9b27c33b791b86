"""Sending requests to an endpoint, and what each of its errors means for a run."""

import asyncio
import os
import re
from typing import Any

import openai

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError, RequestError, RunError
from graphreact_ray.llm.allowances import Allowances
from graphreact_ray.llm.completion import BYTES_A_TOKEN, Completion
from graphreact_ray.llm.rate_limit import RateLimit

_TIMEOUT_SECONDS = 300  # A reasoning model may think for minutes, and sends nothing meanwhile.
_NO_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credit|funds)|billing_(hard_limit|not_active)|credit balance", re.I
)
_FILTERED = re.compile(r"content[_ ](filter|policy|management)", re.I)
_PAYMENT_REQUIRED = 402


class Endpoint:
    def __init__(self, config: LLMConfig, key: str | None) -> None:
        self._config = config
        self._key = key or os.environ.get(config.api_key_env) or ""
        # The client retries connection errors, 408, 409, 429 and 5xx, and waits as long as Retry-After says.
        self._client = openai.AsyncOpenAI(
            base_url=config.base_url,
            api_key=self._key or "none",
            max_retries=config.retries,
            timeout=_TIMEOUT_SECONDS,
            http_client=openai.DefaultAsyncHttpxClient(event_hooks={"response": [_never_retry_without_quota]}),
        )
        engines = config.max_replicas or 1
        self._requests = RateLimit(config.requests_per_minute and config.requests_per_minute / engines)
        self._tokens = RateLimit(config.tokens_per_minute and config.tokens_per_minute / engines)
        self.allowances = Allowances(config.top_logprobs)
        self._no_quota: str | None = None
        self._open_requests = 0
        self._is_idle = asyncio.Event()

    async def complete(self, message: bytes, options: dict[str, Any], max_tokens: int) -> Completion:
        await self._tokens.take(len(message) / BYTES_A_TOKEN + max_tokens)
        while not self._no_quota:
            await self._requests.take(1)
            sent = self._with_users_fields(self.allowances.applied(options, max_tokens))
            try:
                return self._read(await self._post(message.decode(), sent), len(message))
            except openai.APIError as error:
                self._handle(error, sent)
        await self._is_idle.wait()  # Answers that are on their way have been paid for.
        raise RunError(
            f"The endpoint's quota or credit is used up: {self._no_quota} The answers so far are kept. "
            "Add credit or wait for the quota, then give the same command again to resume."
        )

    def _with_users_fields(self, options: dict[str, Any]) -> dict[str, Any]:
        """`llm.request_args` have the last word, and a null removes a field."""
        given = self._config.request_args
        if has_own_limit(self._config):
            options = {name: value for name, value in options.items() if not name.startswith("max_")}
        fields = {name: value for name, value in (options | given).items() if value is not None}
        return fields if fields.get("logprobs") else {k: v for k, v in fields.items() if k != "top_logprobs"}

    async def _post(self, message: str, fields: dict[str, Any]) -> Any:
        self._open_requests += 1
        self._is_idle.clear()
        try:
            messages: Any = [{"role": "user", "content": message}]
            create = self._client.chat.completions.with_raw_response.create
            return (await create(model=str(self._config.model), messages=messages, extra_body=fields)).http_response
        finally:
            self._open_requests -= 1
            if not self._open_requests:
                self._is_idle.set()

    def _read(self, response: Any, prompt_bytes: int) -> Completion:
        try:
            return Completion.of(response.json(), prompt_bytes)
        except (ValueError, LookupError, TypeError, AttributeError):
            said = self._without_key(response.text)[:200]
            raise RequestError(f"{self._client.base_url} did not reply with a chat completion: {said!r}") from None

    def _handle(self, error: openai.APIError, sent: dict[str, Any]) -> None:
        """Return if the request may be sent again in another form, or if the quota is used up."""
        status = getattr(error, "status_code", None)
        reason = self._without_key(str(error))[:400]
        details = f"{error} {error.code} {error.type}"
        if status == _PAYMENT_REQUIRED or _NO_QUOTA.search(details):
            self._no_quota = reason
            return
        if _FILTERED.search(details):
            raise RequestError(f"The server's content filter refused the prompt: {reason}") from None
        if status in (400, 403, 422):
            said = re.sub(r"^Error code: \d+ - |'code': \d+", "", reason) + (f" ({error.param})" if error.param else "")
            own = [
                name
                for name in self._config.request_args
                if name in sent and re.search(rf"\b{re.escape(name)}\b", said)
            ]
            if own:
                raise ConfigError(
                    f"The endpoint refuses llm.request_args.{own[0]}: {reason} Change or remove it."
                ) from None
            ours = {name: value for name, value in sent.items() if name not in self._config.request_args}
            if self.allowances.give_way(ours, said):
                return
        if status in (401, 403, 404) or isinstance(error, openai.APIConnectionError):
            remedy = f"Check llm.base_url, llm.model and the key in {self._config.api_key_env}."
            raise ConfigError(f"{self._client.base_url} failed: {reason} {remedy}") from None
        raise RequestError(reason) from None

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def has_own_limit(config: LLMConfig) -> bool:
    """Whether the user has set the length of replies."""
    return any(config.request_args.get(name) for name in ("max_tokens", "max_completion_tokens"))


async def _never_retry_without_quota(response: Any) -> None:
    """The client obeys this header. It would otherwise take such a 429 for a passing rate limit."""
    if response.status_code == 429 and _NO_QUOTA.search((await response.aread()).decode(errors="replace")):
        response.headers["x-should-retry"] = "false"
