"""Replies and refusals as real servers give them, from a server on loopback."""

import asyncio
import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.errors import ConfigError, RequestError, RunError
from graphreact_ray.execution.budget import amount_of
from graphreact_ray.llm.openai_engine import OpenAIEngine
from graphreact_ray.llm.protocol import Choose, Generate, Prompt
from tests.support import http_server, send_json

CHOOSE = Choose(Prompt(("A shovel",)), ("Books", "Toys", "Garden", "Music"))
WRITE = Generate(Prompt(("A shovel",), "It is"), 32)
GARDEN = '{"answer": "Garden"}'


def says(content, finish="stop", usage=None, logprobs=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish, "logprobs": logprobs}
    return 200, {"choices": [choice], "usage": usage or {"prompt_tokens": 10, "completion_tokens": 5}}


def refuses(message, status=400, code=None):
    return status, {"error": {"message": message, "code": code}}


@pytest.fixture(scope="module")
def running():
    state = SimpleNamespace()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append(body)
            send_json(self, *state.script(body))

    with http_server(Handler) as address:
        state.settings = ["policy.guide=false", "llm.backend=openai", "llm.model=any", f"llm.base_url={address}/v1"]
        yield state


@pytest.fixture
def server(running):
    running.requests = []
    return running


def ask(server, script, *settings, requests=(CHOOSE,)):
    async def in_turn():
        engine = OpenAIEngine(gr.load_config(*server.settings, *settings).llm)
        return [await engine.answer(request) for request in requests]

    server.script = script
    return asyncio.run(in_turn())


def thinks_in_secret(body):
    answer = GARDEN if "response_format" in body else "It is for digging."
    spent = min(body["max_tokens"], 205)
    hidden = {"reasoning_tokens": min(spent, 200)}
    usage = {"prompt_tokens": 10, "completion_tokens": spent, "completion_tokens_details": hidden}
    return says(answer, usage=usage) if spent == 205 else says("", "length", usage)


def thinks_aloud(body):
    if "stop" in body:
        return says("<think>")
    if body["max_tokens"] < 200:
        return says("<think>One of Books, To", "length")
    return says("<think>\nNot Books.\n</think>\n\n" + ("Garden" if "response_format" in body else "It is for digging."))


@pytest.mark.parametrize("model", [thinks_in_secret, thinks_aloud])
def test_a_reasoning_model_chooses_and_writes_and_is_given_room_once(server, model):
    assert ask(server, model, requests=[WRITE])[0].text == " for digging."
    server.requests.clear()
    chosen, written = ask(server, model, "llm.request_args.reasoning_effort=low", requests=[CHOOSE, WRITE])
    assert (chosen.scores.argmax(), written.text) == (2, " for digging.")
    assert [body["reasoning_effort"] for body in server.requests] == ["low"] * 3


def test_hidden_tokens_and_attempts_that_were_cut_off_are_counted(server):
    reply = ask(server, thinks_in_secret)[0]
    assert (reply.prompt_tokens, reply.generated_tokens) == (20, server.requests[0]["max_tokens"] + 205)
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 215}
    assert ask(server, lambda _: says(GARDEN, usage=usage))[0].generated_tokens == 205


def test_the_users_own_limit_is_not_raised(server):
    with pytest.raises(RequestError, match="ran out of tokens"):
        ask(server, thinks_in_secret, "llm.request_args.max_tokens=100")
    assert [body["max_tokens"] for body in server.requests] == [100]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (says("<think>One of Books, To", "length"), "ran out of tokens"),
        (says("Books", "length"), "ran out of tokens"),
        (says("I cannot say whether this is Books."), "names no class"),
        (says("Books", "content_filter"), "content_filter"),
        (says(None, refusal="Not that."), "refused: 'Not that.'"),
    ],
)
def test_a_reply_with_no_answer_fails_with_its_cause(server, reply, cause):
    with pytest.raises(RequestError, match=cause) as raised:
        ask(server, lambda _: reply)
    assert raised.value.spent.prompt_tokens == 10 * len(server.requests)


def tokens(*steps):
    return {"content": [{"token": token, "logprob": logprob, "top_logprobs": top} for token, logprob, top in steps]}


@pytest.mark.parametrize(
    "reply",
    [
        says(GARDEN, usage={"prompt_tokens": None, "completion_tokens": None}),
        says(GARDEN, logprobs=tokens(('{"answer": "', 0, None), ("Garden", None, [{"token": "To", "logprob": None}]))),
        says([{"type": "thinking", "text": "Books"}, {"type": "text", "text": GARDEN}]),
        says(GARDEN, reasoning_content="Books", logprobs=tokens(('{"answer": "', 0, []), ("Books", 0, []))),
        says(GARDEN + " " * 40, "length"),
    ],
)
def test_unusual_shapes_are_read(server, reply):
    answer = ask(server, lambda _: reply)[0]
    assert (answer.scores.argmax(), answer.generated_tokens > 0) == (2, True)


