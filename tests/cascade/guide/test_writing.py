"""The teacher writes the guide before its questions, and revises it after people's corrections."""

import logging

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.errors import RunError
from graphreact_ray.run.guide import Written
from tests.provider import PRICES, classes_to_write, items_of
from tests.reviewing import labels_of, read_rows, write_rows
from tests.scripted import ScriptedEngine
from tests.support import CLASSES

FEW = "policy.budget=12"


def guide_of(folder):
    return {row["label"]: (row["description"], row["examples"]) for row in read_rows(folder / "guide.csv")}


def guide_prompts(provider):
    return [body["messages"][0]["content"] for body in provider.billed if classes_to_write(body)]


def node_prompts(provider):
    return [body["messages"][0]["content"] for body in provider.billed if items_of(body)]


def test_it_is_written_first_shown_everywhere_and_paid_for_once(colours, provider, tmp_path):
    run = gr.run(colours, tmp_path / "run", provider.with_guide, PRICES, FEW)
    assert classes_to_write(provider.billed[0]) == CLASSES
    assert "- Thing n" in provider.prompts[0]
    assert guide_of(tmp_path / "run") == {name: (f"Things that look {name}.", f"a {name} cap") for name in CLASSES}
    assert all("- red: Things that look red." in text and "cap" not in text for text in node_prompts(provider))
    assert (run.metrics["llm_calls"], run.metrics["guide"]["llm_calls"]) == (len(provider.billed), 1)
    assert run.metrics["cost"] == pytest.approx(provider.bill)
    assert run.metrics["warnings"] == []
    gr.review(run, tmp_path / "review.html")
    assert "Things that look red." in (tmp_path / "review.html").read_text()

    run = gr.run(colours, run.folder, "policy.budget=20")
    gr.run(colours, run.folder, "llm.model=second", PRICES, "policy.budget=2")
    assert len(guide_prompts(provider)) == 1
    assert gr.Run.open(run.folder).metrics["cost"] == pytest.approx(provider.bill)
    gr.predict(run, colours, tmp_path / "next")
    gr.reclass(run, {"red": "warm"}, tmp_path / "renamed")
    assert guide_of(tmp_path / "next") == guide_of(tmp_path / "run")
    assert guide_of(tmp_path / "renamed")["warm"] == guide_of(tmp_path / "run")["red"]


def test_the_users_words_stay_and_a_complete_table_costs_nothing(colours, provider, tmp_path):
    table = {"label": CLASSES, "description": ["=Mine.", "", "Also mine."], "examples": ["", "x | y", "[n1] z"]}
    gr.run(colours, tmp_path / "run", provider.with_guide, FEW, {"evidence.descriptions": table})
    assert classes_to_write(provider.billed[0]) == CLASSES[:2]
    red, green, blue = guide_of(tmp_path / "run").values()
    assert (red, green, blue) == (
        ("'=Mine.", "a red cap"),
        ("Things that look green.", "x | y"),
        ("Also mine.", "[n1] z"),
    )
    again = gr.run(
        colours, tmp_path / "again", provider.with_guide, FEW, f"evidence.descriptions={tmp_path}/run/guide.csv"
    )
    assert len(guide_prompts(provider)) == 1
    assert guide_of(tmp_path / "again") == guide_of(tmp_path / "run")
    assert again.predictions() == gr.Run.open(tmp_path / "run").predictions()


def test_an_edit_in_place_is_given_back_and_is_never_lost(colours, provider, tmp_path, caplog):
    folder = tmp_path / "run"

    def edit(text):
        rows = read_rows(folder / "guide.csv")
        write_rows(folder / "guide.csv", [rows[0] | {"description": text}, *rows[1:]])

    gr.run(colours, folder, provider.with_guide, FEW)
    edit("Like a rose.")
    gr.run(colours, folder)
    assert "- red: Like a rose." in provider.prompts[-1]
    edit("Like a brick.")
    gr.run(colours, folder, {"evidence.descriptions": {"red": "Like a fire."}})
    assert guide_of(folder)["red"][0] == "Like a fire."
    assert "guide-edited.csv" in caplog.text
    assert read_rows(folder / "guide-edited.csv")[0]["description"] == "Like a brick."


def test_an_unusable_reply_leaves_the_names_alone_and_is_not_bought_again(colours, provider, tmp_path, caplog):
    provider.guide_line = lambda name, is_revision: f"{name}: I would rather not say."
    run = gr.run(colours, tmp_path / "run", provider.with_guide, FEW)
    assert "no usable description for 3 of 3 categories" in caplog.text
    assert set(guide_of(tmp_path / "run").values()) == {("", "")}
    assert run.predictions() == gr.run(colours, tmp_path / "plain", provider.settings, FEW).predictions()
    gr.run(colours, run.folder, "policy.budget=14")
    assert len(guide_prompts(provider)) == 1


