"""`explain --prompt` shows what an engine or an endpoint was really given, and says when it cannot."""

import re
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.reasoning.policies import POLICIES
from tests import tagged
from tests.provider import items_of, serving
from tests.scripted import ScriptedEngine, own_text
from tests.support import CLASSES

EXACT = "It is the prompt that the LLM was given."
KNOWN = {"evidence.labels": {f"n{number}": CLASSES[number % 3] for number in range(100, 120)}}
PLAIN = {"calibration.nodes": 0, "select.limit": 12}


@pytest.fixture
def provider():
    with serving() as served:
        yield served


@pytest.fixture
def recorded(colours, tmp_path):
    """A function that makes a run, and returns it with all the requests that its engine got."""
    requests = []

    class Recording(ScriptedEngine):
        def __init__(self, config):
            super().__init__(config)
            self.requests = requests

    def run(*settings, graph=colours):
        return gr.run(graph, tmp_path / "run", PLAIN, *settings, engine=Recording), requests

    return run


def prompts_in(run, node):
    """The note and the text of each prompt."""
    text = gr.explain(run, node, prompt=True)
    assert "cannot be rebuilt" not in text
    found = re.findall(r"(?m)^Prompt of step \d+\. (.*)\n((?:  \| .*\n?)+)", text)
    return [(note, re.sub(r"(?m)^  \| ", "", lines.removesuffix("\n"))) for note, lines in found]


def as_shown(request):
    start = request.prompt.reply_start
    return request.prompt.text + (f"\n\n[The reply begins:] {start}" if start else "")


def answered(run):
    return run.answers(["node_id"])["node_id"].to_pylist()


def assert_all_are_rebuilt(run, sent):
    shown = [prompt for node in answered(run) for prompt in prompts_in(run, node)]
    assert {note for note, _ in shown} == {EXACT}
    assert {text for _, text in shown} == set(sent)


@pytest.mark.parametrize(
    "settings",
    [
        {"policy.name": "direct", "policy.group": 1} | KNOWN,
        {"policy.name": "graphreact", "policy.group": 1, "policy.sure": 0.91},
        {"policy.name": "paper", "policy.probe": True, "policy.steps": 2},
        {"policy.name": "adaptive", "policy.lead": 100},
        {"policy.name": "cot", "policy.samples": 2},
        {"policy.name": "graphreact", "policy.group": 4, "policy.sure": 1, "policy.deeper": 1} | KNOWN,
        {"policy.teacher": "glimpse", "policy.shortlist": 2, "policy.other": "none", "domain.advice": "Be brief."},
    ],
    ids=["examples", "graphreact", "paper", "adaptive", "samples", "groups and second looks", "shortlists"],
)
def test_an_engine_got_the_prompts_that_are_shown(recorded, settings):
    run, requests = recorded(settings)
    assert_all_are_rebuilt(run, map(as_shown, requests))


def test_the_prompts_for_tags_and_for_a_corpus_are_rebuilt(recorded, tmp_path):
    graph = tagged.prepare(tmp_path / "graph")
    settings = {"policy.name": "paper", "policy.steps": 1, "policy.corpus": str(graph.folder), "select.limit": 5}
    run, requests = recorded(settings, graph=graph)
    assert {"another", "search"} <= set(run.traces()["action"].to_pylist())
    assert_all_are_rebuilt(run, map(as_shown, requests))


@pytest.mark.parametrize(
    ("settings", "ways"),
    [
        ({"policy.group": 1, "policy.teacher": "direct"}, {"completed"}),
        ({"policy.deeper": 0}, {"checked_alone", "in_group"}),
        ({"policy.group": 12, "policy.deeper": 1} | KNOWN, {"second_look"}),
    ],
)
def test_an_endpoint_got_the_prompts_that_are_shown(colours, provider, tmp_path, settings, ways):
    provider.confidence = 0.5
    run = gr.run(colours, tmp_path / "run", provider.settings, "policy.budget=20", "policy.rounds=1", settings)
    assert set(run.answers(["stop_reason"])["stop_reason"].to_pylist()) == ways
    assert_all_are_rebuilt(run, provider.prompts)
    if "second_look" in ways:
        assert max(len(items_of(body)) for body in provider.billed if "Merely similar" in str(body)) == 3


