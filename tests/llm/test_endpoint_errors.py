"""Each error is passing, the account's, one input's or a refused option, whatever its status and its words."""

import asyncio
import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import ConfigError, GraphReActError, RequestError
from graphreact_ray.llm.backends import check_backend
from graphreact_ray.llm.failures import Failure
from graphreact_ray.llm.openai_engine import OpenAIEngine
from graphreact_ray.llm.protocol import Choose, Passage, Prompt, Reply
from graphreact_ray.storage import Folder
from tests.support import http_server, send_json

ANSWER = {"choices": [{"message": {"content": '{"answer": "Toys", "confidence": 0.9}'}, "finish_reason": "stop"}]}
ANSWER["usage"] = {"prompt_tokens": 30, "completion_tokens": 10}
TEXTS = [f"kite {number}" for number in range(12)]


def error(status, message, code=None):
    return status, {"error": {"message": message, "code": code}}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("graphreact_ray.llm.pace._FIRST_PAUSE_SECONDS", 0.002)


@pytest.fixture
def server():
    """`refuse` gives an error for a request's body and text, or None for an answer."""
    state = SimpleNamespace(requests=[], answered=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append(SimpleNamespace(body=body, at=time.monotonic(), path=self.path, headers=self.headers))
            refusal = state.refuse(body, text := body["messages"][0]["content"])
            state.answered += [] if refusal else [text]
            send_json(self, *(refusal or (200, ANSWER)))

    with http_server(Handler) as address:
        state.settings = ["llm.backend=openai", "llm.model=any", f"llm.base_url={address}/v1"]
        yield state


def ask(server, refuse, *settings, texts=TEXTS, run=None):
    """All at once. Returns a reply or an error for each text."""

    async def all_at_once():
        engine = OpenAIEngine(gr.load_config(*server.settings, *settings).llm, "the-key", run)
        requests = (Choose(Prompt(("Text: ", Passage(text), ".")), ("Books", "Toys")) for text in texts)
        return await asyncio.gather(*map(engine.answer, requests), return_exceptions=True)

    server.refuse = refuse
    return asyncio.run(all_at_once())


def are_answers(outcomes):
    return [isinstance(outcome, Reply) for outcome in outcomes]


@pytest.mark.parametrize(
    "refusal",
    [
        error(429, "Rate limit reached for any on tokens per min (TPM)"),
        error(200, "Provider returned error", 429),
        (200, {"error": "busy"}),
        (200, {"choices": [{"message": {"content": ""}, "finish_reason": "error"}]}),
        error(529, "Overloaded"),
        error(400, "ThrottlingException"),
        error(400, "Le serveur est saturé"),
        error(500, "Worker had to stop"),
        (502, "<html>Bad Gateway</html>"),
    ],
)
def test_a_passing_error_fails_no_node_and_costs_no_option(server, refusal):
    numbers = itertools.count()
    outcomes = ask(server, lambda *_: refusal if next(numbers) < 14 else None, "llm.retries=12")
    assert all(are_answers(outcomes))
    assert {"response_format", "logprobs", "temperature"} <= server.requests[-1].body.keys()


def test_concurrency_falls_to_what_the_server_bears(server):
    seats = threading.Semaphore(3)

    def seat_three(*_):
        if not seats.acquire(blocking=False):
            return error(503, "Full")
        time.sleep(0.02)
        seats.release()

    assert all(are_answers(ask(server, seat_three, texts=[f"kite {number}" for number in range(100)])))
    assert len(server.requests) < 170


def test_a_stated_wait_holds_back_every_request(server):
    numbers = itertools.count()
    refusal = (*error(429, "Slow down"), {"Retry-After": "0.5"})
    assert all(are_answers(ask(server, lambda *_: None if next(numbers) else refusal, "llm.concurrency=1")))
    assert server.requests[1].at - server.requests[0].at >= 0.5


@pytest.mark.parametrize(
    ("words", "headers", "seconds"),
    [
        ("", {"retry-after": "180"}, 180),
        ("", {"retry-after": "9", "retry-after-ms": "8200"}, 8.2),
        ("Please try again in 1m4.5s.", {}, 64.5),
        ("Please try again in 820ms.", {}, 0.82),
        ("Please retry after 7 seconds.", {"retry-after": "soon"}, 7),
    ],
)
def test_a_wait_is_read_as_providers_state_it(words, headers, seconds):
    assert Failure.of(429, words, headers).stated_wait == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        (error(429, "Rate limit reached for any on requests per day (RPD): Limit 200"), "RPD"),
        (error(400, "Budget has been exceeded! Current cost: 5.1, Max budget: 5"), "Max budget: 5"),
        (error(200, "Top up to go on", 402), "Top up"),
        (error(403, "Ihr Konto ist gesperrt"), "gesperrt"),
        (error(400, "Your input was flagged by moderation"), "flagged"),
        (error(404, "No such model"), "No such model"),
        (error(500, "Disk on fire"), "on fire"),
        ((*error(429, "Later"), {"Retry-After": "3600"}), "3,600 s"),
    ],
)
@pytest.mark.parametrize("answers", [0, 5])
def test_an_error_that_every_input_gets_stops_the_run_with_its_words(server, refusal, words, answers):
    outcomes = ask(server, lambda *_: refusal if len(server.answered) >= answers else None, "llm.concurrency=1")
    assert are_answers(outcomes) == [True] * answers + [False] * (len(TEXTS) - answers)
    for stop in outcomes[answers:]:
        assert isinstance(stop, GraphReActError) and not isinstance(stop, RequestError)
        assert words in str(stop) and "the same command resumes" in str(stop)


