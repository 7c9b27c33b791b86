"""One HTTP request to an endpoint. It brings a completion or a failure, and is never repeated here."""

import asyncio
import json
import os
import time
import urllib.parse
from collections.abc import Mapping
from typing import Any

import openai

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.llm.completion import Completion, reported_cost
from graphreact_ray.llm.failures import Failure

_TIMEOUT_SECONDS = 300  # A reasoning model may think for minutes, and sends nothing meanwhile.
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError")  # errors of OpenAI's HTTP library


class Client:
    def __init__(self, config: LLMConfig, key: str | None) -> None:
        self._key = key or os.environ.get(config.api_key_env) or ""
        address, _, query = (config.base_url or "").partition("?")
        self.api = openai.AsyncOpenAI(
            base_url=address or None,
            api_key=self._key or "none",
            # Azure names its version in the query, and reads the key from a header of its own.
            default_query=dict(urllib.parse.parse_qsl(query)),
            default_headers={"api-key": self._key} if query else None,
            max_retries=0,
            timeout=openai.Timeout(_TIMEOUT_SECONDS, read=None),  # `post` watches the wait for a reply.
        )
        self._last_heard = 0.0

    async def post(self, body: dict[str, Any]) -> str | Failure:
        """A request times out only if the server is silent to all. Some answer one at a time."""
        sent_at = time.monotonic()
        create = self.api.chat.completions.with_raw_response.create
        call = asyncio.ensure_future(create(model=body["model"], messages=body["messages"], extra_body=body))
        try:
            while not call.done():
                wait = max(sent_at, self._last_heard) + _TIMEOUT_SECONDS - time.monotonic()
                if wait <= 0:
                    return Failure(None, "The server does not reply.", may_be_billed=True)
                await asyncio.wait([call], timeout=wait)
            response = call.result().http_response
        except openai.APIStatusError as error:
            response = error.response
        except openai.APIConnectionError as error:
            was_sent = type(error.__cause__).__name__ not in _NEVER_SENT
            return Failure(None, self.without_key(f"{error} {error.__cause__ or ''}"), may_be_billed=was_sent)
        finally:
            call.cancel()
        self._last_heard = time.monotonic()
        return self.failure_in(response.status_code, response.text, response.headers) or response.text

    def failure_in(self, status: int, body: str, headers: Mapping[str, str]) -> Failure | None:
        """A gateway that has already sent HTTP 200 puts an error in the body, with a code of its own."""
        try:
            reply = json.loads(body)
            if status < 300 and not (error := _error_in(reply)):
                Completion.of(reply, 0)
                return None
        except (ValueError, LookupError, TypeError, AttributeError):
            said = self.without_key(" ".join(body.split()))
            if status < 300:
                return Failure(None, f"The reply is not a chat completion: {said!r}", may_be_billed=True)
            return Failure.of(status, said, headers)
        usage = None
        if status < 300:
            code = str(error.get("code")) if isinstance(error, dict) else ""
            status = int(code) if code.isdecimal() and len(code) == 3 else status
            reply, usage = error, reported_cost(reply)
        words = json.dumps(reply, ensure_ascii=False).encode(errors="replace").decode()
        return Failure.of(status, self.without_key(words), headers, usage)

    def without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def _error_in(reply: dict[str, Any]) -> Any:
    choice = (reply.get("choices") or [{}])[0]
    broke_off = choice.get("finish_reason") == "error" and {"code": 500, "message": "finish_reason error"}
    return reply.get("error") or choice.get("error") or broke_off
