"""`policy.other`, on generated clusters. The benchmark `classes` measures how well it finds real classes."""

import re

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.reasoning.prompts import NO_FIT
from tests.growing import TRUTH, by_id, prepare
from tests.reviewing import read_rows
from tests.scripted import ScriptedEngine
from tests.support import CLASSES

OTHER = TRUTH.replace("grey", "other")


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("other"), classes=CLASSES)


class CandidEngine(ScriptedEngine):
    """It says that no class fits a grey node, if the prompt offers that."""

    async def answer(self, request):
        reply = await super().answer(request)
        if "It is grey" in request.prompt.text and f"- other: {NO_FIT}" in request.prompt.text:
            reply.scores[request.choices.index("other")] += 9
        return reply


def test_a_reviewer_teaches_it_and_the_report_describes_it(graph, tmp_path):
    run = gr.run(graph, tmp_path / "run", "policy.budget=0", "policy.other=other")
    assert run.manifest.classes == [*CLASSES, "other"]
    assert any("rough guess" in warning for warning in run.metrics["warnings"])
    gr.review(run, tmp_path / "review.csv")
    gr.learn(run, OTHER[[row["id"] for row in read_rows(tmp_path / "review.csv")]])
    assert (by_id(run) == OTHER).mean() > 0.95
    assert run.metrics["warnings"] == []
    np.testing.assert_allclose(np.stack(by_id(run, "probabilities")).sum(1), 1, atol=1e-5)
    gr.report(run, tmp_path / "report.html")
    assert re.search(r"Candidates for new categories.*?<b>grey", (tmp_path / "report.html").read_text(), re.DOTALL)
    with pytest.raises(InputError, match=r"policy\.other was 'other'"):
        gr.run(graph, run, "policy.other=null")


def test_a_teacher_is_offered_it_beside_a_shortlist_and_teaches_it(graph, tmp_path):
    settings = ("policy.budget=60", "policy.shortlist=2", "policy.other=other")
    run = gr.run(graph, tmp_path / "run", *settings, engine=CandidEngine)
    answers = run.answers().to_pandas().set_index("node_id")["label"]
    assert (answers == "other").equals(OTHER[answers.index] == "other")
    assert ((by_id(run) == "other") == (OTHER == "other")).mean() > 0.95
    with pytest.raises(InputError, match=r"Add policy\.other=other"):
        gr.run(graph, tmp_path / "without", {"evidence.answers": run})


def test_it_takes_hardly_a_node_where_a_good_teacher_finds_the_list_complete(tmp_path):
    graph = prepare(tmp_path / "graph")
    settings = {"policy.teacher": "recorded", "policy.other": "other", "evidence.answers": TRUTH[:80]}
    run = gr.run(graph, tmp_path / "run", settings)
    assert (by_id(run) == "other").mean() < 0.01
    assert run.metrics["warnings"] == []


def test_a_reviewer_overrules_a_teacher_that_never_says_so(graph, tmp_path):
    settings = {"policy.teacher": "recorded", "policy.other": "other", "evidence.labels": OTHER[:30]}
    run = gr.run(graph, tmp_path, settings, {"evidence.answers": TRUTH.replace("grey", "red")})
    assert (by_id(run)[OTHER == "other"] == "other").mean() > 0.9


def test_a_new_class_takes_its_nodes_and_the_other_evidence_stays(graph, tmp_path):
    settings = {"policy.teacher": "recorded", "policy.other": "other"}
    run = gr.run(graph, tmp_path / "run", settings, {"evidence.answers": OTHER[30:90], "evidence.labels": OTHER[:30]})
    evidence = {"evidence.answers": run, "evidence.labels": run}
    after = gr.run(prepare(tmp_path / "graph"), tmp_path / "after", settings, evidence)
    named = OTHER[:90][OTHER != "other"]
    assert by_id(after)[by_id(after, "source") != "spread"].equals(named)


def test_it_may_be_on_the_class_list_already(tmp_path):
    graph = prepare(tmp_path / "graph", classes=["red", "other", "green", "blue"])
    run = gr.run(graph, tmp_path / "run", "policy.budget=0", "policy.other=other", {"evidence.labels": OTHER[:30]})
    assert run.manifest.classes == graph.manifest.classes
    assert (by_id(run) == OTHER).mean() > 0.95
    with pytest.raises(ConfigError, match="nearly the class 'other'"):
        gr.run(graph, tmp_path / "typo", "policy.other=Other")
