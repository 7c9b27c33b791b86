import importlib.util
import re
import sys

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import ConfigError
from tests.support import ROOT


@pytest.mark.slow
def test_the_example_runs_from_a_module_that_workers_cannot_import(colours, tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("outsider", ROOT / "examples/second_opinion/label.py")
    monkeypatch.setitem(sys.modules, "outsider", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    run = module.label(colours.folder, tmp_path, "select.limit=4", "calibration.nodes=8")
    contrasts = [step for step in run.traces().to_pylist() if step["action"] == "contrast"]
    assert (run.metrics["nodes"], run.metrics["failed"]) == (4, 0)
    assert contrasts
    assert all(len(step["retrieved"]) == 2 and step["generated_tokens"] for step in contrasts)


def test_a_built_in_policy_cannot_be_replaced():
    async def paper(trajectory):
        return await trajectory.predict()

    with pytest.raises(ConfigError, match="built-in"):
        gr.register_policy(paper)


def test_the_manuals_custom_engine_labels_a_graph(colours, tmp_path, monkeypatch):
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.DOTALL)
    (tmp_path / "graph").symlink_to(colours.folder.path())
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec(program, names)
    assert (names["run"].metrics["nodes"], names["run"].metrics["accuracy"]) == (120, 1)
