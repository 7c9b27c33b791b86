"""New descriptions or advice on a finished run ask again about the nodes that they could move, and no others."""

import re

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import RunError
from tests.provider import items_of
from tests.reviewing import labels_of

STRATEGIES = ["policy.budget=60", "policy.name=direct"]


def asked_by(provider, command):
    """Run the command, and return the ids of the nodes that it asked about, in order."""
    before = len(provider.billed)
    command()
    texts = (text for body in provider.billed[before:] for text in items_of(body))
    return [re.match(r"Thing (\w+)", text)[1] for text in texts]


def answers_of(folder):
    return {row["node_id"]: row["label"] for row in gr.Run.open(folder).answers().to_pylist()}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_edited_description_asks_again_about_its_class_alone(colours, provider, tmp_path, strategy):
    def run(*settings):
        return lambda: gr.run(colours, tmp_path, provider.settings, strategy, "policy.group=8", *settings)

    run()()
    before = answers_of(tmp_path)
    edited = {"evidence.descriptions": {"red": "The colour of a rose."}}
    again = asked_by(provider, run(edited))
    assert sorted(again) == sorted(set(again))
    assert {node for node, label in before.items() if label == "red"} <= set(again) <= before.keys()
    assert len(again) < len(before) / 2
    assert asked_by(provider, run(edited)) == []


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_under_new_advice_the_newer_answer_replaces_the_older(colours, provider, tmp_path, strategy):
    def lines(items, answers, prompt):
        said = ["green" if answer == "red" and "Red is green" in prompt else answer for answer in answers]
        return [f"{number}: {answer} 0.95" for number, answer in enumerate(said, 1)]

    provider.lines = lines
    gr.run(colours, tmp_path, provider.settings, strategy, "policy.group=8")
    before = answers_of(tmp_path)
    run = gr.run(colours, tmp_path, "domain.advice=Red is green.")
    assert answers_of(tmp_path) == {node: label.replace("red", "green") for node, label in before.items()}
    assert answers_of(tmp_path).items() <= labels_of(run).items()
    assert len(run.annotations()) == 2 * len(before)


def test_the_most_doubtful_go_first_within_the_budget_and_a_stop_repeats_nothing(colours, provider, tmp_path):
    def lines(items, answers, prompt):
        numbers = [int(re.search(r"\d+", text)[0]) for text in items]
        return [f"{at + 1}: {answers[at]} {0.9 if number % 5 else 0.5}" for at, number in enumerate(numbers)]

    provider.lines = lines
    gr.run(colours, tmp_path, provider.settings, "policy.budget=60", "policy.group=4", "policy.deeper=0")
    doubtful = {node for node in answers_of(tmp_path) if int(node[1:]) % 5 == 0}
    first = asked_by(
        provider, lambda: gr.run(colours, tmp_path, "domain.advice=Look twice.", {"policy.budget": len(doubtful)})
    )
    assert sorted(first) == sorted(doubtful)

    limit = len(provider.billed) + 3
    refusal = 429, {"error": {"message": "You exceeded your current quota", "code": "insufficient_quota"}}
    provider.interfere = lambda body: refusal if len(provider.billed) >= limit else None

    def stop_and_resume():
        with pytest.raises(RunError):
            gr.run(colours, tmp_path, "policy.budget=60", "llm.concurrency=1")
        provider.interfere = lambda body: None
        gr.run(colours, tmp_path)

    assert sorted(first + asked_by(provider, stop_and_resume)) == sorted(answers_of(tmp_path))


def test_instructions_that_are_taken_back_before_any_answer_cost_nothing(colours, provider, tmp_path):
    run = gr.run(colours, tmp_path, provider.settings, "policy.budget=20")
    cap = {"policy.token_budget": run.metrics["teachers"][0]["tokens"]}
    assert asked_by(provider, lambda: gr.run(colours, tmp_path, "domain.advice=Look twice.", cap)) == []
    assert asked_by(provider, lambda: gr.run(colours, tmp_path, "domain.advice=null", "policy.token_budget=null")) == []
