"""Reasons name what decided and what speaks against it, on graphs where each is known by construction."""

import re
from collections import Counter, defaultdict

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.student.explanation import Explainer, Stage
from graphreact_ray.student.saved import STUDENTS
from tests import tagged
from tests.reviewing import exported
from tests.scripted import ScriptedEngine
from tests.support import CLASSES

EACH = 40
TWINS = [f"twin{number}" for number in range(24)]
ANSWERS = {f"{name}{number}": name for name in CLASSES for number in range(20, EACH)} | dict.fromkeys(TWINS[1:], "blue")
RECORDED = {"policy.teacher": "recorded", "evidence.answers": ANSWERS}
EDGES = [(f"{name}{n}", f"{name}{(n + step) % EACH}") for name in CLASSES for n in range(EACH) for step in (1, 7)]
EDGES += [(node, f"green{number}") for node in ("misfit", "stray") for number in range(4)]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """Three linked groups. `misfit` and `stray` read as red among the green, as do the twins, called blue."""
    rng, axes = np.random.default_rng(0), np.eye(8)
    nodes = {f"{name}{n}": (name, axes[at]) for at, name in enumerate(CLASSES) for n in range(EACH)}
    nodes |= dict.fromkeys(("alone", "misfit", "stray"), ("red", axes[0]))
    nodes |= dict.fromkeys(TWINS, ("red", axes[0] / 2 + axes[5]))
    words, vectors = zip(*nodes.values(), strict=True)
    table = {"id": list(nodes), "text": [f"It is {word}." for word in words]}
    vectors = np.array(vectors) + rng.normal(0, 0.03, (len(nodes), 8))
    return gr.prepare(table, tmp_path_factory.mktemp("reasons"), edges=EDGES, classes=CLASSES, embeddings=vectors)


@pytest.fixture(scope="module")
def run(graph, tmp_path_factory):
    return gr.run(graph, tmp_path_factory.mktemp("run"), RECORDED)


@pytest.fixture(scope="module")
def reasons(run, tmp_path_factory):
    return exported(run, tmp_path_factory.mktemp("export"))["reason"]


def test_each_cause_is_named_with_its_nodes(reasons):
    assert reasons["alone"] == "Its text alone suggests red."
    assert reasons["misfit"].startswith(
        "The nodes around it suggest green, and 4 of its 4 neighbours (such as green0 and green1) have that label."
    )
    assert re.match(
        r"The classifier learned this from nodes such as twin\d+ and twin\d+, which a recorded answer called blue\.",
        reasons["twin0"],
    )
    assert reasons["misfit"].endswith("Against that, its text alone suggests red.")
    assert reasons["twin1"].startswith("A recorded answer says blue.")


def test_a_stage_that_only_strengthens_a_faint_lead_is_the_cause(run):
    """The text's own best class is the label in every row, so a first matching rule would name the text."""
    explainer = Explainer.of(run, run.graph())
    cases = {
        Stage.TEXT: [0.9, 0.8, 0.95, 0.95],
        Stage.NEIGHBOURS: [0.55, 0.9, 0.95, 0.95],
        Stage.LEARNED: [0.55, 0.55, 0.95, 0.95],
        Stage.FINAL: [0.55, 0.55, 0.6, 0.99],
    }
    needed_later = [0.99, 0.45, 0.6, 0.6]
    first = np.array([*cases.values(), needed_later]).T
    shares, everywhere = np.stack([first, 1 - first], axis=2), np.ones(5, bool)
    assert explainer.causes(shares, shares[-1] > 0.5, everywhere, everywhere).tolist() == [*cases, Stage.LEARNED]


def test_neighbours_and_a_close_answer_speak_against_a_label(graph, tmp_path):
    run = gr.run(graph, tmp_path / "all", "policy.name=direct", "policy.group=1", engine=ScriptedEngine)
    assert exported(run, tmp_path)["reason"]["stray"] == (
        "The LLM answered red after reading its text. "
        "Against that, 4 of its 4 neighbours (such as green0 and green1) have the label green."
    )
    answers = ANSWERS | {f"red{number}": "blue" for number in range(0, 20, 4)}
    run = gr.run(graph, tmp_path / "few", RECORDED, {"evidence.answers": answers})
    rows = exported(run, tmp_path)
    named = rows["reason"].str.extract(r"Against.* called the similar node (\w+) (\w+)").dropna()
    assert len(named) and (named[0].map(answers) == named[1]).all()
    assert (rows["label"][named.index] != named[1]).all()
    gr.learn(run, {"red4": "red"})
    reason = exported(run, tmp_path)["reason"]["red4"]
    assert reason == "A person gave this label. Against that, a recorded answer says blue."