def test_the_nearest_thing_that_a_server_allows_is_asked_for_and_logged_once(server, caplog):
    def strict(body):
        if body["top_logprobs"] > 5:
            return refuses("top_logprobs must be at most 5, for model any-3")
        if "response_format" in body:
            return refuses("The schema has too many states")
        if "max_tokens" in body:
            return refuses("Use max_completion_tokens instead of max_tokens")
        rival = [{"token": "Toys", "logprob": np.log(0.3)}]
        return says(GARDEN, logprobs=tokens(('{"answer": "', 0, []), ("Garden", np.log(0.7), rival)))

    replies = ask(server, strict, requests=[CHOOSE] * 3)
    assert np.exp(replies[2].scores) == pytest.approx([0, 0.3, 0.7, 0], abs=1e-3)
    assert (len(server.requests), server.requests[-1]["top_logprobs"]) == (6, 5)
    (told,) = [line for line in caplog.messages if "The endpoint refused" in line]
    assert all(change in told for change in ("top_logprobs is 5", "response_format is left", "in place of max_tokens"))


def test_a_refused_field_of_the_users_ends_the_run(server):
    with pytest.raises(ConfigError, match=r"llm\.request_args\.effort"):
        ask(server, lambda _: refuses("Unknown parameter: 'effort'"), "llm.request_args.effort=low")


def test_an_exhausted_quota_is_not_retried(server):
    with pytest.raises(RunError, match=r"quota.*same command"):
        ask(server, lambda _: refuses("Out", 429, "insufficient_quota"))
    assert len(server.requests) == 1


def gemini(code, message, *details):
    return code, [{"error": {"code": code, "message": message, "details": details}}]


def quota(period, delay):
    violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    return gemini(429, "You exceeded your current quota.", {"violations": [violation]}, {"retryDelay": delay})


def test_geminis_daily_quota_and_bad_key_end_the_run_and_its_delay_is_kept(server):
    with pytest.raises(RunError, match="quota"):
        ask(server, lambda _: quota("Day", "1s"))
    with pytest.raises(ConfigError, match="the key in OPENAI_API_KEY"):
        ask(server, lambda _: gemini(400, "API key not valid. Please pass a valid API key."))
    assert len(server.requests) == 2
    times = []
    ask(server, lambda _: times.append(time.monotonic()) or (says(GARDEN) if times[1:] else quota("Minute", "1.2s")))
    assert times[1] - times[0] >= 1.2


def test_a_refusal_for_want_of_room_gets_room_and_is_counted(server):
    no_room = refuses("Could not finish the message because max_tokens or model output limit was reached.")
    (reply,) = ask(server, lambda body: no_room if body["max_tokens"] < 1000 else says(GARDEN))
    assert (reply.scores.argmax(), reply.generated_tokens) == (2, server.requests[0]["max_tokens"] + 5)


@pytest.mark.parametrize(("stated", "confidence"), [("0.97", 0.97), ("55", 0.55), ("0.1", 0.26), ("null", 0.625)])
def test_without_log_probabilities_the_confidence_is_the_stated_one(server, stated, confidence):
    (reply,) = ask(server, lambda _: says(f'{{"answer": "Garden", "confidence": {stated}}}'))
    assert "confidence" in server.requests[0]["messages"][0]["content"]
    assert (reply.scores.argmax(), np.exp(reply.scores.max())) == (2, pytest.approx(confidence))


@pytest.mark.parametrize(
    ("rival", "usage"),
    [(-9999, None), (-20, {"completion_tokens": 205, "completion_tokens_details": {"reasoning_tokens": 200}})],
)
def test_log_probabilities_that_are_masked_or_follow_reasoning_give_way_to_the_stated_confidence(server, rival, usage):
    steps = tokens(('{"answer": "', 0, []), ("Garden", 0, [{"token": "Toys", "logprob": rival}]))
    (reply,) = ask(server, lambda _: says('{"answer": "Garden", "confidence": 0.6}', usage=usage, logprobs=steps))
    assert np.exp(reply.scores[2]) == pytest.approx(0.6)


def test_half_a_character_is_replaced_and_the_reply_is_counted(server):
    (reply,) = ask(server, lambda _: says("It is a \ud83d spade", reasoning_content="\udc00"), requests=[WRITE])
    assert (reply.text, reply.prompt_tokens) == (" a \ufffd spade", 10)


def test_tokens_that_are_written_to_the_cache_cost_a_quarter_more(server):
    details = {"cached_tokens": 200, "cache_write_tokens": 400}
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": details}
    (reply,) = ask(server, lambda _: says(GARDEN, usage=usage))
    price = gr.load_config("price.prompt=1000", "price.cached=100", "price.generated=4000").price
    assert amount_of(reply, price)[1] == pytest.approx(0.4 + 0.5 + 0.02 + 0.04)


