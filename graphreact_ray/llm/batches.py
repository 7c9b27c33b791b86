"""OpenAI's Batch API. A batch is on record before it is made, and each reply is kept, so none is bought twice."""

import asyncio
import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import openai

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import RunError, logger
from graphreact_ray.llm.client import Client
from graphreact_ray.llm.completion import BYTES_A_TOKEN
from graphreact_ray.llm.failures import Failure
from graphreact_ray.llm.profile import Profile
from graphreact_ray.llm.protocol import Reply
from graphreact_ray.runtime.coroutines import Batcher
from graphreact_ray.storage import Folder

_URL: Any = "/v1/chat/completions"
_MOST_REQUESTS = 50_000
_MOST_BYTES = 190 * 10**6
_LINGER_SECONDS = 0.5
_POLL_SECONDS = (0.25, 60)  # at first, and at most
_ENDED = ("completed", "expired", "cancelled", "failed")
_QUEUE_IS_FULL = re.compile(r"enqueued|token_limit_exceeded", re.I)
_STATED_LIMIT = re.compile(r"limit:? (?:of )?(\d[\d,]*)", re.I)
_MISSING = Failure(None, "The batch ended without this request.")
_VANISHED = Failure(None, "The provider no longer has the batch.", may_be_billed=True)


@dataclass(frozen=True)
class _Request:
    key: str
    line: str  # of the batch's file
    most: Reply  # that it can cost


class _QueueIsFull(Exception):
    """The provider has refused a batch for its size, and has billed nothing."""


