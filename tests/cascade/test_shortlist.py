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


@pytest.mark.slow
def test_a_question_costs_the_same_with_a_thousand_classes_as_with_ten(graphs, tmp_path):
    few, many = (gr.run(g, tmp_path / str(n), "policy.budget=20", engine=ScriptedEngine) for n, g in graphs.items())
    assert few.metrics["prompt_tokens"] == many.metrics["prompt_tokens"]
    assert many.metrics["accuracy"] == 1
    assert (np.count_nonzero(many.answers()["probabilities"].to_pylist(), axis=1) == 10).all()
    guess = gr.estimate(graphs[1000], "policy.budget=20", "policy.shortlist=3", engine=ScriptedEngine)
    assert guess["prompt_tokens"] < few.metrics["prompt_tokens"]
