"""The diagnostics where things go wrong: an index that misses neighbours, and answers that change."""

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.graph.format import unit_rows
from graphreact_ray.llm.protocol import Choose, Reply
from graphreact_ray.report.diagnostics import diagnose
from graphreact_ray.report.scored_run import ScoredRun

NODES = 60
VECTORS = np.random.default_rng(0).normal(size=(NODES, 16))
# What a node's text makes the engine answer before any note, after the first, and after the second. All are truly red.
ANSWERS = (
    ["red red red"] * 30 + ["blue red red"] * 15 + ["red blue blue"] * 8 + ["red red blue"] * 5 + ["blue blue red"] * 2
)


class Swayed:
    """Gives the next answer in the node's text for each note that it is shown."""

    def __init__(self, config):
        pass

    async def answer(self, request):
        if not isinstance(request, Choose):
            return Reply(" a note")
        text = request.prompt.text
        said = text.split("Text: ")[1].split()[text.count("a note")]
        return Reply(scores=np.log([0.9 if choice == said else 0.1 for choice in request.choices]))


@pytest.fixture(scope="module")
def run(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("diagnostics")
    nodes = {"id": list(range(NODES)), "text": ANSWERS, "label": ["red"] * NODES}
    ring = [(node, (node + 1) % NODES) for node in range(NODES)]
    index = ("index.kind=ivf", "index.lists=8")
    graph = gr.prepare(nodes, folder / "graph", *index, edges=ring, classes=["red", "blue"], embeddings=VECTORS)
    policy = {"name": "paper", "probe": True, "think": False, "steps": 1}
    return gr.run(graph, folder / "run", {"policy": policy}, "index.probes=1", "calibration.nodes=0", engine=Swayed)


@pytest.fixture(scope="module")
def found(run):
    return diagnose(ScoredRun(run, gr.Graph.open(run.manifest.graph)))


def test_recall_on_an_inexact_index_is_that_of_a_full_search(run, found):
    cosines = unit_rows(VECTORS) @ unit_rows(VECTORS).T
    nearest = np.argsort(-cosines, axis=1)[:, 1:5]
    steps = [step for step in run.traces().to_pylist() if step["action"] == "semantic"]
    expected = np.mean([np.isin(nearest[step["node_id"]], step["retrieved"]).mean() for step in steps])
    assert 0.2 < expected < 0.8
    assert found.recall == pytest.approx(expected)


def test_turned_answers_are_put_down_to_the_step_that_turned_them(found):
    assert found.turns == {"topological 1": (NODES, 15, 8), "semantic 1": (NODES, 2, 5)}