def test_a_server_that_counts_the_schema_is_not_taken_to_cut_prompts(server):
    def counts(body):
        return says(
            GARDEN,
            usage={"prompt_tokens": len(body["messages"][0]["content"]) // 4 + 1024 * ("response_format" in body)},
        )

    (reply,) = ask(server, counts, requests=[Choose(Prompt(("word " * 3262,)), CHOOSE.choices)])
    assert (reply.scores.argmax(), len(server.requests)) == (2, 2)


def test_a_server_that_cuts_prompts_is_found_out_and_a_round_count_is_not_mistaken(server):
    def counts(limit):
        return lambda body: says(GARDEN, usage={"prompt_tokens": min(limit, len(body["messages"][0]["content"]) // 4)})

    long = [Choose(Prompt(("word " * 3262,)), CHOOSE.choices)] * 2
    with pytest.raises(ConfigError, match=r"cuts prompts to 4,096 tokens.*llm\.context=4096"):
        ask(server, counts(4096), requests=long)
    server.requests.clear()
    assert len(ask(server, counts(10**6), requests=long)) == 2 == len(server.requests) - 1


def test_a_limit_that_the_server_ignores_is_sent_under_its_other_name(server):
    def ignores(body):
        return says(GARDEN, usage={"completion_tokens": body.get("max_tokens", 900)})

    replies = ask(server, ignores, "llm.request_args.max_completion_tokens=50", requests=[CHOOSE] * 2)
    assert [reply.generated_tokens for reply in replies] == [900, 50]


def test_a_server_that_answers_one_at_a_time_is_waited_for_and_a_silent_one_is_not(server, monkeypatch):
    monkeypatch.setattr("graphreact_ray.llm.client._TIMEOUT_SECONDS", 1.5)
    turn = threading.Lock()

    def slowly(_):
        with turn:
            return time.sleep(0.4) or says(GARDEN)

    async def together():
        engine = OpenAIEngine(gr.load_config(*server.settings).llm)
        return await asyncio.gather(*(engine.answer(CHOOSE) for _ in range(5)))

    server.script = slowly
    assert len(asyncio.run(together())) == len(server.requests) == 5
    with turn, pytest.raises(ConfigError, match="does not reply"):
        ask(server, slowly, "llm.retries=0")


@pytest.mark.slow
def test_a_cap_counts_hidden_tokens_and_a_resume_keeps_to_its_endpoint(server, colours, tmp_path):
    billed = []

    def script(body):
        status, reply = thinks_in_secret(body)
        billed.append(10 + reply["usage"]["completion_tokens"])
        return status, json.loads(json.dumps(reply).replace("Garden", "red"))

    server.script = script
    settings = [*server.settings, "policy.name=direct", "policy.group=1", "select.limit=16"]
    with pytest.raises(RunError, match=r"policy\.token_budget=3000"):
        gr.run(colours, tmp_path, *settings, "policy.token_budget=3000")
    assert 1000 < sum(billed) <= 3000
    elsewhere = server.settings[-1].replace("/v1", "/v2")
    with pytest.raises(gr.GraphReActError, match=r"llm\.base_url was .*run\.allow_change=llm\.base_url"):
        gr.run(colours, tmp_path, *settings, elsewhere)
    settings.append("policy.token_budget=null")
    run = gr.run(colours, tmp_path, *settings, elsewhere, "run.allow_change=llm.base_url", "llm.request_args.user=me")
    assert [key in " ".join(run.metrics["warnings"]) for key in ("llm.base_url", "llm.request_args")] == [True, True]
    assert run.metrics["prompt_tokens"] + run.metrics["generated_tokens"] == sum(billed)


@pytest.mark.slow
def test_a_run_stops_with_its_answers_and_failures_never_look_like_success(server, colours, tmp_path):
    alone = ("policy.teacher=direct", "policy.group=1")

    def run(after_ten, *settings):
        numbers = itertools.count()
        server.requests.clear()
        server.script = lambda _: says("red") if next(numbers) < 10 else after_ten
        return gr.run(colours, tmp_path, *server.settings, "policy.budget=48", *alone, *settings)

    with pytest.raises(RunError, match="quota"):
        run(refuses("Out", 429, "insufficient_quota"))
    assert gr.Run.open(tmp_path).annotations()["label"].to_pylist() == ["red"] * 10
    with pytest.raises(RunError, match=r"28 of 48 questions failed.*'Sorry'"):
        run(says("Sorry"))
    metrics = run(None, "run.max_failure_rate=1").metrics
    assert "28 of 48 questions failed" in metrics["warnings"][0]
    assert (server.requests, metrics["prompt_tokens"]) == ([], 480)
