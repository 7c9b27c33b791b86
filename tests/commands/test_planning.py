import shutil
from collections import Counter

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import RunError
from graphreact_ray.execution.session import Session
from graphreact_ray.tables.reader import Reader
from tests.released.conftest import RELEASE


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
