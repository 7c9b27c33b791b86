import shutil
from collections import Counter

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import RunError
from graphreact_ray.execution.session import Session, open_session
from graphreact_ray.pipeline.planning import plan_run
from graphreact_ray.pipeline.request import read_request
from graphreact_ray.run.placement import Placement
from graphreact_ray.tables.reader import Reader
from tests.released.conftest import RELEASE
from tests.scripted import ScriptedActor


@pytest.mark.parametrize("policy", ["cascade", "paper"])
def test_each_input_is_opened_once_before_the_first_node(cluster, tmp_path, monkeypatch, policy):
    stored = shutil.copytree(RELEASE, tmp_path / "stored")
    opened = Counter()

    def count(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: opened.update([owner.__name__]) or function(*given))

    def stop(*_, **__):
        raise RunError("the first node")

    for owner, name in ((gr.Graph, "open"), (gr.Checkpoint, "open"), (Reader, "rows")):
        count(owner, name)
    monkeypatch.setattr(Session, "execute", stop)
    settings = {"policy.name": policy, "llm.checkpoint": stored / "checkpoint", "evidence.labels": stored / "known.csv"}
    with pytest.raises(RunError, match="the first node"):
        gr.run(stored / "graph", tmp_path / "run", settings)
    assert opened == {"Graph": 1, "Checkpoint": 1, "Reader": 1}


def test_the_placement_follows_the_default_teacher(cluster, colours):
    """That teacher searches for similar nodes, so FAISS needs its share of the card."""
    request = read_request(colours, "llm.backend=vllm", "llm.model=any", "llm.gpus=1", "graph.placement=gpu")
    with open_session(request.config, ScriptedActor) as session:
        spec = plan_run(request, session).spec
    assert (spec.config.policy.teacher, spec.placement) == ("graphreact", Placement(True, 0.1))
