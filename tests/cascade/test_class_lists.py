"""A run's own class list, and a proposed one. `python -m benchmarks class_lists` measures those on real graphs."""

import re

import pandas as pd
import pytest
from sklearn.metrics import adjusted_mutual_info_score

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.errors import InputError
from graphreact_ray.run.class_list import read_class_list
from tests.growing import KINDS, TRUTH, by_id, prepare
from tests.reviewing import read_rows
from tests.scripted import ScriptedEngine
from tests.support import MODEL


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("graph"), classes=None)


def listed(path, text):
    path.write_text(text)
    return read_class_list(gr.load_config({"policy.classes": str(path)}))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "# colours\nred, dark\n\n=blue\n"),
        ("classes.csv", "red, dark\r\n=blue\r\n"),
        ("classes.csv", 'label\n"red, dark"\n\'=blue\n'),
        ("classes.txt", "\ufeffLabel;Description;nodes\nred, dark;;3\n;;\n=blue;;4\n"),
        ("classes.csv", '```csv\nlabel,description\n"red, dark",\n=blue,\n```\n'),
        ("classes.jsonl", '{"label": "red, dark"}\n{"label": "=blue"}\n'),
    ],
)
def test_a_list_is_read_in_every_form(tmp_path, name, text):
    assert listed(tmp_path / name, text).names == ["red, dark", "=blue"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,description\na,\n,x\nb,", "row 3: the class has no name"),
        ("a\nb\na", "row 3.*row 1"),
        ("a", "two"),
        ("thing,description\na,x\nb,y", "no column for `label`"),
    ],
)
def test_a_bad_list_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        listed(tmp_path / "classes.csv", text)


def test_the_list_belongs_to_the_run(graph, tmp_path):
    with pytest.raises(InputError, match="graphreact classes"):
        gr.run(graph, tmp_path / "run")
    run = gr.run(graph, tmp_path / "run", "policy.budget=0", {"policy.classes": KINDS[:2]})
    gr.run(graph, run, "policy.budget=0", {"policy.classes": KINDS})
    gr.run(graph, run, "policy.budget=0")
    assert (by_id(gr.predict(run, graph, tmp_path / "later")) == TRUTH).mean() > 0.95


class Namer(ScriptedEngine):
    async def answer(self, request):
        if isinstance(request, gr.Choose):
            return await super().answer(request)
        return gr.Reply(
            f"**Common topic:** {re.search('|'.join(KINDS), request.prompt.text)[0]} things.", None, 100, 0, 3
        )


def test_a_run_on_the_proposed_list_finds_the_clusters(graph, tmp_path):
    rows = gr.classes(graph, tmp_path / "classes.csv", engine=Namer)
    assert {row["label"] for row in rows} == {f"{kind.title()} things" for kind in KINDS}
    assert sum(int(row["nodes"]) for row in read_rows(tmp_path / "classes.csv")) == len(TRUTH)
    edited = pd.read_csv(tmp_path / "classes.csv").assign(label=list("wxyz"), description="")
    run = gr.run(graph, tmp_path / "run", "policy.budget=0", {"policy.classes": edited})
    assert adjusted_mutual_info_score(TRUTH, by_id(run)) > 0.9  # The examples alone carry the classes.


def test_typical_words_stand_in_beyond_the_budget(graph, tmp_path):
    rows = gr.classes(graph, tmp_path / "some.csv", "policy.budget=2", count=4, engine=Namer)
    assert [row["label"].endswith("things") for row in rows] == [True, True, False, False]
    assert (
        main(["classes", str(graph.folder), "--out", str(tmp_path / "none.csv"), "--count=4", "policy.budget=0"]) == 0
    )
    assert {row["label"].lower().split(",")[0] for row in read_rows(tmp_path / "none.csv")} == set(KINDS)


@pytest.mark.slow
def test_a_real_model_proposes_a_list_and_gives_tags_from_it(cluster, graph, tmp_path):
    rows = gr.classes(graph, tmp_path / "classes.csv", f"llm.model={MODEL}", "policy.budget=12", count=4)
    settings = {"policy.classes": str(tmp_path / "classes.csv"), "policy.multi_label": True, "llm.model": MODEL}
    run = gr.run(graph, tmp_path / "run", settings, "policy.budget=4")
    said = {tag for label in run.answers()["label"].to_pylist() for tag in label.split("|")}
    assert run.metrics["cascade"]["answered"] == 4 and said <= {"(none)", *(row["label"] for row in rows)}
