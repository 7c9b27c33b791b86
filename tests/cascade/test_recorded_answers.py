"""Answers are paid for once: a run keeps them, and other runs replay them."""

import itertools
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest

import graphreact_ray as gr
from benchmarks.accuracy import replay
from graphreact_ray.cli import main
from graphreact_ray.errors import ConfigError, InputError, RunError
from tests.scripted import ScriptedEngine, read_log
from tests.support import real_source

RECORDED = "policy.teacher=recorded"


@pytest.fixture(scope="module")
def paid(colours, tmp_path_factory):
    return gr.run(colours, tmp_path_factory.mktemp("paid"), "policy.budget=40", engine=ScriptedEngine)


def test_a_run_keeps_its_answers_through_new_evidence(paid, colours, tmp_path):
    folder = shutil.copytree(paid.folder.path(), tmp_path / "run")
    examples = {"label": ["red"], "description": [""], "examples": ["thing n7"]}
    evidence = {"evidence.labels": {"n1": "red", "n2": "red"}, "evidence.descriptions": examples}
    run = gr.run(colours, folder, "policy.budget=40", evidence, engine=partial(ScriptedEngine, log=tmp_path / "log"))
    assert (read_log(tmp_path / "log"), run.answers(), run.metrics["scored"]) == ([], paid.answers(), 118)
    assert run.predictions()["probabilities"] != paid.predictions()["probabilities"]
    smaller = gr.run(colours, folder, "policy.budget=0", dict.fromkeys(evidence))
    assert (smaller.predictions(), smaller.metrics["llm_calls"]) == (paid.predictions(), 40)
    with pytest.raises(InputError, match=r"domain\.label was 'topic'"):
        gr.run(colours, folder, "policy.budget=50", "domain.label=colour", engine=ScriptedEngine)
    assert gr.Run.open(folder).metrics == smaller.metrics


@pytest.mark.slow
def test_a_run_with_no_answers_takes_any_correction(paid, colours, tmp_path):
    with pytest.raises(RunError, match="Every question failed"):
        gr.run(colours, tmp_path, "policy.budget=3", "llm.model=typo", engine=partial(ScriptedEngine, fails_on="It"))
    assert gr.run(colours, tmp_path, "policy.budget=0", "select.limit=9").metrics["nodes"] == 9
    corrected = ("policy.budget=40", "llm.model=null", "select.limit=null")
    assert gr.run(colours, tmp_path, *corrected, engine=ScriptedEngine).predictions() == paid.predictions()


def test_an_earlier_run_is_replayed_with_no_llm(paid, colours, tmp_path):
    run = gr.run(colours, tmp_path, RECORDED, f"evidence.answers={paid.folder}", "policy.budget=25")
    assert (len(run.answers()), run.metrics["llm_calls"], run.spec.config.llm.model) == (25, 0, None)
    run = gr.run(colours, tmp_path, RECORDED, {"evidence.answers": paid}, "policy.budget=99")
    assert run.answers() == paid.answers()
    assert run.predictions(["label", "probabilities", "source"]) == paid.predictions(
        ["label", "probabilities", "source"]
    )
    assert "1. recorded" in gr.explain(run, run.answers()["node_id"][0].as_py())


def test_beside_an_llm_recorded_answers_are_free_and_not_asked_again(paid, colours, tmp_path):
    settings = (f"evidence.answers={paid.folder}", "policy.budget=5")
    run = gr.run(colours, tmp_path, *settings, engine=ScriptedEngine)
    assert (len(run.answers()), run.metrics["llm_calls"]) == (45, 5)


def test_a_table_of_answers_may_have_confidences(colours, tmp_path):
    (tmp_path / "a.csv").write_text("ID;Label;Confidence\nn3;blue;0,1\nn1;red;\nn2;;1\nn1;red;1\n")
    answers = gr.run(colours, tmp_path / "run", RECORDED, f"evidence.answers={tmp_path}/a.csv").answers().to_pydict()
    assert (answers["node_id"], answers["label"]) == (["n1", "n3"], ["red", "blue"])
    np.testing.assert_allclose(answers["probabilities"], [[1, 0, 0], [0.3, 0.3, 0.4]], atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("n1,red,85", "row 2: the confidence '85' is not a number from 0 to 1"),
        ("n1,red,high", "row 2: the confidence 'high'"),
        ("n1,red,1\nn1,blue,1", "row 3: 'n1' already has another label"),
        ("n1,,1", "holds no answer"),
    ],
)
def test_a_bad_table_of_answers_is_named(colours, tmp_path, rows, message):
    (tmp_path / "a.csv").write_text(f"id,label,confidence\n{rows}\n")
    with pytest.raises(InputError, match=f"a.csv.*{message}"):
        gr.run(colours, tmp_path / "run", RECORDED, f"evidence.answers={tmp_path}/a.csv")


def test_a_recorded_teacher_needs_answers(colours, tmp_path):
    with pytest.raises(ConfigError, match=r"needs evidence\.answers"):
        gr.run(colours, tmp_path, RECORDED)


def test_warnings_reach_the_console_the_metrics_and_the_report(colours, tmp_path, capsys):
    (tmp_path / "a.csv").write_text("id,label\n" + "".join(f"n{node},red\n" for node in range(120)))
    run = tmp_path / "run"
    assert main(["run", str(colours.folder), "--out", str(run), RECORDED, f"evidence.answers={tmp_path}/a.csv"]) == 0
    gr.report(run, tmp_path / "report.html")
    metrics = " ".join(gr.Run.open(run).metrics["warnings"])
    for text in (capsys.readouterr().err, metrics, (tmp_path / "report.html").read_text()):
        assert "all but ignored" in text
        assert "Nearly all answers name one category" in text


def test_a_right_teacher_wins_over_an_english_embedder_on_german_texts(embed, tmp_path):
    things = {
        "Bücher": "Roman Krimi Gedichtband Lexikon Erzählung Ratgeber",
        "Spielzeug": "Puppe Kreisel Bauklötze Kuscheltier Eisenbahn Brettspiel",
        "Garten": "Rasenmäher Gießkanne Spaten Heckenschere Blumenerde Schubkarre",
        "Musik": "Geige Klavier Trommel Schallplatte Flöte Liederheft",
    }
    endings = ["für Anfänger", "als Geschenk", "in guter Qualität", "zum halben Preis", "aus zweiter Hand"]
    rows = [
        (f"{thing} {ending}", label)
        for label, names in things.items()
        for thing, ending in itertools.product(names.split(), endings)
    ]
    nodes = pd.DataFrame(rows, columns=["text", "label"]).rename_axis("id").reset_index()
    vectors = embed(list(nodes["text"]))
    graph = gr.prepare(nodes, tmp_path, "embedding.made_supplied=true", classes=list(things), embeddings=vectors)
    assert replay(graph, nodes)[0] > 0.95 > 0.6 > replay(graph, nodes, budget=0)[0]


@pytest.mark.slow
def test_a_middling_real_teacher_gives_better_and_honest_labels_than_none(tmp_path):
    """Its answers stand, so 2,000 of them are no better than 200: the teacher is less accurate than the student."""
    source = real_source("cora")
    graph = gr.prepare(source, tmp_path)
    answers = pd.read_parquet(source / "answers.parquet").query("model == 'gpt-4o'")
    accuracies, errors = np.array([replay(graph, answers, budget) for budget in (0, 200, 2000)]).T
    assert accuracies[0] + 0.02 < accuracies[1:].min()
    assert errors.max() < 0.1