class Batches:
    def __init__(
        self, config: LLMConfig, client: Client, profile: Profile, journal: Folder, guard: Callable[[], None]
    ) -> None:
        """`guard` is called often, and raises to stop the waiting."""
        self._client = client
        self._api = client.api.with_options(max_retries=config.retries)
        self._profile = profile
        self._journal = journal
        self._guard = guard
        self._next = Batcher(self._round_trip, _LINGER_SECONDS)
        self._vanished = Reply()  # the most that the batches which the provider has lost can have cost
        self._times_vanished = 0  # of this job's own batches
        self.replies: dict[str, str] = {}  # by key: the body of each request that succeeded

    async def recover(self) -> Reply:
        """Wait for what an earlier job submitted. Returns the most that its vanished batches can have cost."""
        for name in _entries(self._journal):
            with suppress(_QueueIsFull):
                await self._collect(name)
        return replace(self._vanished)

    async def send(self, key: str, body: dict[str, Any], most: Reply) -> str | Failure:
        """The request joins the next batch."""
        line = json.dumps({"custom_id": key, "method": "POST", "url": _URL, "body": body})
        return await self._next(_Request(key, f"{line}\n", most))

    def keep(self, key: str, reply: str) -> None:
        """For a reply that came from an ordinary request."""
        self._journal.write_json(_new_name(), {"replies": {key: reply}, "ordinary": True})
        self.replies[key] = reply

    async def _round_trip(self, requests: list[_Request]) -> list[str | Failure]:
        """Where the provider's queue is limited, each batch must end before the next is made."""
        failures: dict[str, Failure] = {}
        limit = self._profile.batch_bytes
        waiting = requests
        while waiting:
            groups = list(_grouped(waiting, limit or _MOST_BYTES))[: 1 if limit else None]
            refused: list[_Request] = []
            submitted = []
            for group in groups:
                try:
                    submitted.append((group, await self._submit(group)))
                except _QueueIsFull as full:
                    refused, limit = refused + group, _smaller(group, str(full))
            for group, name in submitted:
                try:
                    failures |= await self._collect(name, group)
                except _QueueIsFull as full:
                    refused, limit = refused + group, _smaller(group, str(full))
            if not refused and limit != self._profile.batch_bytes:
                self._profile.learn(batch_bytes=limit)
            waiting = refused + waiting[sum(map(len, groups)) :]
        return [self.replies.get(request.key) or failures.get(request.key, _MISSING) for request in requests]

    async def _submit(self, requests: list[_Request]) -> str:
        self._guard()
        name = _new_name()
        most = {"prompt_tokens": sum(request.most.prompt_tokens for request in requests)}
        most["generated_tokens"] = sum(request.most.generated_tokens for request in requests)
        with self._reported():
            content = "".join(request.line for request in requests).encode()
            file = await self._api.files.create(file=("requests.jsonl", content), purpose="batch")
            self._journal.write_json(name, {"file": file.id, "most": most})
            once = self._client.api  # After a lost response, a retry would make a second batch.
            try:
                batch = await once.batches.create(input_file_id=file.id, endpoint=_URL, completion_window="24h")
            except openai.APIStatusError as error:
                if error.status_code < 500:
                    self._journal.delete(name)
                    await self._delete_files(file.id)
                    if _QUEUE_IS_FULL.search(error.response.text):
                        raise _QueueIsFull(self._client.without_key(error.response.text)) from None
                raise
        self._journal.write_json(name, {"file": file.id, "most": most, "batch": batch.id})
        logger.info(f"Batch {batch.id} has {len(requests):,} requests. If this job stops, resume it.")
        return name

    async def _collect(self, name: str, requests: list[_Request] | None = None) -> dict[str, Failure]:
        """Add a batch's replies to those that are known, and return its failures."""
        entry = self._journal.read_json(name)
        if "replies" in entry:
            self.replies |= entry["replies"]
            self._vanished.add_cost(Reply(**entry.get("vanished", {})))
            return {}
        with self._reported():
            try:
                batch = await self._ended(entry)
                files = [file for file in (batch.output_file_id, batch.error_file_id) if file] if batch else []
                texts = [(await self._api.files.content(file)).text for file in files]
            except openai.NotFoundError:
                self._journal.write_json(name, {"replies": {}, "vanished": entry.get("most", {})})
                self._vanished.add_cost(Reply(**entry.get("most", {})))
                self._times_vanished += bool(requests)
                if self._times_vanished > 1:
                    raise
                logger.warning("%s Its requests are sent again, and it counts in the cost.", _VANISHED.words)
                return {request.key: _VANISHED for request in requests or ()}
        replies, failures = self._read_results("\n".join(texts))
        self._journal.write_json(name, {"replies": replies})
        self.replies |= replies
        await self._delete_files(entry["file"], *files)
        if batch and batch.status in ("failed", "cancelled"):
            errors = ((batch.errors and batch.errors.data) or ())[:3]
            said = self._client.without_key("; ".join(f"{error.code}: {error.message}" for error in errors))
            if _QUEUE_IS_FULL.search(said) and not replies:
                raise _QueueIsFull(said)
            raise RunError(
                f"Batch {batch.id} ended as {batch.status}. {said} Its replies are kept, and the same command "
                "submits the rest."
            )
        return failures

    async def _ended(self, entry: dict[str, Any]) -> Any:
        """None if the job was killed before the batch was made."""
        name = entry.get("batch")
        if not name:
            made = (batch.id async for batch in self._api.batches.list() if batch.input_file_id == entry["file"])
            name = await anext(made, None)
        wait, longest = _POLL_SECONDS
        while name:
            batch = await self._api.batches.retrieve(name)
            if batch.status in _ENDED:
                return batch
            until = time.monotonic() + wait
            while time.monotonic() < until:
                self._guard()
                await asyncio.sleep(_POLL_SECONDS[0])
            wait = min(1.3 * wait, longest)
        return None

    async def _delete_files(self, *files: str) -> None:
        """They hold the nodes' texts."""
        for file in files:
            with suppress(openai.APIError):
                await self._client.api.files.delete(file)

    def _read_results(self, text: str) -> tuple[dict[str, str], dict[str, Failure]]:
        """The bodies of the replies and the failures, by key. They come in any order."""
        replies, failures = {}, {}
        for line in text.split("\n"):
            with suppress(ValueError, KeyError):  # The request of a line that is cut short counts as missing.
                row = json.loads(line)
                response = row.get("response") or {}
                body = json.dumps(response.get("body") or row.get("error"))
                if not response.get("status_code"):  # The batch expired, or was cancelled, before this request.
                    failures[row["custom_id"]] = Failure(None, self._client.without_key(body))
                elif failure := self._client.failure_in(response["status_code"], body, {}):
                    # A provider bills only the requests of a batch that it has completed.
                    failures[row["custom_id"]] = Failure(failure.status, failure.words, usage=failure.usage)
                else:
                    replies[row["custom_id"]] = body
        return replies, failures

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except openai.APIError as error:
            raise RunError(
                f"The Batch API of {self._api.base_url} failed: {self._client.without_key(str(error))[:400]} Check "
                "the key, and that the endpoint has that API. The same command resumes, and collects what was sent."
            ) from None


def is_worth_keeping(journal: Folder) -> bool:
    """Whether it has a batch's replies, or a batch that may bring some or may have been billed."""
    entries = (entry for entry in map(journal.read_json, _entries(journal)) if "ordinary" not in entry)
    return any(entry.get("replies", True) or entry.get("vanished") for entry in entries)


def _entries(journal: Folder) -> list[str]:
    return [name for name in journal.names() if name.endswith(".json")]


def _new_name() -> str:
    return f"{time.time_ns()}.json"


def _grouped(requests: list[_Request], most_bytes: int) -> Iterator[list[_Request]]:
    while requests:
        sizes = np.cumsum([len(request.line) for request in requests[:_MOST_REQUESTS]])
        count = max(1, int(np.searchsorted(sizes, most_bytes, side="right")))
        yield requests[:count]
        requests = requests[count:]


def _smaller(refused: list[_Request], said: str) -> int:
    """The bytes of the next batch to try: what the stated limit holds, or else half of the one that was refused."""
    if len(refused) == 1:
        raise RunError(
            f"The provider's queue has no room for one request: {said[:400]} Later, the same command resumes."
        )
    size = sum(len(request.line) for request in refused)
    stated = _STATED_LIMIT.search(said)
    fitting = stated and int(stated[1].replace(",", "")) * BYTES_A_TOKEN
    logger.warning("A batch was too large for the provider's queue, so smaller ones follow. It said: %s", said[:400])
    return fitting if fitting and fitting < size else size // 2
