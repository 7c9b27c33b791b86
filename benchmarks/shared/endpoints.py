"""Simulated endpoints on loopback, whose replies were recorded from a real model. A token is four bytes."""

import contextlib
import json
import math
import os
import re
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import graphreact_ray as gr
from benchmarks.shared.graphs import Source
from graphreact_ray.errors import RunError
from graphreact_ray.storage import fingerprint
from tests.provider import Provider, classes_to_write, is_about_a_group, items_of, serving

PRICES = {"price.prompt": 2.5, "price.generated": 10}  # These are dollars for a million tokens.
TOKENS_A_MINUTE = 30_000
_KEY_LETTERS = 200  # A node in a prompt is recognised by this many letters of its text.
_HEADING = re.compile(r"(?m)^=== (\w+)\n")
Body = dict[str, Any]


def _prompt(request: Body) -> str:
    return request["messages"][0]["content"]


def _usage(prompt: str, reply: str) -> dict[str, int]:
    return {"prompt_tokens": len(prompt.encode()) // 4, "completion_tokens": len(reply) // 4}


def _completion(reply: str, usage: dict[str, int]) -> tuple[int, Body]:
    return 200, {"choices": [{"message": {"content": reply}, "finish_reason": "stop"}], "usage": usage}


def _key(text: str) -> str:
    return re.sub(r"\W", "", text)[:_KEY_LETTERS]


class RecordedAnswers:
    """Answers about each node from a source's strong.parquet, whatever the prompt says, and keeps the bill.

    A request for the guide gets the rows of the source's guide.csv.
    """

    def __init__(self, source: Path) -> None:
        texts = Source.open(source).texts().rename("shown").reset_index()
        rows = texts.merge(pd.read_parquet(source / "strong.parquet").astype({"id": str}), on="id")
        self._answers = {_key(row.shown): row for row in rows.itertuples()}
        self._default = rows.iloc[0]
        self._guide = pd.read_csv(source / "guide.csv").to_numpy().tolist()
        self.tokens = 0
        self.bill = 0.0

    def reply(self, request: Body) -> tuple[str, dict[str, int]]:
        """Return the reply in the form that the request asks for, and its tokens. A schema counts as prompt."""
        prompt = _prompt(request)
        rows = [self._answers.get(_key(text), self._default) for text in items_of(request)]
        said = [(number, row.label, round(float(row.confidence), 2)) for number, row in enumerate(rows, 1)]
        form = request.get("response_format", {}).get("json_schema", {}).get("name")
        if form == "choice":
            reply = json.dumps({"answer": said[0][1], "confidence": said[0][2]})
        elif form == "labels":
            reply = json.dumps({"labels": [{"n": number, "label": label} for number, label, _ in said]})
        elif is_about_a_group(request):
            words = 3 if "your confidence" in prompt else 2
            reply = "\n".join(" ".join([f"{number}:", label, str(sure)][:words]) for number, label, sure in said)
        elif classes_to_write(request):
            reply = "\n".join(" | ".join(row) for row in self._guide if f"\n- {row[0]}\n" in prompt)
        else:
            reply = "It is a thing of the kind that its text and its neighbours describe."
        return reply, _usage(prompt + json.dumps(request.get("response_format", "")), reply)

    def answer(self, request: Body) -> tuple[int, Body]:
        reply, usage = self.reply(request)
        read, written = usage["prompt_tokens"], usage["completion_tokens"]
        self.tokens += read + written
        self.bill += (read * PRICES["price.prompt"] + written * PRICES["price.generated"]) / 1e6
        return _completion(reply, usage)


class TokenLimit:
    """A rate limit. A `bucket` refills evenly and states a wait, and a `window` opens each minute and states none."""

    def __init__(self, answers: RecordedAnswers, kind: str) -> None:
        self._answers = answers
        self._kind = kind
        self._lock = threading.Lock()
        self._left = float(TOKENS_A_MINUTE)
        self._began = self._filled_at = 0.0

    def __call__(self, request: Body) -> tuple[int, Body, dict[str, str]] | None:
        """Return a refusal, or None to let the request through."""
        tokens = sum(self._answers.reply(request)[1].values())
        with self._lock:
            now = time.monotonic()
            if not self._began:
                self._began = self._filled_at = now
            minutes = [(moment - self._began) / 60 for moment in (self._filled_at, now)]
            passed = minutes[1] - minutes[0] if self._kind == "bucket" else int(minutes[1]) - int(minutes[0])
            self._left = min(TOKENS_A_MINUTE, self._left + passed * TOKENS_A_MINUTE)
            self._filled_at = now
            if tokens > self._left:
                wait = {"Retry-After": str(math.ceil((tokens - self._left) * 60 / TOKENS_A_MINUTE))}
                refusal = {"error": {"message": "Rate limit reached on tokens per min (TPM)"}}
                return 429, refusal, wait if self._kind == "bucket" else {}
            self._left -= tokens
        time.sleep(1)  # A model takes about this long to reply.
        return None

    @property
    def least_seconds(self) -> float:
        """The least time in which the limit allows the tokens so far. The first minute's are there at the start."""
        minutes = self._answers.tokens / TOKENS_A_MINUTE - 1
        return 60 * (minutes if self._kind == "bucket" else math.ceil(minutes))


class RepliesInFiles:
    """Answers each prompt from a folder's *.replies.txt, and collects the prompts that have no reply there."""

    def __init__(self, folder: Path) -> None:
        pieces = _HEADING.split("\n".join(path.read_text() for path in folder.glob("*.replies.txt")))
        self._replies = dict(zip(pieces[1::2], map(str.strip, pieces[2::2]), strict=True))
        self.unanswered: dict[str, str] = {}

    def answer(self, request: Body) -> tuple[int, Body]:
        prompt = _prompt(request)
        key = fingerprint(prompt)[:6]
        if key not in self._replies:
            self.unanswered[key] = prompt
        reply = self._replies.get(key, "")
        return _completion(reply, _usage(prompt + str(request.get("response_format", "")), reply))

    def write_requests(self, path: Path) -> None:
        """Write the unanswered prompts in random order, and the lines that they all share only once.

        When a group gets no reply, the run asks about its nodes one by one. Those prompts are left out.
        """
        groups = {key: prompt for key, prompt in self.unanswered.items() if "line for each" in prompt}
        asked = dict(sorted((groups or self.unanswered).items()))
        start = os.path.commonprefix(list(asked.values())).rpartition("\n")[0]
        end = os.path.commonprefix([prompt[len(start) :][::-1] for prompt in asked.values()])[::-1].partition("\n")[2]
        own = (f"=== {key}{prompt[len(start) : len(prompt) - len(end)]}" for key, prompt in asked.items())
        path.write_text(f"EVERY REQUEST BEGINS:\n{start}\n\nEVERY REQUEST ENDS:\n{end}\n\n" + "\n".join(own))
        print(f"{path} has {len(asked)} requests.")


@contextlib.contextmanager
def endpoint(answers: RecordedAnswers | RepliesInFiles) -> Iterator[Provider]:
    """Serve the answers. The provider's `settings` point a run at it."""
    with serving() as provider:
        provider.answer = answers.answer
        provider.settings = provider.with_guide
        yield provider


def run_from_files(graph: gr.Graph, folder: Path, arm: str, *settings: Any) -> gr.Run | None:
    """Return the arm's run if the files have every reply. Otherwise write the requests that lack one."""
    replies = RepliesInFiles(folder)
    shutil.rmtree(folder / arm, ignore_errors=True)
    with endpoint(replies) as provider:
        try:
            run = gr.run(graph, folder / arm, provider.settings, "run.max_failure_rate=1", *settings)
        except RunError:
            if not replies.unanswered:
                raise
    if replies.unanswered:
        replies.write_requests(folder / f"{arm}.requests.txt")
        return None
    return run