def test_a_shortened_prompt_is_shown_as_it_was_sent_or_with_a_warning(provider, recorded, tmp_path):
    nodes = {"id": ["a", "b"], "text": ["It is red. " + "Long words. " * 50, "It is blue."]}
    graph = gr.prepare(nodes, tmp_path / "graph", classes=CLASSES, embeddings=np.eye(2))
    settings = ("policy.name=direct", "policy.group=1", "llm.context=300")
    run = gr.run(graph, tmp_path / "endpoint", provider.settings, *settings)
    assert 0 < max(prompt.count("Long") for prompt in provider.prompts) < 45
    assert_all_are_rebuilt(run, provider.prompts)
    assert "the engine shortened" in prompts_in(recorded(*settings, graph=graph)[0], "a")[0][0]


def test_later_labels_do_not_enter_an_old_prompt(recorded, tmp_path):
    run, requests = recorded("policy.budget=6", "policy.group=1", KNOWN)
    gr.learn(run, {f"n{number}": "red" for number in range(80, 100)})
    recorded("policy.budget=6")
    assert_all_are_rebuilt(run, map(as_shown, requests))
    renamed = gr.reclass(run, {"red": "warm"}, tmp_path / "renamed")
    (note, text), *_ = prompts_in(renamed, answered(run)[0])
    assert "- red\n" in text and "NOT exactly" in note  # Its examples now have the new name.


def test_each_prompt_has_the_instructions_of_its_own_round(recorded):
    recorded("policy.budget=12", "policy.group=1", "domain.advice=Be brief.")
    run, _ = recorded({"evidence.descriptions": {"red": "like blood"}})
    shown = [prompts_in(run, node)[-1] for node in answered(run)]
    assert all("NOT" not in note and "Be brief." in text for note, text in shown)
    assert {"like blood" in text for _, text in shown} == {True, False}


def test_a_prompt_that_differs_or_cannot_be_checked_says_so(recorded):
    run, requests = recorded("policy.name=graphreact", "policy.group=1", "policy.sure=1")
    node = answered(run)[0]
    sent = [as_shown(request) for request in requests if f"Thing {node}." in own_text(request)]
    run.folder.delete("instructions.json")  # A released run has no record of them.
    run.folder.write_json("descriptions.json", {"red": "like blood"})
    assert [("NOT exactly" in note, "like blood" in text) for note, text in prompts_in(run, node)] == [(True, True)] * 4

    run.folder.write_json("descriptions.json", {})
    for name in (run.folder / "traces").names():
        path = run.folder.path(f"traces/{name}")
        pq.write_table(pq.read_table(path).drop_columns(["confidence", "prompt_checksum"]), path)
    notes, texts = zip(*prompts_in(run, node), strict=True)
    assert list(texts) == sent and all("cannot be checked" in note for note in notes)
    for columns in (["confidence"], ["step", "confidence"]):
        assert run.traces(columns)["confidence"].to_pylist() == [None] * len(run.traces())


def test_a_policy_of_ones_own_must_be_imported(recorded, capsys):
    async def twice(trajectory):
        return await trajectory.predict([await trajectory.semantic(2)], await trajectory.think())

    gr.register_policy(twice)
    try:
        run, requests = recorded("policy.name=twice")
        assert_all_are_rebuilt(run, map(as_shown, requests))
    finally:
        del POLICIES["twice"]
    assert main(["explain", str(run.folder), answered(run)[0], "--prompt"]) == 0
    assert "the policy twice is your own, so add --import" in capsys.readouterr().out


def test_a_node_that_no_llm_was_asked_about_has_no_prompt(colours, tmp_path):
    run = gr.run(colours, tmp_path / "run", {"policy.teacher": "recorded", "evidence.answers": {"n0": "red"}})
    explain = partial(gr.explain, run, prompt=True)
    assert explain("n0").endswith("the answer was recorded elsewhere, and this run asked no LLM for it.")
    assert explain("n1").endswith("this run has no record of a question about this node.")


def test_each_prediction_shows_its_confidence(recorded):
    run, _ = recorded("policy.name=graphreact", "policy.group=1", "policy.sure=1")
    steps = run.traces().to_pandas()
    assert (steps["confidence"].notna() == (steps["action"] == "predict")).all()
    answers = run.answers().to_pandas().set_index("node_id")
    np.testing.assert_allclose(steps.groupby("node_id")["confidence"].last()[answers.index], answers["confidence"])
    node, answer = next(answers.iterrows())
    assert f"6. predict      {answer['label']} ({answer['confidence']:.0%})\n" in gr.explain(run, node)