@pytest.mark.parametrize(
    "refusal",
    [
        error(403, "any requires moderation. Your input was flagged: 'Stop! Insufficient funds, temperature'"),
        error(403, "Not here: 'Stop! Insufficient funds, temperature'"),
        error(400, "The prompt was stopped", "content_filter"),
        error(200, "Das geht nicht", 400),
        error(413, "Nope"),
        error(404, "No route for this one"),
        error(429, "Request too large for any on tokens per min (TPM): Limit 30000, Requested 41000"),
        error(500, "the request exceeds the available context size"),
    ],
)
@pytest.mark.parametrize("others", [[], TEXTS])
def test_an_error_that_one_input_gets_fails_that_one(server, refusal, others):
    texts = ["Stop! Insufficient funds, temperature", *others]
    failed, *rest = ask(server, lambda _, text: "Stop!" in text and refusal, texts=texts)
    assert isinstance(failed, RequestError) and str(failed).startswith("The endpoint refuses this input")
    assert all(are_answers(rest))
    assert failed.spent.generated_tokens >= 10 * (len(server.answered) - len(others))  # Controls are paid for.
    assert len(server.answered) <= len(others) + 2


@pytest.mark.parametrize(
    ("refusal", "option"),
    [
        (error(400, "Request contains an invalid argument."), "response_format"),
        (error(422, "Unprocessable"), "logprobs"),
        (error(404, "No endpoints found that can handle the requested parameters"), "response_format"),
        (error(500, "Unsupported param: logprobs"), "logprobs"),
        (error(200, "temperature is not supported", 400), "temperature"),
    ],
)
def test_a_refused_option_is_learned_once_and_kept_with_the_run(server, refusal, option, tmp_path):
    def refuse(body, _):
        return option in body and refusal

    assert all(are_answers(ask(server, refuse, run=Folder(tmp_path))))
    assert len(server.answered) == len(TEXTS)
    server.requests.clear()
    assert all(are_answers(ask(server, refuse, run=Folder(tmp_path))))
    assert len(server.requests) == len(TEXTS)
    assert {"response_format", "logprobs", "temperature"} - server.requests[0].body.keys() == {option}


def test_a_first_input_that_is_flagged_does_not_hide_a_refused_option(server):
    def refuse(body, text):
        return ("response_format" in body or "BAD" in text) and error(400, "Invalid argument")

    (failed,) = ask(server, refuse, texts=["BAD"])
    assert isinstance(failed, RequestError)


@pytest.mark.parametrize(("status", "attempts"), [(504, 3), (429, 1), (503, 1)])
def test_only_an_attempt_that_may_have_been_billed_counts(server, status, attempts):
    numbers = itertools.count()
    _, reply = ask(server, lambda *_: next(numbers) in (1, 2) and (status, ""), "llm.concurrency=1", texts=TEXTS[:2])
    assert 30 * attempts <= reply.prompt_tokens < 30 * attempts + 20 * (attempts - 1) + 1


def test_azures_version_goes_with_each_request_and_a_key_in_the_address_is_refused(server):
    address = f"{server.settings[-1]}?api-version=2025-04-01-preview"
    check_backend(gr.load_config(*server.settings, address).llm)
    assert all(are_answers(ask(server, lambda *_: None, address, texts=TEXTS[:1])))
    (request,) = server.requests
    assert (request.path, request.headers["api-key"]) == (
        "/v1/chat/completions?api-version=2025-04-01-preview",
        "the-key",
    )
    with pytest.raises(ConfigError, match="cannot hold credentials"):
        check_backend(gr.load_config(*server.settings, f"{address}&key=secret").llm)
