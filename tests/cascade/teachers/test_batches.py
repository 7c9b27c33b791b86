"""`llm.batch`: whatever happens to a batch or to the job, each reply is bought once."""

import subprocess
import sys
from functools import partial

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import InputError, RunError, StorageError
from graphreact_ray.run.store import Parts
from tests.provider import PRICES
from tests.support import background, colour_source, wait_until


@pytest.fixture
def run(colours, provider, tmp_path):
    settings = {"llm.batch": True, "policy.teacher": "direct", "policy.budget": 30, "policy.group": 1}
    return partial(gr.run, colours, tmp_path / "run", provider.settings, PRICES, settings)


def test_expired_and_failed_requests_join_the_next_batch(run, provider):
    provider.fates = [(10, "expired"), (15, "completed")]
    metrics = run().metrics
    assert [batch["size"] for batch in provider.batches.values()] == [29, 19, 4]  # The first node is asked at once.
    assert len(set(provider.prompts)) == len(provider.prompts) == metrics["cascade"]["answered"] == 30
    assert metrics["cost"] == pytest.approx(provider.bill)
    assert not any(provider.files.values())


@pytest.mark.slow
def test_a_trajectory_takes_a_batch_for_each_call_and_survives_a_cancelled_one(run, provider, tmp_path):
    provider.confidence, provider.refuses_logprobs = 0.5, True
    provider.fates = [(30, "completed"), (30, "completed"), (12, "cancelled")]
    with pytest.raises(RunError, match="ended as cancelled"):
        run("policy.teacher=graphreact")
    with pytest.raises(InputError, match=r"awaits answers from any \(graphreact\)"):
        run("llm.model=another")
    finished = run("policy.teacher=graphreact", "policy.budget=5", "llm.batch=false")
    assert len(set(provider.prompts)) == len(provider.prompts) == finished.metrics["llm_calls"] == 4 * 30
    assert not {"batches", "ticket.json"} & {path.name for path in (tmp_path / "run").iterdir()}


@pytest.mark.slow
def test_a_batch_whose_id_never_came_back_is_found(run, provider):
    provider.loses_response = True
    with pytest.raises(RunError, match="same command resumes"):
        run()
    assert (run().metrics["cascade"]["answered"], len(provider.batches)) == (30, 1)


@pytest.mark.slow
def test_a_killed_job_collects_its_batch_even_at_the_cap(cluster, colours, provider, tmp_path):
    settings = provider.settings | PRICES | {"llm.batch": True, "policy.name": "direct", "select.limit": 20}
    settings["policy.group"] = 1
    words = [f"{key}={value}" for key, value in settings.items()]
    command = [sys.executable, "-m", "graphreact_ray", "run", colours.folder, "--out", tmp_path, *words]
    provider.is_slow = True
    with background([*command, f"ray.address={cluster.address}"], stderr=subprocess.DEVNULL):
        wait_until(lambda: provider.batches)
    provider.is_slow = False
    with pytest.raises(gr.GraphReActError, match="First collect them"):
        gr.run(colours, tmp_path, settings, "domain.advice=Look twice.")
    run = gr.run(colours, tmp_path, settings, {"policy.max_cost": provider.bill})
    assert (run.metrics["failed"], len(provider.prompts), len(provider.batches)) == (0, 20, 1)


@pytest.mark.slow
def test_a_batch_that_bought_nothing_does_not_bind_the_run(run, provider):
    provider.fates = [(0, "failed")]
    with pytest.raises(RunError, match="ended as failed"):
        run("llm.model=typo")
    metrics = run("llm.batch=false").metrics
    assert ([teacher["answers"] for teacher in metrics["teachers"]], len(provider.batches)) == ([1, 30], 1)


def test_options_are_learned_once_and_a_cascade_takes_few_batches(provider, tmp_path):
    graph = gr.prepare(colour_source(tmp_path / "source", 1000), tmp_path / "graph")
    provider.refuses_logprobs, provider.confidence = True, 0.5
    run = partial(gr.run, graph, tmp_path / "run")
    run(provider.settings, PRICES, "llm.batch=true", "policy.budget=200", "policy.max_cost=500", "policy.group=1")
    assert [batch["size"] for batch in provider.batches.values()] == [99, 100]
    assert ["logprobs" in body for body in provider.requests] == [True, False]
    provider.batches.clear()
    metrics = run("policy.teacher=graphreact").metrics
    assert [teacher["answers"] for teacher in metrics["teachers"]] == [200, 200]
    assert (len(provider.batches), len(provider.requests)) == (4, 3)  # A request to write a line is of a new kind.
    assert metrics["cost"] == pytest.approx(provider.bill)


def test_batches_shrink_to_the_providers_queue_and_stay_so(run, provider):
    provider.queue_bytes = 8000
    assert run().metrics["cascade"]["answered"] == len(provider.prompts) == 30
    assert run("policy.budget=60").metrics["cascade"]["answered"] == len(provider.prompts) == 60
    assert [batch["status"] for batch in provider.batches.values()].count("failed") == 1


def test_a_batch_that_the_provider_has_lost_is_asked_again_and_counted(run, provider):
    make_batch = provider.make_batch

    def lose_the_first(file):
        batch = make_batch(file)
        provider.batches["batch0"] = None
        return batch

    provider.make_batch = lose_the_first
    metrics = run().metrics
    assert (metrics["cascade"]["answered"], len(provider.batches)) == (30, 2)
    assert provider.bill <= metrics["cost"] < 2 * provider.bill


def test_in_a_batch_too_a_flagged_input_is_one_row_and_a_spent_budget_a_stop(run, provider):
    flagged = (403, {"error": {"message": "Not on this platform"}})
    spent = (400, {"error": {"message": "Budget has been exceeded!"}})
    provider.interfere = lambda body: spent if len(provider.billed) >= 10 else None
    with pytest.raises(RunError, match="Budget has been exceeded"):
        run()
    seen = []

    def flag_one(body):
        seen.append(body["messages"])
        return flagged if body["messages"] == seen[0] else None

    provider.interfere = flag_one
    metrics = run().metrics
    assert (metrics["cascade"]["asked"], metrics["cascade"]["answered"], len(provider.batches)) == (30, 29, 2)
    assert metrics["cost"] == pytest.approx(provider.bill)


def test_a_pass_that_stores_nothing_ends_the_run(run, provider, monkeypatch):
    monkeypatch.setattr(Parts, "write", lambda *_: None)  # a store that keeps nothing
    with pytest.raises(StorageError, match="stored none of its answers"):
        run()
    assert len(provider.prompts) == 30
