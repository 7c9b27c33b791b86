"""A program that follows a release's user docs keeps working."""

import json

import numpy as np
import pytest
import yaml

import graphreact_ray as gr
from graphreact_ray.cli import job, main
from tests.released.conftest import RELEASE
from tests.released.write import NODES, TRAINING, flags_of, members_of, parameters, settings_of
from tests.support import colour_source

EVERY_SETTING = RELEASE.with_name("every_setting.yaml")


@pytest.mark.parametrize("release", ["0328a70", "cfef17e", "e419051"])
def test_no_name_parameter_flag_or_setting_that_the_docs_showed_is_gone(release):
    shown = json.loads((RELEASE.with_name(release) / "surface.json").read_text())
    for name, before in shown["callables"].items():
        now = parameters(getattr(gr, name))
        assert now[: len(before)] == before, name
        assert all(has_default for _, _, has_default in now[len(before) :]), name
    for name, before in shown["members"].items():
        assert set(before) <= members_of(getattr(gr, name)), name
    for command, before in shown["flags"].items():
        assert set(before) <= flags_of(command), command
    assert set(shown["settings"]) <= settings_of(gr.Config()).keys()


def test_every_setting_takes_a_value_in_every_way():
    nested = yaml.safe_load(EVERY_SETTING.read_text())
    flat = {f"{section}.{name}": value for section, values in nested.items() for name, value in values.items()}
    words = [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in flat.items()]
    for layers in ([EVERY_SETTING], [nested], [flat], words, [gr.Config(**nested)]):
        loaded = gr.load_config(*layers).model_dump()
        for key, value in flat.items():
            section, name = key.split(".")
            assert loaded[section][name] == value, key


def test_a_policy_can_use_the_whole_trajectory(stored, engine):
    async def everything(trajectory: gr.Trajectory) -> gr.Answer:
        node, setting = trajectory.node, trajectory.setting
        assert isinstance(node, gr.Node)
        assert (node.encoding, node.known_label, node.id) == (None, None, f"{node.index:03d}")
        thought = await trajectory.think()
        notes = [await trajectory.topological(2), await trajectory.semantic(trajectory.policy.similar)]
        notes.append(await trajectory.search(1))
        found = await setting.graph.breadth_first(node, 1) + await setting.index.similar(node, 1)
        trajectory.record("glimpse", node.glimpse(9), found)
        notes.append(await trajectory.write("again", "think", 4, notes=notes, thought=thought, retrieved=found))
        await trajectory.decide(["refine", "answer"], notes)
        await trajectory.probe(notes, thought)
        answer = gr.Answer.mean([await trajectory.predict([await trajectory.refine(notes, thought)], thought)])
        assert answer.lead >= 1 >= answer.confidence == answer.probabilities.max()
        return answer.because("tried everything")

    gr.register_policy(everything)
    settings = ["policy.name=everything", f"policy.corpus={stored}/graph", "select.limit=2", "calibration.nodes=0"]
    run = gr.run("graph", "new", *settings, engine=engine)
    assert (
        run.predictions(["stop_reason", "error"]).to_pylist()
        == [{"stop_reason": "tried everything", "error": None}] * 2
    )
    steps = "think topological semantic search glimpse again think refine predict"
    assert run.traces(["action"])["action"].to_pylist() == steps.split() * 2


def test_the_functions_take_their_arguments_by_name(stored, engine):
    nodes = {"id": ["a", "b"], "text": ["red", "blue"]}
    graph = gr.prepare(source=nodes, out="small", edges=[("a", "b")], classes=["red", "blue"], embeddings=np.eye(2))
    assert graph.manifest == gr.Graph.open(location=graph.folder).manifest
    assert gr.info(graph="small")["edges"] == 1
    assert gr.estimate("small", "policy.budget=0", engine=engine)["llm_calls"] == 0
    assert gr.explain(run="paper", node_id="008", graph="graph").startswith("Node 008")
    assert gr.export(run="paper", out="labels.parquet") == NODES
    gr.report(runs=["paper", "cascade"], out="report.html", graph="graph")
    assert "2 runs compared" in (stored / "report.html").read_text()
    with pytest.raises(gr.GraphReActError, match="is not a checkpoint"):
        gr.Checkpoint.open(location="graph")


def test_the_commands_take_their_flags(cluster, stored, capsys):
    def output(*words):
        assert main(words) == 0
        return capsys.readouterr().out

    colour_source(stored / "source", 30)
    (stored / "free.yaml").write_text("policy: {budget: 0}\nsweep: {variants: {free: {policy.name: cascade}}}")
    assert "30 nodes" in output("prepare", "source", "--out", "one", "-c", "laptop", "--config", "free.yaml")
    assert json.loads(output("info", "graph", "--json"))["nodes"] == NODES
    assert json.loads(output("estimate", "one", "--json", "-c", "laptop", "--config", "free.yaml"))["llm_calls"] == 0
    assert "accuracy" in output(
        "run", "two", "--prepare", "source", "--out", "run", "-c", "laptop", "--config=free.yaml"
    )
    assert "| free |" in output("sweep", "one", "two", "--out", "sweep", "-c", "laptop", "--config", "free.yaml")
    assert "Node 008" in output("explain", "cascade", "008", "--graph", "graph")
    assert "Wrote" in output("report", "cascade", "paper", "--out", "report.html", "--graph", "graph")
    assert f"{NODES} predictions" in output("export", "cascade", "--out", "labels.csv")
    assert "Kept step 2" in output(
        "train", "graph", "--out", "checkpoint", "-c", "laptop", "--config=free.yaml", *TRAINING
    )
    assert job("run", ["--config=free.yaml"], argv=["graph=one", "out=job"]) == 0
    with pytest.raises(SystemExit):
        main(["--version"])
    assert gr.__version__ in capsys.readouterr().out


@pytest.mark.slow
def test_the_demo_takes_its_flags(cluster, stored, capsys):
    assert (
        main(["demo", "--out", "demo", "-c", "laptop", "--config=products", "policy.name=cascade", "policy.budget=0"])
        == 0
    )
    assert ": Camping (" in capsys.readouterr().out
