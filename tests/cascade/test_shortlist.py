import numpy as np
import pytest

import graphreact_ray as gr
from tests.scripted import ScriptedEngine


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    """Each text names its class, so the prior has it on the shortlist."""

    def prepare(count):
        classes = [f"k{number:04d}" for number in range(count)]
        truth = np.arange(60) % 6
        nodes = {"id": list(range(60)), "text": [classes[c] for c in truth], "label": [classes[c] for c in truth]}
        return gr.prepare(nodes, tmp_path_factory.mktemp("graph"), classes=classes, embeddings=np.eye(6)[truth])

    return {count: prepare(count) for count in (10, 1000)}


def offered(run):
    return set(np.count_nonzero(run.answers()["probabilities"].to_pylist(), axis=1))


def test_a_chat_model_is_offered_as_many_classes_as_its_context_holds(graphs, tmp_path):
    def run(name, *settings):
        return gr.run(graphs[1000], tmp_path / name, "policy.budget=4", *settings, engine=ScriptedEngine)

    assert offered(run("all")) == {1000}
    assert (
        offered(run("small", "llm.context=1000"))
        == offered(run("groups", "llm.context=1000", "policy.group=4"))
        == {200}
    )


def test_with_a_shortlist_a_question_costs_the_same_with_a_thousand_classes_as_with_ten(graphs, tmp_path):
    settings = "policy.budget=20", "policy.shortlist=10"
    few, many = (gr.run(g, tmp_path / str(n), *settings, engine=ScriptedEngine) for n, g in graphs.items())
    assert few.metrics["prompt_tokens"] == many.metrics["prompt_tokens"]
    assert (many.metrics["accuracy"], offered(many)) == (1, {10})
    guess = gr.estimate(graphs[1000], "policy.budget=20", "policy.shortlist=3", engine=ScriptedEngine)
    assert guess["prompt_tokens"] < few.metrics["prompt_tokens"]
