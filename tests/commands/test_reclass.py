"""`reclass`, on generated clusters. True labels stand in for the person. The benchmark `class_lists` is real."""

import json
import shutil
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from tests.growing import NODES, TRUTH, by_id, prepare
from tests.reviewing import exported, filled_review, read_rows
from tests.scripted import ScriptedEngine, read_log
from tests.support import CLASSES

COARSE = TRUTH.replace("grey", "red")  # what is said while grey is not on the list
SPLIT = {"old": ["red", "red"], "new": ["red", "grey"]}
ADDITION = {"old": [""], "new": ["grey"]}


def reviewed(run, file, truth, **options):
    gr.learn(run, filled_review(run, file, truth, itemgetter("id"), **options))
    return [row["id"] for row in read_rows(file)]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("graph"), NODES.assign(label=COARSE.to_numpy()), CLASSES)


@pytest.fixture(scope="module")
def paid(graph, tmp_path_factory):
    """A run with answers, a review and an audit."""
    folder = tmp_path_factory.mktemp("paid")
    run = gr.run(graph, folder / "run", "policy.teacher=recorded", {"evidence.answers": COARSE[:100]})
    reviewed(run, folder / "review.csv", COARSE)
    reviewed(run, folder / "audit.csv", COARSE, audit=True, count=80)
    return run


def test_a_rename_and_a_merge_keep_the_labels_the_annotations_and_the_audit(paid, tmp_path):
    moves = {"red": "=warm", "green": "cool", "blue": "cool"}
    pd.DataFrame({"old": ["RED", "green", "blue"], "new": moves.values()}).to_csv(tmp_path / "changes.csv")
    before = paid.predictions()
    assert main(["reclass", str(paid.folder), str(tmp_path / "changes.csv"), "--out", str(tmp_path / "new")]) == 0
    new = gr.Run.open(tmp_path / "new")
    assert by_id(new).equals(by_id(paid).replace(moves)) and paid.predictions() == before
    kept = ["node_id", "by", "kind", "time", "classes"]
    assert new.annotations(kept) == paid.annotations(kept)
    assert (new.metrics["audit"]["nodes"], new.metrics["accuracy"]) == (80, paid.metrics["accuracy"])
    assert exported(new, tmp_path, 0.9)["accepted"].mean() > 0.8
    assert by_id(gr.predict(new, paid.graph(), tmp_path / "later")).equals(by_id(new))


@pytest.mark.parametrize("changes", [SPLIT, ADDITION], ids=["split", "addition"])
def test_an_old_label_does_not_rule_out_a_new_class_and_the_next_review_settles_it(paid, tmp_path, changes):
    new = gr.reclass(paid, changes, tmp_path / "new")
    assert new.metrics["audit"] is None and len(new.annotations()) == len(paid.annotations())
    said_red = by_id(paid, "source").eq("person") & COARSE.eq("red")
    assert not exported(new, tmp_path, 0.9)["accepted"][said_red].any()
    assert "before the categories changed" in gr.explain(new, said_red.idxmax())
    asked = reviewed(new, tmp_path / "review.csv", TRUTH)
    assert COARSE[asked].eq("red").mean() > 0.8
    assert (by_id(new) == TRUTH).mean() > 0.95 and (by_id(new) == TRUTH)[said_red].mean() > 0.9
    with pytest.raises(InputError, match="before the classes were changed"):
        gr.learn(new, Path(str(paid.folder)).with_name("review.csv"))


def test_a_split_that_is_merged_again_gives_people_their_labels_back(paid, tmp_path):
    back = gr.reclass(gr.reclass(paid, SPLIT, tmp_path / "split"), {"grey": "red"}, tmp_path / "back")
    by_person = by_id(paid, "source") == "person"
    assert by_id(back)[by_person].equals(COARSE[by_person]) and (by_id(back, "confidence")[by_person] == 1).all()


def test_the_nodes_of_a_dropped_class_are_asked_about_first(paid, tmp_path):
    new = gr.reclass(paid, {"old": ["blue"], "new": [None]}, tmp_path / "new")
    assert (
        set(by_id(new)) == {"red", "green"} and not by_id(new, "source")[TRUTH == "blue"].isin(["person", "llm"]).any()
    )
    gr.review(new, tmp_path / "review.csv")
    assert {TRUTH[row["id"]] for row in read_rows(tmp_path / "review.csv")} == {"blue"}


def test_the_next_budget_goes_to_what_is_open_and_the_bill_stays(graph, tmp_path):
    run = partial(gr.run, graph, engine=partial(ScriptedEngine, log=tmp_path / "asked"))
    settings = ("policy.teacher=direct", "calibration.nodes=0", "price.prompt=1000")
    first = run(tmp_path / "run", *settings, "policy.budget=40")
    new = gr.reclass(first, SPLIT, tmp_path / "new")
    assert new.metrics["cost"] == first.metrics["cost"] > 0 and len(read_log(tmp_path / "asked")) == 40
    run(new.folder, *settings, "policy.budget=50")
    assert [text in ("It is red.", "It is grey.") for *_, text in read_log(tmp_path / "asked")[40:]] == [True] * 10
    offers = [json.loads(classes) for classes in new.annotations()["classes"].to_pylist()]
    assert ["grey" in offer for offer in offers] == [False] * 40 + [True] * 10


def test_one_that_is_killed_at_any_write_is_finished_by_the_same_command(paid, tmp_path, monkeypatch):
    whole, write = gr.reclass(paid, SPLIT, tmp_path / "whole"), Folder.write_json
    for last in ("classes.json", "descriptions.json", "run.json", "student.json", "metrics.json"):

        def dying(folder, name, *rest, last=last):
            if name == last:
                raise KeyboardInterrupt
            write(folder, name, *rest)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Folder, "write_json", dying)
            gr.reclass(paid, SPLIT, tmp_path / "new")
    new = gr.reclass(paid, SPLIT, tmp_path / "new")
    assert np.allclose(*(np.stack(by_id(run, "probabilities")) for run in (new, whole)))
    with pytest.raises(InputError, match="holds another run"):
        gr.reclass(paid, ADDITION, tmp_path / "new")


def test_another_list_is_refused_where_there_are_annotations(graph, paid, tmp_path):
    copy = shutil.copytree(str(paid.folder), tmp_path / "copy")
    with pytest.raises(InputError, match="graphreact reclass"):
        gr.run(graph, copy, "policy.budget=0", {"policy.classes": [*CLASSES, "grey"]})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("rde,warm", r"row 2: 'rde' is not a class of the run\. Did you mean 'red'"),
        ("red,warm\nred,", "row 3: 'red' is both dropped and kept"),
        (",blue", "row 2: 'blue' is a class already"),
        ("red,Blue", "both 'Blue' and 'blue'"),
        ("red,\ngreen,", "would leave 1 class"),
        ("red,(none)", "row 2: give a name"),
        ("", "has no change"),
    ],
)
def test_a_bad_change_is_named_and_writes_nothing(paid, tmp_path, rows, message):
    (tmp_path / "changes.csv").write_text(f"old,new\n{rows}\n")
    with pytest.raises(InputError, match=message):
        gr.reclass(paid, tmp_path / "changes.csv", tmp_path / "new")
    assert not (tmp_path / "new").exists()
