"""Several labels a node, through the whole loop, on generated clusters. True tags stand in for the person."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

import graphreact_ray as gr
from graphreact_ray.errors import ConfigError, InputError
from tests.provider import serving
from tests.reviewing import exported, read_rows, write_rows
from tests.tagged import NODES, TAGS, TRUTH, fill_in, prepare, tags_of


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("graph"))


@pytest.fixture(scope="module")
def reviewed(graph, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviewed")
    run = gr.run(graph, folder / "run", "policy.budget=0")
    gr.learn(run, fill_in(run, folder / "review.csv", count=60))
    return run


@pytest.fixture
def run(reviewed, tmp_path):
    return gr.Run.open(shutil.copytree(str(reviewed.folder), tmp_path / "run"))


@pytest.mark.parametrize("form", ["parquet", "jsonl", "printed lists", "joined"])
def test_a_source_gives_the_same_tags_in_every_form(tmp_path, form):
    nodes = pd.DataFrame({"id": list("abcd"), "text": "x", "labels": [["y", "it's"], ["y"], [], None]})
    np.save(tmp_path / "embeddings.npy", np.eye(4))
    if form == "parquet":
        nodes.to_parquet(tmp_path / "nodes.parquet")
    elif form == "jsonl":
        nodes.to_json(tmp_path / "nodes.jsonl", orient="records", lines=True)
    else:
        cells = ["y | it's|y", "y|", "(none)", ""] if form == "joined" else nodes["labels"]
        nodes.assign(labels=cells).to_csv(tmp_path / "nodes.csv", index=False)
    graph = gr.prepare(tmp_path, tmp_path / "graph")
    assert (graph.manifest.classes, graph.column("tag").to_pylist()) == (["it's", "y"], [[1, 0], [1], [], None])


def test_a_review_teaches_and_the_run_is_scored_by_micro_f1(reviewed):
    rows = reviewed.to_pandas().set_index("node_id")
    by_person = rows["source"] == "person"
    assert by_person.sum() == 60 and tags_of(rows)[by_person].equals(TRUTH[by_person])
    assert [next(iter(tags), "") for tags in rows["labels"]] == rows["label"].fillna("").tolist()
    said, true = tags_of(rows)[~by_person], TRUTH[~by_person]
    f1 = 2 * sum(map(len, map(set.intersection, said, true))) / sum(map(len, [*said, *true]))
    assert reviewed.metrics["micro_f1"] == pytest.approx(f1) and f1 > 0.85


def test_an_audit_promises_tags_and_is_reported(run, tmp_path):
    before = tags_of(run.to_pandas().set_index("node_id"))
    gr.learn(run, fill_in(run, tmp_path / "audit.csv", audit=True, count=120))
    rows = exported(run, tmp_path, 0.85).query("source != 'person'")
    assert tags_of(rows).combine(tags_of(rows, "unsure_labels"), set.union).equals(before[rows.index])
    accepted = rows.query("accepted").explode("labels")["labels"]
    assert len(accepted) > len(rows) / 2 and np.mean([tag in TRUTH[node] for node, tag in accepted.items()]) >= 0.85
    gr.report(run, tmp_path / "report.html")
    assert f"micro F1 {run.metrics['audit']['micro_f1']:.3f}" in (tmp_path / "report.html").read_text()


def test_of_an_export_only_the_corrected_tags_are_learned(run, tmp_path):
    gr.export(run, tmp_path / "labels.csv")
    rows = read_rows(tmp_path / "labels.csv")
    several = [row for row in rows if row["source"] == "spread" and "|" in row["labels"]]
    several[0]["labels"], several[1]["labels"] = "BLUE | red|green|=grey", ""
    several[2]["labels"] = "|".join(reversed(several[2]["labels"].lstrip("'").split("|")))
    assert gr.learn(run, write_rows(tmp_path / "labels.csv", rows))["new_labels"] == 2
    tags = tags_of(run.to_pandas().set_index("node_id"))
    assert [tags[row["node_id"]] for row in several[:2]] == [set(TAGS), set()]


@pytest.mark.parametrize(("cell", "message"), [("red|rde", "row 1.*'rde'.*'red'"), ("red|(none)", "is unclear")])
def test_a_bad_cell_is_named(reviewed, cell, message):
    with pytest.raises(InputError, match=message):
        gr.learn(reviewed, {"n1": cell})


def test_predict_and_the_saved_student_give_tags(graph, reviewed, tmp_path):
    later = gr.predict(reviewed, graph, tmp_path / "later")
    assert later.predictions(["labels"]) == reviewed.predictions(["labels"])
    batch = gr.student(reviewed, tmp_path / "student")(NODES[["embedding"]])
    assert np.mean([set(tags) == true for tags, true in zip(batch["labels"], TRUTH, strict=True)]) > 0.7


def test_tags_are_merged_and_split(reviewed, tmp_path):
    new = gr.reclass(reviewed, {"old": ["green", "blue", "red", "red"], "new": ["cool", "cool", "a", "b"]}, tmp_path)
    by_person = reviewed.to_pandas().set_index("node_id")["source"] == "person"
    for true, tags in zip(TRUTH[by_person], tags_of(new.to_pandas().set_index("node_id"))[by_person], strict=True):
        assert ("cool" in tags, bool(tags & {"a", "b"})) == (bool(true & {"green", "blue"}), "red" in true)


class Tagger:
    """It names the tags that a text holds, and then none."""

    in_driver = True

    def __init__(self, llm):
        pass

    async def answer(self, request):
        text = re.search(r"Text: (.*)", request.prompt.text)[1]
        scores = [9.0 * (choice in text) for choice in request.choices[:-1]]
        return gr.Reply(scores=log_softmax([*scores, 4.5]))


def test_a_teacher_names_one_tag_after_another(graph, tmp_path):
    run = gr.run(graph, tmp_path, "policy.name=direct", "select.limit=30", "calibration.nodes=0", engine=Tagger)
    tags = tags_of(run.to_pandas().set_index("node_id"))
    assert tags.equals(TRUTH[tags.index]) and run.metrics["failed"] == 0


def test_an_endpoint_teaches_tags(graph, tmp_path):
    with serving() as provider:
        settings = (provider.settings, "llm.batch=true", "policy.teacher=direct", "policy.budget=30")
        answers = gr.run(graph, tmp_path, *settings).answers().to_pandas().set_index("node_id")["label"]
    assert [set(label.split("|")) - {"(none)"} for label in answers] == TRUTH[answers.index].tolist()


def test_recorded_tags_teach_and_one_label_a_node_can_be_asked_for(graph, tmp_path):
    answers = {"evidence.answers": TRUTH[:150].map(list), "policy.teacher": "recorded"}
    assert gr.run(graph, tmp_path / "taught", answers).metrics["micro_f1"] > 0.9
    single = gr.run(graph, tmp_path / "single", "policy.budget=0", "policy.multi_label=false")
    assert "labels" not in single.predictions().column_names
    with pytest.raises(ConfigError, match=r"policy\.other and policy\.levels do not apply"):
        gr.run(graph, tmp_path / "other", "policy.other=other")