def test_every_count_of_neighbours_is_right(tmp_path):
    rng = np.random.default_rng(0)
    truth, edges = rng.integers(3, size=200), rng.integers(200, size=(500, 2)).tolist()
    nodes = {"id": range(200), "text": [CLASSES[number] for number in truth]}
    graph = gr.prepare(
        nodes, tmp_path / "graph", "graph.shards=3", edges=edges, classes=CLASSES, embeddings=np.eye(3)[truth]
    )
    rows = exported(gr.run(graph, tmp_path / "run", "policy.budget=0", "select.limit=150"), tmp_path)
    linked = defaultdict(set)
    for one, other in (edge for edge in edges if edge[0] != edge[1]):
        linked[one].add(other)
        linked[other].add(one)
    for node, row in rows.iterrows():
        counts = Counter(rows["label"][other] for other in linked[node] if other in rows.index)
        said = re.search(r"(?:(\d+) of its (\d+)|its one) neighbours? \((.*?)\) ha\w+ the label (\w+)", row["reason"])
        assert bool(said) == (max(counts.values(), default=0) > counts[row["label"]])
        if said:
            assert (int(said[1] or 1), int(said[2] or 1)) == (counts[said[4]], len(linked[node]))
            assert {rows["label"][int(other)] for other in re.findall(r"\d+", said[3])} == {said[4]}
    assert rows["reason"].str.contains("Against that").sum() > 20


def test_nothing_is_claimed_of_an_empty_text(tmp_path):
    texts = ["A red rose", "A green lawn", "The blue sky"] * 5 + [""]
    graph = gr.prepare({"id": range(16), "text": texts}, tmp_path / "graph", classes=CLASSES)
    reasons = exported(gr.run(graph, tmp_path / "run", "policy.budget=0"), tmp_path)["reason"]
    assert reasons[0] == "Its text alone suggests red."
    assert "suggests" not in reasons[15]


def test_explain_shows_the_stages_that_a_node_went_through(run):
    def stages(node):
        return {name: (int(share), rival) for share, name, rival in re.findall(pattern, gr.explain(run, node))}

    pattern = r"(?m)^ +(\d+)%  ([a-z ]+)(?:, behind (\w+).*)?$"
    alone, linked, learned, final = stages("misfit").values()
    assert (alone[1], linked[1], learned[1]) == ("red", "", "") and alone[0] < linked[0]
    assert final[0] == round(100 * run.to_pandas().set_index("node_id")["confidence"]["misfit"])
    assert list(stages("twin0")) == ["from its text alone", "after learning from answers and labels", "in the end"]


def test_a_student_of_ones_own_is_explained_with_or_without_its_code(graph, tmp_path):
    class Contrary(gr.Student):
        def probabilities(self, nodes):
            return np.roll(nodes.prior, 1, axis=1)

    gr.register_student(Contrary)
    try:
        run = gr.run(graph, tmp_path / "run", "policy.budget=0", "policy.student=Contrary")
        with_code = exported(run, tmp_path)["reason"]["alone"]
    finally:
        del STUDENTS["Contrary"]
    for reason in (with_code, exported(run, tmp_path)["reason"]["alone"]):
        assert reason.startswith("The classifier ranks green first.")


def test_derived_runs_and_no_class_have_reasons(run, graph, tmp_path):
    renamed = gr.reclass(run, {"blue": "cold"}, tmp_path / "renamed")
    assert "called cold" in exported(renamed, tmp_path)["reason"]["twin0"]
    assert "called blue" in exported(gr.predict(run, graph, tmp_path / "predicted"), tmp_path)["reason"]["twin0"]
    labels = {"evidence.labels": dict.fromkeys(TWINS[1:], "odd")}
    other = gr.run(graph, tmp_path / "other", "policy.budget=0", "policy.other=odd", labels)
    assert exported(other, tmp_path)["reason"]["twin0"].endswith("which a person called odd.")


def test_a_nodes_other_tags_do_not_speak_against_it(tmp_path):
    labels = {node: "|".join(tags) for node, tags in tagged.TRUTH[:150].items() if tags}
    run = gr.run(tagged.prepare(tmp_path / "graph"), tmp_path / "run", "policy.budget=0", {"evidence.labels": labels})
    rows = exported(run, tmp_path).query("source != 'person'")
    assert rows["reason"].str.contains("Its text alone suggests").any()
    for _, row in rows.iterrows():
        decided, _, against = row["reason"].partition("Against that")
        assert row["label"] in decided if len(row["labels"]) else row["reason"] == "No tag is likely enough."
        assert not any(f"suggests {tag}" in against for tag in row["labels"])
