"""Runs against an endpoint on loopback that replays a frontier model's recorded answers, and bills for them.

    python -m benchmarks.endpoint cost|time|limit|estimate|caps DATA GRAPHS [NAME...]

DATA has each graph's source, with `strong.parquet`. GRAPHS has the prepared graphs. A token is four bytes, and the
schema is billed too. A recorded answer does not depend on the prompt, so this says nothing about prompts.
"""

import contextlib
import itertools
import json
import math
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import graphreact_ray as gr
from benchmarks.measures import true_table, with_interval
from graphreact_ray.reasoning.ports import full_text
from tests.teachers.provider import is_about_a_group, items_of, serving

PRICES = {"price.prompt": 2.5, "price.generated": 10}
TOKENS_A_MINUTE = 30_000
_KNOWN_BY = 200  # letters of a node's text


class Replay:
    def __init__(self, source: str) -> None:
        nodes = pd.read_parquet(f"{source}/nodes.parquet").fillna("")
        rows = nodes.merge(pd.read_parquet(f"{source}/strong.parquet"), on="id", suffixes=("_true", ""))
        self._answers = {_key(full_text(row.title, row.text)): row for row in rows.itertuples()}
        self._default = rows.iloc[0]
        self.tokens = 0
        self.bill = 0.0

    def reply(self, body: dict[str, Any]) -> tuple[str, dict[str, int]]:
        """In the form that the request asks for."""
        prompt = body["messages"][0]["content"]
        rows = [self._answers.get(_key(text), self._default) for text in items_of(body)]
        said = [(number, row.label, round(float(row.confidence), 2)) for number, row in enumerate(rows, 1)]
        form = body.get("response_format", {}).get("json_schema", {}).get("name")
        if form == "choice":
            content = json.dumps({"answer": said[0][1], "confidence": said[0][2]})
        elif form == "labels":
            content = json.dumps({"labels": [{"n": number, "label": label} for number, label, _ in said]})
        elif is_about_a_group(body):
            words = 3 if "your confidence" in prompt else 2
            content = "\n".join(" ".join([f"{number}:", label, str(sure)][:words]) for number, label, sure in said)
        else:
            content = "It is a thing of the kind that its text and its neighbours describe."
        read = len((prompt + json.dumps(body.get("response_format", ""))).encode())
        return content, {"prompt_tokens": read // 4, "completion_tokens": len(content) // 4}

    def answer(self, body: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        content, usage = self.reply(body)
        self.tokens += sum(usage.values())
        self.bill += (usage["prompt_tokens"] * 2.5 + usage["completion_tokens"] * 10) / 1e6
        return 200, {"choices": [{"message": {"content": content}, "finish_reason": "stop"}], "usage": usage}


def _key(text: str) -> str:
    return re.sub(r"\W", "", text)[:_KNOWN_BY]


@contextlib.contextmanager
def replaying(source: str) -> Iterator[tuple[Any, Replay, str]]:
    with serving() as provider, tempfile.TemporaryDirectory() as folder:
        replay = Replay(source)
        provider.answer = replay.answer
        yield provider, replay, folder


class TokenLimit:
    """A bucket that refills evenly and says when to come back, or a window of a minute that says nothing."""

    def __init__(self, replay: Replay, kind: str) -> None:
        self._replay = replay
        self._kind = kind
        self._lock = threading.Lock()
        self._left = float(TOKENS_A_MINUTE)
        self._began = self._filled_at = 0.0

    def __call__(self, body: dict[str, Any]) -> Any:
        tokens = sum(self._replay.reply(body)[1].values())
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
        time.sleep(1)  # as a model takes to reply
        return None

    @property
    def least_seconds(self) -> float:
        """The first minute's tokens are there at the start."""
        minutes = self._replay.tokens / TOKENS_A_MINUTE - 1
        return 60 * (minutes if self._kind == "bucket" else math.ceil(minutes))


def _script(source: str, provider: Any, out: str, form: str) -> list[str]:
    script = str(Path(__file__).with_name("script.py"))
    return [sys.executable, script, source, provider.settings["llm.base_url"], out, form]


def cost(name: str, source: str, graph: gr.Graph) -> None:
    truth = true_table(graph).set_index("id")["label"]

    def show(who: str, asked: int, labels: pd.Series) -> None:
        accuracy = with_interval((labels[truth.index] == truth).mean(), len(truth))
        tokens = f"{replay.tokens / asked:.0f}" if asked else ""
        cells = f"{asked:,} | {len(provider.requests)} | {tokens} | {replay.bill:.3f} | {accuracy}"
        print(f"| `{name}` | {who} | {cells} |", flush=True)

    bills = {}
    for form in ("json", "lines"):
        with replaying(source) as (provider, replay, folder):
            subprocess.run(_script(source, provider, f"{folder}/labels.parquet", form), check=True)
            labels = pd.read_parquet(f"{folder}/labels.parquet").set_index("id")["label"]
        show(f"the script, {form}", len(labels), labels)
        bills[form] = replay.bill
    half = f"policy.max_cost={math.floor(bills['json'] * 500) / 1000}"
    arms = [["policy.name=direct"], ["policy.budget=all"], *([half, f"select.seed={seed}"] for seed in range(3))]
    for settings in [*arms, [], ["policy.group=1"], ["policy.budget=0"]]:
        with replaying(source) as (provider, replay, folder):
            run = gr.run(graph, folder, provider.settings, PRICES, *settings)
            show(" ".join(settings) or "the default", len(run.answers()), run.to_pandas().set_index("node_id")["label"])


def wall_time(name: str, source: str, graph: gr.Graph) -> None:
    """Whole commands, which take turns. A cascade's first command on a graph also fits the prior, and so is apart."""
    command = [str(Path(sys.executable).with_name("graphreact")), "run"]
    arms = {"policy.name=direct": 2, "policy.budget=all": 2, "policy.budget=200": 0}
    seconds = defaultdict(list)
    for _ in range(3):
        with replaying(source) as (provider, _, folder):
            settings = [f"{key}={value}" for key, value in (provider.settings | PRICES).items()]
            runs = [("the script", 2, _script(source, provider, f"{folder}/labels.parquet", "json"))]
            for number, (arm, wait) in enumerate(arms.items()):
                copy = f"{folder}/graph{number}"
                shutil.copytree(graph.folder.path(), copy, ignore=shutil.ignore_patterns("smoothed-*", "prior-*"))
                for turn in ("first", "again")[: 1 if "direct" in arm else 2]:
                    runs.append((f"{arm}, {turn}", wait, [*command, copy, "--out", f"{copy}-{turn}", *settings, arm]))
            for arm, wait, words in runs:
                provider.interfere = lambda body, wait=wait: time.sleep(wait)
                started = time.monotonic()
                subprocess.run(words, check=True, capture_output=True)
                seconds[arm, wait].append(time.monotonic() - started)
    for (arm, wait), found in seconds.items():
        print(f"| `{name}` | {arm} | {wait} | {statistics.median(found):.1f} |", flush=True)


def limit(name: str, source: str, graph: gr.Graph) -> None:
    for setting, kind in itertools.product(("policy.group=1", "policy.budget=all"), ("bucket", "window")):
        with replaying(source) as (provider, replay, folder):
            provider.interfere = token_limit = TokenLimit(replay, kind)
            started = time.monotonic()
            metrics = gr.run(graph, folder, provider.settings, PRICES, setting).metrics
            seconds, least = time.monotonic() - started, token_limit.least_seconds
        answered, refused = metrics["cascade"]["answered"], len(provider.requests) - metrics["llm_calls"]
        cells = f"{answered} | {replay.tokens:,} | {refused} | {seconds:.0f} | {least:.0f} | {seconds / least:.2f}"
        print(f"| `{name}` | {setting} | {kind} | {cells} |", flush=True)


def estimate(name: str, source: str, graph: gr.Graph) -> None:
    for budget in (200, 600):
        errors = []
        for seed in range(3):
            with replaying(source) as (provider, replay, folder):
                settings = provider.settings | PRICES | {"policy.budget": budget, "select.seed": seed}
                expected = gr.estimate(graph, settings)
                replay.bill = 0
                gr.run(graph, folder, settings)
                errors.append(f"{expected['cost'] / replay.bill - 1:+.1%}")
        print(f"| `{name}` | {budget} | {expected['sampled']} | {', '.join(errors)} |", flush=True)


def caps(name: str, source: str, graph: gr.Graph) -> None:
    for in_batches in (False, True):
        with replaying(source) as (provider, replay, folder):
            settings = {"policy.max_cost": 0.15, "llm.batch": in_batches}
            metrics = gr.run(graph, folder, provider.settings, PRICES, settings).metrics
        cells = [len(provider.batches), metrics["cascade"]["answered"], f"{replay.bill:.3f}", f"{metrics['cost']:.3f}"]
        cells.append(with_interval(metrics["accuracy"], metrics["scored"]))
        print(f"| `{name}` |", " | ".join(map(str, cells)), "|", flush=True)


def main(measure: str, data: str, graphs: str, *names: str) -> None:
    for name in names or ("debian", "products_sample"):
        function = {"cost": cost, "time": wall_time, "limit": limit, "estimate": estimate, "caps": caps}[measure]
        function(name, f"{data}/{name}", gr.Graph.open(f"{graphs}/{name}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
