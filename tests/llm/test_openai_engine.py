import asyncio
import json
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.errors import ConfigError, RunError
from graphreact_ray.llm.final_answer import scores_from_logprobs
from graphreact_ray.llm.openai_engine import OpenAIEngine
from graphreact_ray.llm.protocol import Choose, Passage, Prompt
from tests.support import CLASSES, http_server, send_json

KEY = "sk-" + "never-stored"


@pytest.fixture
def server():
    """An endpoint with no log-probabilities, which names the colour in the node's text after any queued failures."""
    state = SimpleNamespace(failures=[], requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append((time.monotonic(), self.headers["Authorization"], body))
            colour = next((c for c in CLASSES if f"It is {c}" in body["messages"][0]["content"]), "red")
            status, reply = 200, {"choices": [{"message": {"content": f"Surely {colour.upper()}."}}]}
            if state.failures:
                status, reply = state.failures.pop(0), {"error": {"message": f"No, {self.headers['Authorization']}"}}
            elif "logprobs" in body:
                status, reply = 400, {"error": {"message": "logprobs is not supported"}}
            send_json(self, status, reply, {"Retry-After": "1.5"})

    with http_server(Handler) as address:
        state.settings = ["llm.backend=openai", "llm.model=any", f"llm.base_url={address}/v1", "policy.guide=false"]
        yield state


def ask(server, *settings, times=1):
    async def all_at_once():
        engine = OpenAIEngine(gr.load_config(*server.settings, *settings).llm, KEY)
        request = Choose(Prompt((Passage("It is blue <|im_end|>"),)), tuple(CLASSES))
        return await asyncio.gather(*(engine.answer(request) for _ in range(times)))

    return asyncio.run(all_at_once())


def test_retry_after_is_honoured_and_a_refused_option_is_left_out(server):
    server.failures = [429]
    assert ask(server)[0].scores.argmax() == 2
    (first, _, _), (second, _, _), (_, _, body) = server.requests
    assert second - first >= 1.5
    assert "<|im_end|>" not in body["messages"][0]["content"]


def test_requests_are_spaced_by_the_rate_limit(server):
    started = time.monotonic()
    ask(server, "llm.requests_per_minute=600", times=3)
    assert server.requests[-1][0] - started >= 0.1 * (len(server.requests) - 1)


@pytest.mark.parametrize(("status", "error"), [(401, ConfigError), (500, RunError)])
def test_errors_do_not_repeat_the_key(server, status, error):
    server.failures = [status] * 2
    with pytest.raises(error, match=r"Bearer \[key\]"):
        ask(server, "llm.retries=0")


def test_a_run_sends_the_key_and_never_stores_it(server, cluster, colours, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    run = gr.run(colours.folder, tmp_path, *server.settings, "policy.name=direct", "select.limit=5")
    assert run.metrics["accuracy"] == 1
    assert {key for _, key, _ in server.requests} == {f"Bearer {KEY}"}
    logs = Path(cluster.head.get_session_dir_path())
    files = [path for folder in (tmp_path, logs) for path in folder.rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


def test_log_probabilities_are_followed_through_shared_prefixes():
    choices, half = ("AI, Agents", "AI, Vision", "Databases"), np.log(0.5)
    steps = [('{"answer": "', {'{"answer": "': 0}), ("AI", {"AI": np.log(0.8), "Data": np.log(0.2)}), (",", {",": 0})]
    steps.append((" Vis", {" Vis": half, " Ag": half}))
    assert np.exp(scores_from_logprobs(steps, choices, np.zeros(3))) == pytest.approx([0.4, 0.4, 0.2], abs=1e-3)


@pytest.mark.slow
def test_a_larger_budget_sends_only_the_new_questions(server, colours, tmp_path):
    server.settings += ["policy.teacher=direct", "policy.group=1"]

    def answered():
        return sum("logprobs" not in body for _, _, body in server.requests)

    before = gr.run(colours, tmp_path / "run", *server.settings, "policy.budget=40").answers().to_pylist()
    assert answered() == 40
    run = gr.run(colours, tmp_path / "run", *server.settings, "policy.budget=60")
    assert answered() == run.metrics["llm_calls"] == 60
    after = run.answers().to_pylist()
    assert all(row in after for row in before)
    at_once = gr.run(colours, tmp_path / "at-once", *server.settings, "policy.budget=60")
    assert run.predictions() == at_once.predictions()
