"""`llm.batch`: whatever happens to a batch or to the job, each reply is bought once."""

import subprocess
import sys
from functools import partial

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import InputError, RunError
from tests.support import background, wait_until
from tests.teachers.provider import PRICES


@pytest.fixture
def run(colours, provider, tmp_path):
    settings = {"llm.batch": True, "policy.teacher": "direct", "policy.budget": 30}
    return partial(gr.run, colours, tmp_path / "run", provider.settings, PRICES, settings)


def test_expired_and_failed_requests_join_the_next_batch(run, provider):
    provider.fates = [(10, "expired"), (15, "completed")]
    metrics = run().metrics
    assert [batch["size"] for batch in provider.batches.values()] == [30, 20, 5]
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
    words = [f"{key}={value}" for key, value in settings.items()]
    command = [sys.executable, "-m", "graphreact_ray", "run", colours.folder, "--out", tmp_path, *words]
    provider.is_slow = True
    with background([*command, f"ray.address={cluster.address}"], stderr=subprocess.DEVNULL):
        wait_until(lambda: provider.batches)
    provider.is_slow = False
    run = gr.run(colours, tmp_path, settings, {"policy.max_cost": provider.bill})
    assert (run.metrics["failed"], len(provider.prompts), len(provider.batches)) == (0, 20, 1)


@pytest.mark.slow
def test_a_batch_that_bought_nothing_does_not_bind_the_run(run, provider):
    provider.fates = [(0, "failed")]
    with pytest.raises(RunError, match="ended as failed"):
        run("llm.model=typo")
    assert (run("llm.batch=false").metrics["cascade"]["answered"], len(provider.batches)) == (30, 1)
