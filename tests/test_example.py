import importlib.util
import re
import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.errors import ConfigError
from graphreact_ray.student.saved import STUDENTS
from tests.support import ROOT

POLICY = """
import numpy as np
import graphreact_ray as gr

@gr.register_policy
async def always_blue(trajectory):
    return gr.Answer(np.array([0.1, 0.1, 0.8]))

"""


@pytest.mark.slow
def test_the_example_runs_from_a_module_that_workers_cannot_import(cluster, colours, tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("outsider", ROOT / "examples/second_opinion/label.py")
    monkeypatch.setitem(sys.modules, "outsider", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    run = module.label(colours.folder, tmp_path, "select.limit=4", "calibration.nodes=8")
    contrasts = [step for step in run.traces().to_pylist() if step["action"] == "contrast"]
    assert (run.metrics["nodes"], run.metrics["failed"]) == (4, 0)
    assert contrasts
    assert all(len(step["retrieved"]) == 2 and step["generated_tokens"] for step in contrasts)


@pytest.mark.parametrize("name", ["paper", "glimpse", "cascade", "recorded"])
def test_a_built_in_policy_cannot_be_replaced(name):
    async def paper(trajectory):
        return await trajectory.predict()

    paper.__name__ = name
    with pytest.raises(ConfigError, match="built-in"):
        gr.register_policy(paper)


def manual(heading, colours, tmp_path, monkeypatch):
    """Run the program under a heading of the manual, and return its names."""
    section = (ROOT / "docs" / "extending.md").read_text().partition(f"## {heading}\n")[2]
    if not (tmp_path / "graph").exists():
        (tmp_path / "graph").symlink_to(colours.folder.path())
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], names)
    return names


def test_the_manuals_engine_labels_a_graph(cluster, colours, tmp_path, monkeypatch):
    metrics = manual("An engine", colours, tmp_path, monkeypatch)["run"].metrics
    assert (metrics["nodes"], metrics["accuracy"]) == (120, 1)


def test_the_manuals_teacher_teaches_the_manuals_student(cluster, colours, tmp_path, monkeypatch):
    taught = manual("A teacher", colours, tmp_path, monkeypatch)["run"]
    assert taught.annotations(["by", "kind"]).to_pylist() == [{"by": "Keywords", "kind": "model"}] * 50
    assert "Keywords answered" in gr.explain(taught, taught.answers()["node_id"][0].as_py())
    run = manual("A student", colours, tmp_path, monkeypatch)["run"]
    assert min(taught.metrics["accuracy"], run.metrics["accuracy"]) > 0.9
    assert run.predictions(["probabilities"]) != taught.predictions(["probabilities"])

    gr.learn(run, {"n1": "red"})
    again = gr.predict(run, colours, "again", "run.driver_nodes=0")
    assert again.predictions(["label"]) == run.predictions(["label"])
    assert gr.learn(again, {"n2": "red"})["new_labels"] == 1
    assert gr.student(run, "student").probabilities(np.eye(3, 8)).argmax(1).tolist() == [0, 1, 2]

    monkeypatch.delitem(STUDENTS, "Centroids")  # A program that lacks the class can still read the run.
    assert gr.export(run, "labels.csv") == 120
    with pytest.raises(ConfigError, match=r"Centroids.*--import"):
        gr.SavedStudent("student")


def test_what_was_submitted_is_collected_after_a_kill_and_not_sent_again(colours, tmp_path):
    sent = []

    @gr.register_teacher
    class Batch(gr.Teacher):
        def submit(self, questions):
            sent.extend(questions.nodes)
            return {"batch": len(sent)}

        def collect(self, questions, ticket):
            assert ticket == {"batch": 20}
            yield questions.answered([[1, 0, 0]] * 5, questions.nodes[:5])
            if not (tmp_path / "ready").exists():
                raise KeyboardInterrupt
            yield questions.answered([[0, 1, 0]] * 19, questions.nodes[:19])

    settings = ("policy.teacher=Batch", "policy.budget=20")
    with pytest.raises(KeyboardInterrupt):
        gr.run(colours, tmp_path / "run", *settings)
    (tmp_path / "ready").touch()
    run = gr.run(colours, tmp_path / "run", *settings)
    assert Counter(run.annotations()["label"].to_pylist()) == {"red": 5, "green": 14, None: 1}
    assert len(sent) == 20
    assert "1 of 20 questions failed" in run.metrics["warnings"][0]


def test_a_policy_is_loaded_from_a_file_on_the_command_line(colours, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(POLICY)
    words = ["run", str(colours.folder), "--out", str(tmp_path / "run"), "select.limit=3", "calibration.nodes=0"]
    words += ["policy.name=always_blue", "llm.backend=openai", "llm.model=unused", "llm.base_url=http://127.0.0.1:9/v1"]
    assert main(words) == 1
    assert "--import FILE.py" in capsys.readouterr().err
    assert main([*words, "--import", str(tmp_path / "mine.py")]) == 0
    assert gr.Run.open(tmp_path / "run").answers()["label"].to_pylist() == ["blue"] * 3
    (tmp_path / "mine.py").write_text(f"{POLICY}\n1 / 0")
    assert main([*words, "--import", str(tmp_path / "mine.py")]) == 1
    assert "mine.py, line 10: division by zero" in capsys.readouterr().err


def test_the_shop_goes_from_its_tables_to_a_labelled_table(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/shop", tmp_path / "shop"))
    commands, program = re.findall(r"```\w+\n(.*?)```", Path("README.md").read_text(), re.DOTALL)
    assert [main(shlex.split(line)[1:]) for line in commands.splitlines()] == [0, 0, 0]
    names = {}
    exec(program, names)
    labelled = names["labelled"].set_index("title_x")
    assert labelled["title_y"].tolist() == names["shop"]["title"].tolist()
    assert labelled.loc[["Little Pup", "Hickory sticks", "Balloon whisk"], "label"].tolist() == [
        "Camping",
        "Music",
        "Cooking",
    ]
