"""OpenAI's Batch API. A batch is on record before it is made, and each reply is kept, so none is bought twice."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import openai

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import RunError, logger
from graphreact_ray.llm.endpoint import Endpoint, Refused
from graphreact_ray.runtime.coroutines import Batcher
from graphreact_ray.storage import Folder

# How the current trajectory gets a reply to a request's body.
SEND: ContextVar[Callable[[dict[str, Any]], Awaitable[str]]] = ContextVar("send")
_URL: Any = "/v1/chat/completions"
_MOST_REQUESTS = 50_000
_MOST_BYTES = 190 * 10**6
_LINGER_SECONDS = 0.5
_POLL_SECONDS = (0.25, 60)  # at first, and at most
_ENDED = ("completed", "expired", "cancelled", "failed")
_PASSING = (None, 408, 409, 429)  # statuses worth another try, besides those from 500 on


class BatchEndpoint(Endpoint):
    def __init__(self, config: LLMConfig, journal: Folder, guard: Callable[[], None]) -> None:
        """`guard` is called often, and raises to stop the waiting."""
        super().__init__(config.replace(requests_per_minute=None, tokens_per_minute=None), None)
        self._is_idle.set()
        self._journal = journal
        self._guard = guard
        self._next = Batcher(self._round_trip, _LINGER_SECONDS)
        self.replies: dict[str, str] = {}  # by key: the body of each request that succeeded

    async def recover(self) -> None:
        """Wait for what an earlier job submitted. Its errors cost nothing, so those requests will be sent again."""
        for name in _entries(self._journal):
            await self._collect(name)

    async def reply_to(self, key: str, body: dict[str, Any]) -> str:
        """A request that expired, or that met a passing fault, joins the next batch."""
        for _ in range(1 + self._config.retries):
            refusal = await self._next((key, body))
            if refusal is None:
                return self.replies[key]
            if refusal[0] not in _PASSING and refusal[0] < 500:
                break
        raise Refused(*refusal)

    async def _post(self, message: str, fields: dict[str, Any]) -> str:
        return await SEND.get()(
            {"model": self._config.model, "messages": [{"role": "user", "content": message}]} | fields
        )

    async def _round_trip(self, requests: list[tuple[str, dict[str, Any]]]) -> list[Any]:
        """For each request None, or the status and body of its error."""
        lines = [json.dumps({"custom_id": key, "method": "POST", "url": _URL, "body": body}) for key, body in requests]
        size = min(_MOST_REQUESTS, max(1, _MOST_BYTES // (1 + max(map(len, lines)))))
        errors: dict[str, Any] = {}
        for name in [await self._submit(lines[at : at + size]) for at in range(0, len(lines), size)]:
            errors |= await self._collect(name)
        missing = (None, "The batch ended without this request.")
        return [None if key in self.replies else errors.get(key, missing) for key, _ in requests]

    async def _submit(self, lines: list[str]) -> str:
        self._guard()
        name = f"{time.time_ns()}.json"
        with self._reported():
            content = "".join(f"{line}\n" for line in lines).encode()
            file = await self._client.files.create(file=("requests.jsonl", content), purpose="batch")
            self._journal.write_json(name, {"file": file.id})
            once = self._client.with_options(max_retries=0)  # After a lost response, a retry would make a second batch.
            try:
                batch = await once.batches.create(input_file_id=file.id, endpoint=_URL, completion_window="24h")
            except openai.APIStatusError as error:
                if error.status_code < 500:
                    self._journal.delete(name)
                raise
        self._journal.write_json(name, {"file": file.id, "batch": batch.id})
        logger.info(f"Batch {batch.id} has {len(lines):,} requests. If this job stops, resume it.")
        return name

    async def _collect(self, name: str) -> dict[str, Any]:
        """Add a batch's replies to those that are known, and return its errors."""
        entry = self._journal.read_json(name)
        if "replies" in entry:
            self.replies |= entry["replies"]
            return {}
        with self._reported():
            batch = await self._ended(entry)
            files = [file for file in (batch.output_file_id, batch.error_file_id) if file] if batch else []
            texts = [(await self._client.files.content(file)).text for file in files]
        replies, errors = _read_results("\n".join(texts))
        self._journal.write_json(name, {"replies": replies})
        self.replies |= replies
        for file in (entry["file"], *files):  # They hold the nodes' texts.
            with suppress(openai.APIError):
                await self._client.with_options(max_retries=0).files.delete(file)
        if batch and batch.status in ("failed", "cancelled"):
            said = "; ".join(str(error.message) for error in ((batch.errors and batch.errors.data) or ())[:3])
            raise RunError(
                f"Batch {batch.id} ended as {batch.status}. {self.without_key(said)} Its replies are kept, and the "
                "same command submits the rest. If it was over a limit, lower llm.concurrency."
            )
        return errors

    async def _ended(self, entry: dict[str, Any]) -> Any:
        """None if the job was killed before the batch was made."""
        name = entry.get("batch")
        if not name:
            made = (batch.id async for batch in self._client.batches.list() if batch.input_file_id == entry["file"])
            name = await anext(made, None)
        wait, longest = _POLL_SECONDS
        while name:
            batch = await self._client.batches.retrieve(name)
            if batch.status in _ENDED:
                return batch
            until = time.monotonic() + wait
            while time.monotonic() < until:
                self._guard()
                await asyncio.sleep(_POLL_SECONDS[0])
            wait = min(1.3 * wait, longest)
        return None

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except openai.APIError as error:
            raise RunError(
                f"The Batch API of {self._client.base_url} failed: {self.without_key(str(error))[:400]} Check the key, "
                "and that the endpoint has that API. The same command resumes, and collects what was submitted."
            ) from None


def is_worth_keeping(journal: Folder) -> bool:
    """Whether it has a reply, or a batch that may bring some."""
    return any(journal.read_json(name).get("replies", True) for name in _entries(journal))


def _entries(journal: Folder) -> list[str]:
    return [name for name in journal.names() if name.endswith(".json")]


def _read_results(text: str) -> tuple[dict[str, str], dict[str, Any]]:
    """The bodies of the replies and the errors, by key. They come in any order."""
    replies, errors = {}, {}
    for line in text.split("\n"):
        with suppress(ValueError, KeyError):  # The request of a line that is cut short counts as missing.
            row = json.loads(line)
            response = row.get("response") or {}
            if response.get("status_code") == 200:
                replies[row["custom_id"]] = json.dumps(response["body"])
            else:
                errors[row["custom_id"]] = (response.get("status_code"), response.get("body") or row.get("error"))
    return replies, errors
