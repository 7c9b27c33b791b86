"""`policy.max_cost`, against the provider's own bill."""

import subprocess
import sys
import threading
import time
from functools import partial

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import ConfigError, RunError, StorageError
from graphreact_ray.pipeline.request import read_request
from tests.provider import PRICES
from tests.scripted import ScriptedActor
from tests.support import background, colour_source, wait_until

ALONE = {"policy.teacher": "direct", "policy.group": 1}  # `test_groups.py` has the cap on groups.


@pytest.mark.slow
@pytest.mark.parametrize("batch", [False, True])
def test_the_cap_binds_a_cascade_over_all_its_teachers(colours, provider, tmp_path, batch):
    run = partial(gr.run, colours, tmp_path, provider.settings, {"llm.batch": batch}, ALONE)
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
def test_the_engines_time_counts_towards_the_cap(cluster, colours, tmp_path):
    settings = ["policy.name=direct", "calibration.nodes=0", "llm.concurrency=1", "price.engine_hour=3600"]
    started = time.monotonic()
    with pytest.raises(RunError, match=r"policy\.max_cost=20"):
        gr.run(colours, tmp_path, *settings, "policy.max_cost=20", engine=partial(ScriptedActor, delay=1))
    (entry,) = gr.Run.open(tmp_path).store.ledger()
    assert 10 < entry.engine_seconds <= min(20, time.monotonic() - started)


@pytest.mark.parametrize("prices", [{}, {"price.prompt": 1}, {"price.generated": 1, "price.engine_hour": 1}])
def test_a_cap_needs_both_prices(colours, tmp_path, prices):
    with pytest.raises(ConfigError, match="needs prices"):
        gr.run(colours, tmp_path, "policy.max_cost=1", prices)


def test_a_price_may_be_given_as_nothing_and_a_cap_alone_lifts_the_default_budget(colours):
    policy = read_request(colours, "policy.max_cost=5", "price.prompt=1", "price.generated=0").config.policy
    assert policy.node_budget > 10**9


@pytest.fixture
def settings(provider):
    return provider.settings | PRICES | ALONE


@pytest.mark.slow
def test_attempts_that_a_gateway_gave_up_on_count_and_the_cap_stays_in_a_second_command(
    colours, provider, settings, tmp_path
):
    def time_out_after_billing(body):
        if len(provider.requests) % 3 == 0:
            provider.answer(body)
            return 504, "Gateway Time-out"

    provider.interfere = time_out_after_billing
    cost = gr.run(colours, tmp_path, settings, "policy.max_cost=4").metrics["cost"]
    assert 2 < provider.bill <= cost <= 4
    assert provider.bill <= gr.run(colours, tmp_path, "run.retry_failed=true").metrics["cost"] <= 4


@pytest.mark.slow
def test_a_kill_leaves_most_of_the_cap_and_the_run_says_what_it_took(cluster, provider, settings, tmp_path):
    graph = gr.prepare(colour_source(tmp_path / "source", 300), tmp_path / "graph")
    is_killed = threading.Event()

    def hang_after_billing(body):
        if len(provider.billed) >= 20 and not is_killed.is_set():
            provider.answer(body)
            return is_killed.wait() and (500, "")

    provider.interfere = hang_after_billing
    words = [f"{key}={value}" for key, value in (settings | {"ray.address": cluster.address}).items()]
    command = [sys.executable, "-m", "graphreact_ray", "run", graph.folder, "--out", tmp_path / "run", *words]
    with background([*command, "policy.max_cost=12"], stderr=subprocess.DEVNULL):
        wait_until(lambda: len(provider.billed) > 21)
    is_killed.set()
    metrics = gr.run(graph, tmp_path / "run").metrics
    assert 0.8 * 12 < provider.bill <= metrics["cost"] <= 12
    assert "were under way" in metrics["warnings"][-1]


@pytest.mark.slow
def test_answers_that_could_not_be_stored_are_in_the_cost(colours, provider, settings, tmp_path):
    (tmp_path / "run").mkdir()
    blocker = tmp_path / "run" / "traces"
    provider.interfere = lambda body: blocker.touch()  # A file stands where the folder must be made.
    with pytest.raises(StorageError, match="traces"):
        gr.run(colours, tmp_path / "run", settings, "policy.budget=40")
    provider.interfere = lambda body: None
    blocker.unlink()
    metrics = gr.run(colours, tmp_path / "run").metrics
    assert len(provider.billed) > metrics["cascade"]["answered"] == 40
    assert metrics["cost"] == pytest.approx(provider.bill)


@pytest.mark.slow
def test_estimate_counts_a_new_teacher_beside_recorded_answers(colours, provider, settings, tmp_path):
    answers = {"evidence.answers": {f"n{node}": "red" for node in range(120)}, "policy.budget": 60}
    expected = gr.estimate(colours, settings, answers)
    assert expected["llm_nodes"] == 60
    assert expected["cost"] == pytest.approx(gr.run(colours, tmp_path, settings, answers).metrics["cost"], rel=0.02)