@pytest.mark.parametrize(("cap", "is_written"), [(2000, False), (6000, True)])
def test_it_counts_against_the_cap(colours, provider, tmp_path, cap, is_written):
    run = gr.run(colours, tmp_path / "run", provider.with_guide, "policy.guide=true", f"policy.token_budget={cap}")
    assert len(guide_prompts(provider)) == is_written
    assert run.metrics["teachers"][0]["tokens"] == sum(len(text) // 4 + 10 for text in provider.prompts) <= cap
    assert run.metrics["teachers"][0]["answers"]


@pytest.mark.parametrize("fatal", ["save", "write_table"])
def test_a_stop_after_the_reply_buys_and_counts_nothing_twice(colours, provider, tmp_path, monkeypatch, fatal):
    def stop(*arguments):
        if provider.billed:
            raise RunError("stopped")

    with monkeypatch.context() as patch, pytest.raises(RunError, match="stopped"):
        if fatal == "save":
            patch.setattr(Written, "save", lambda *both, save=Written.save: stop() or save(*both))
        else:
            patch.setattr("graphreact_ray.cascade.guide.writing.write_table", stop)
        gr.run(colours, tmp_path / "run", provider.with_guide, PRICES, FEW)
    run = gr.run(colours, tmp_path / "run")
    assert len(guide_prompts(provider)) == 1
    assert guide_of(tmp_path / "run")["red"][1] == "a red cap"
    assert run.metrics["cost"] == pytest.approx(provider.bill)


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_thousand_classes_are_all_described_and_all_offered(provider, tmp_path, multi_label):
    classes = [f"k{number}" for number in range(1000)]
    nodes = {"id": list(range(30)), "text": [f"It is k{900 + number}." for number in range(30)]}
    graph = gr.prepare(nodes, tmp_path / "graph", classes=classes, embeddings=np.eye(30))
    provider.guide_line = lambda name, is_revision: f"{name} | All the things of this very particular kind. | a {name}"
    run = gr.run(graph, tmp_path / "run", provider.with_guide, "policy.budget=4", {"policy.multi_label": multi_label})
    assert all(description for description, _ in guide_of(tmp_path / "run").values())
    assert len(guide_prompts(provider)) == 63
    assert all(text.count("\n- k") == 1000 for text in node_prompts(provider))
    assert [row["label"] for row in run.answers().to_pylist()] == [
        f"k{900 + n}" for n in run.answers()["node_id"].to_pylist()
    ]


def test_it_is_off_by_default_for_a_local_model_and_where_answers_buy_more(colours, provider, tmp_path):
    class Writer(ScriptedEngine):
        async def answer(self, request):
            reply = await super().answer(request)
            reply.text = reply.text and " Some things. | a thing"
            return reply

    gr.run(colours, tmp_path / "all", provider.with_guide, "policy.budget=all", "select.limit=10")
    capped = gr.run(colours, tmp_path / "capped", provider.with_guide, "policy.token_budget=50000")
    assert not guide_prompts(provider)
    gr.learn(capped, dict.fromkeys(["n1", "n2", "n3", "n4"], "red"))
    assert gr.run(colours, capped.folder).metrics["guide"]["revisions"]
    assert gr.run(colours, tmp_path / "local", FEW, engine=Writer).metrics["guide"]["llm_calls"] == 0
    run = gr.run(colours, tmp_path / "local", "policy.guide=true", engine=Writer)
    assert set(guide_of(tmp_path / "local").values()) == {("Some things.", "a thing")}
    assert (run.metrics["guide"]["llm_calls"], len(run.annotations())) == (3, 12)


def test_an_estimate_counts_it(colours, provider, tmp_path):
    settings = provider.with_guide, PRICES, FEW
    assert gr.estimate(colours, *settings)["cost"] == pytest.approx(
        gr.run(colours, tmp_path / "run", *settings).metrics["cost"], rel=0.1
    )


def test_corrections_revise_the_confused_classes_once_and_the_users_words_stay(colours, provider, tmp_path, caplog):
    mine = {"evidence.descriptions": {"red": "Mine."}}
    run = gr.run(colours, tmp_path / "run", provider.with_guide, mine, "policy.budget=60")
    answers = {row["node_id"]: row["label"] for row in run.answers().to_pylist()}
    reds, blues = ([node for node, label in answers.items() if label == name] for name in ("red", "blue"))
    gr.learn(run, {blues[0]: "blue"})
    gr.run(colours, run.folder)
    assert len(guide_prompts(provider)) == 1

    rows = [{"id": reds[0], "label": "green", "note": "Rust counts as green."}]
    gr.learn(run, write_rows(tmp_path / "corrections.csv", rows))
    with caplog.at_level(logging.INFO, "graphreact_ray"):
        run = gr.run(colours, run.folder)
    assert f"Thing {reds[0]}. It is red. => green (you said: red) Their note: Rust counts" in guide_prompts(provider)[1]
    assert {name: text for name, (text, _) in guide_of(tmp_path / "run").items()} == {
        "red": "Mine. Also: People mean more by red.",
        "green": "People mean more by green.",
        "blue": "Things that look blue.",
    }
    assert "from 'Things that look green.' to 'People mean more by green.'" in caplog.text
    assert [each["label"] for each in run.metrics["guide"]["revisions"]] == ["red", "green"]
    assert "- green: People mean more by green." in provider.prompts[-1]

    asked = len(provider.billed)
    gr.run(colours, run.folder)
    assert len(provider.billed) == asked
    gr.run(colours, run.folder, {"evidence.descriptions": {"red": "New."}})
    assert guide_of(tmp_path / "run")["red"][0] == "New."


def test_an_audit_never_reaches_the_guide(colours, provider, tmp_path):
    run = gr.run(colours, tmp_path / "run", provider.with_guide, "policy.budget=60")
    gr.review(run, tmp_path / "audit.csv", count=30, audit=True)
    wrong = dict(zip(CLASSES, np.roll(CLASSES, 1), strict=True))
    labels, audited = labels_of(run), read_rows(tmp_path / "audit.csv")
    rows = [row | {"label": wrong[labels[row["id"]]], "note": "SECRET"} for row in audited]
    gr.learn(run, write_rows(tmp_path / "audit.csv", rows))
    gr.run(colours, run.folder)
    assert len(guide_prompts(provider)) == 1

    node = next(node for node in labels if node not in {row["id"] for row in audited})
    gr.learn(run, {node: wrong[labels[node]]})
    gr.run(colours, run.folder)
    assert guide_prompts(provider)[1].count(" => ") == 1
    assert not any("SECRET" in text for text in provider.prompts)
