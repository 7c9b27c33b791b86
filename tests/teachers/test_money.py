"""`policy.max_cost`, against the provider's own bill."""

import time
from functools import partial

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import ConfigError, RunError
from tests.scripted import ScriptedEngine
from tests.teachers.provider import PRICES


@pytest.mark.slow
@pytest.mark.parametrize("batch", [False, True])
def test_the_cap_binds_a_cascade_over_all_its_teachers(colours, provider, tmp_path, batch):
    run = partial(gr.run, colours, tmp_path, provider.settings, {"llm.batch": batch, "policy.teacher": "direct"})
    metrics = run(PRICES, "policy.max_cost=4").metrics
    first = provider.bill
    assert 3 < metrics["cost"] == pytest.approx(first) and first <= 4
    assert metrics["nodes"] == 120
    dearer = {key: 2 * price for key, price in PRICES.items()}
    metrics = run("llm.model=dearer", dearer, "policy.max_cost=9").metrics
    costs = [first, 2 * (provider.bill - first)]
    assert [teacher["cost"] for teacher in metrics["teachers"]] == pytest.approx(costs)
    assert 7 < metrics["cost"] == pytest.approx(sum(costs)) and sum(costs) <= 9


@pytest.mark.slow
@pytest.mark.parametrize("batch", [False, True])
def test_the_cap_stops_a_policy_that_asks_about_every_node(colours, provider, tmp_path, batch):
    settings = {"llm.batch": batch, "policy.name": "cot", "select.limit": 24}
    run = partial(gr.run, colours, tmp_path, provider.settings, PRICES, settings)
    with pytest.raises(RunError, match=r"policy\.max_cost=2.0, with \d+ of 24 nodes left"):
        run("policy.max_cost=2")
    assert 1 < provider.bill <= 2
    assert run("policy.max_cost=99").metrics["cost"] == pytest.approx(provider.bill)


@pytest.mark.slow
def test_the_engines_time_counts_towards_the_cap(colours, tmp_path):
    settings = ["policy.name=direct", "calibration.nodes=0", "llm.concurrency=1", "price.engine_hour=3600"]
    started = time.monotonic()
    with pytest.raises(RunError, match=r"policy\.max_cost=20"):
        gr.run(colours, tmp_path, *settings, "policy.max_cost=20", engine=partial(ScriptedEngine, delay=1))
    (entry,) = gr.Run.open(tmp_path).store.ledger()
    assert 10 < entry.engine_seconds <= min(20, time.monotonic() - started)


def test_a_cap_needs_prices(colours, tmp_path):
    with pytest.raises(ConfigError, match="needs prices"):
        gr.run(colours, tmp_path, "policy.max_cost=1")
