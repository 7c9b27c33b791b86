"""The caps on tokens and on money."""

import asyncio
import random
from functools import partial

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.errors import RunError
from graphreact_ray.execution.budget import Budget
from graphreact_ray.storage import Folder
from tests.scripted import ScriptedActor


class BillingEngine(ScriptedActor):
    """It bills a request when it arrives, as a provider does."""

    def __init__(self, bill, config):
        super().__init__(delay=0.01)
        self.bill = bill

    async def answer(self, request):
        reply = await super().answer(request)
        with self.bill.open("a") as file:
            file.write(f"{reply.spent_tokens}\n")
        return reply


@pytest.mark.parametrize("seed", range(20))
def test_the_cap_holds_at_every_moment_and_after_a_kill(seed, tmp_path):
    rng = random.Random(seed)
    cap = rng.randint(300, 5000)
    billed = []

    async def trajectory(budget, ticket):
        if await budget.begin(ticket):
            used = 0
            for _ in range(rng.randint(1, 4)):
                reserved = await budget.reserve(ticket, expected := np.array([1, 0.5]) * rng.randint(20, 60))
                if reserved is None:
                    break
                billed.append(cost := rng.randint(1, int(expected[0])))
                assert (
                    sum(billed)
                    <= Folder(tmp_path).read_json("spent.json")["tokens" if seed % 2 else "cost"] * (2 - seed % 2)
                    <= cap
                )
                await asyncio.sleep(0)
                if rng.random() < 0.02:  # Its worker dies, and the task's other calls come late.
                    return await budget.close(ticket)
                await budget.settle(ticket, expected, reserved, np.array([1, 0.5]) * cost)
                used += cost
            await budget.end(ticket, np.array([1, 0.5]) * (used + 60))

    async def job():
        noted = Folder(tmp_path).read_json("spent.json").values() if billed else (0, 0)
        budget = Budget(Folder(tmp_path), (cap, np.inf) if seed % 2 else (np.inf, cap / 2), np.array([*noted]), 0)
        await asyncio.wait_for(asyncio.gather(*(trajectory(budget, str(node // 4)) for node in range(80))), 60)

    for _ in range(2):  # The first is not closed.
        asyncio.run(job())
    assert cap / 4 < sum(billed) <= cap


@pytest.mark.slow
def test_a_policy_that_asks_about_every_node_stops_at_the_cap_and_goes_on_under_a_larger_one(
    cluster, colours, tmp_path
):
    bill = tmp_path / "bill"
    settings = ["policy.name=paper", "policy.steps=2", "calibration.nodes=8", "select.limit=40"]
    run = partial(gr.run, colours, tmp_path / "run", *settings, engine=partial(BillingEngine, bill))
    with pytest.raises(RunError, match=r"policy\.token_budget=5000, with \d+ of 40 nodes left"):
        run("policy.token_budget=5000")
    assert 3000 < sum(map(int, bill.read_text().split())) <= 5000
    metrics = run("policy.token_budget=50000").metrics
    spent = metrics["prompt_tokens"] - metrics["cached_tokens"] + metrics["generated_tokens"]
    assert (metrics["nodes"], spent) == (40, sum(map(int, bill.read_text().split())))
