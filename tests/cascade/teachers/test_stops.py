"""What an endpoint's errors do to a whole run, and to the same command afterwards."""

from functools import partial

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import RunError
from tests.provider import PRICES

pytestmark = pytest.mark.slow


@pytest.fixture
def run(colours, provider, tmp_path):
    settings = {"policy.teacher": "direct", "policy.budget": 60, "policy.group": 1}
    return partial(gr.run, colours, tmp_path, provider.settings, PRICES, settings)


def test_a_spent_budget_stops_the_run_and_no_answer_is_lost_or_bought_twice(run, provider):
    spent = (400, {"error": {"message": "Budget has been exceeded! Max budget: 3"}})
    provider.interfere = lambda body: spent if len(provider.billed) >= 25 else None
    with pytest.raises(RunError, match="Max budget: 3"):
        run()
    provider.interfere = lambda body: None
    metrics = run().metrics
    assert metrics["cascade"]["answered"] == len(provider.prompts) == 60
    assert metrics["cost"] == pytest.approx(provider.bill)


def test_the_same_command_asks_again_after_a_fault_but_not_about_a_flagged_input(run, provider, tmp_path):
    errors = [(403, {"error": {"message": "Your input was flagged"}}), (500, {"error": {"message": "Oops"}})]
    by_prompt = {}

    def refuse_the_first_two(body):
        prompt = body["messages"][0]["content"]
        if "Thing" in prompt and prompt not in by_prompt:
            by_prompt[prompt] = errors.pop(0) if errors else None
        return by_prompt.get(prompt)

    provider.interfere = refuse_the_first_two
    assert run("llm.retries=1").metrics["cascade"]["answered"] == 58
    provider.interfere = lambda body: None
    provider.requests.clear()
    cascade = run().metrics["cascade"]
    assert (cascade["asked"], cascade["answered"], len(provider.requests)) == (60, 59, 1)
    assert "flagged" in cascade["warnings"][0]
