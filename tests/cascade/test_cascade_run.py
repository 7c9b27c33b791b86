import os
from functools import partial

import pytest

import graphreact_ray as gr
from graphreact_ray.errors import InputError
from tests.scripted import ScriptedEngine, read_log
from tests.support import CLASSES


@pytest.fixture(scope="module")
def cascade(colours, tmp_path_factory):
    """Node n1 is given a label that is not its own, and the engine fails on the nodes whose number starts with 2."""
    folder = tmp_path_factory.mktemp("cascade")
    truth = gr.run(colours.folder, folder / "free", "policy.budget=0").predictions()["label"].to_pylist()
    wrong = CLASSES[CLASSES.index(truth[1]) - 1]
    (folder / "known.csv").write_text(f"id;label\nn1;{wrong}\n")
    settings = ("policy.budget=40", f"evidence.labels={folder}/known.csv")
    engine = partial(ScriptedEngine, log=folder / "asked", fails_on="Thing n2")
    return gr.run(colours.folder, folder / "run", *settings, engine=engine), settings, folder, wrong


def test_the_llm_sees_its_budget_and_every_node_gets_a_label(cascade):
    run, _, folder, wrong = cascade
    rows, seen = run.predictions().to_pylist(), len(read_log(folder / "asked"))
    assert [row["node_id"] for row in rows] == [f"n{i}" for i in range(120)]
    assert sum(bool(row["answer"]) for row in rows) == seen == run.metrics["llm_calls"] == len(run.traces())
    assert seen + sum(bool(row["error"]) for row in rows) == 40 > seen
    assert (rows[1]["label"], rows[1]["stop_reason"], run.metrics["scored"], run.metrics["failed"]) == (
        wrong,
        "known_label",
        119,
        0,
    )
    assert run.metrics["accuracy"] > 0.9
    assert run.metrics["cascade"]["llm_trust"] > 0.5
    assert gr.Run.open(folder / "free").metrics["llm_calls"] == 0


def test_a_spread_label_is_explained(cascade):
    run = cascade[0]
    node = next(row["node_id"] for row in run.predictions().to_pylist() if row["stop_reason"] == "spread")
    text = gr.explain(run.folder, node)
    assert all(words in text for words in ("The classifier chose", "from its text alone", "] Thing n", " -> "))


def test_a_resume_asks_nothing_again_and_a_retry_asks_only_what_failed(cascade, colours):
    run, settings, folder, _ = cascade
    before, mended = run.predictions(), partial(ScriptedEngine, log=folder / "again")
    for lost in ("predictions/part-000003.parquet", "metrics.json"):
        run.folder.delete(lost)
    assert gr.run(colours.folder, run.folder, *settings, engine=mended).predictions() == before
    assert read_log(folder / "again") == []
    after = gr.run(colours.folder, run.folder, *settings, "run.retry_failed=true", engine=mended)
    assert (after.metrics["llm_calls"], len(read_log(folder / "again"))) == (40, len(before["error"].drop_null()))
    said = after.annotations().to_pandas().query("kind == 'model'")
    assert (said["label"].count(), said["error"].count()) == (40, len(before["error"].drop_null()))
    assert set(said["by"]) == {after.spec.config.llm.model}
    (folder / "known.csv").write_text("id,label\nn2,red\n")
    rows = gr.run(colours.folder, run.folder, *settings, engine=mended).to_pandas()
    assert list(rows["node_id"][rows["stop_reason"] == "known_label"]) == ["n2"]


@pytest.mark.parametrize(
    ("row", "message"), [("n999,red", "no node has the id 'n999'"), ("n1,rde", "Did you mean 'red'")]
)
def test_bad_evidence_is_named(colours, tmp_path, row, message):
    (tmp_path / "known.csv").write_text(f"id,label\nn0,red\n{row}\n")
    with pytest.raises(InputError, match=f"known.csv, row 3: .*{message}"):
        gr.run(colours.folder, tmp_path / "run", f"evidence.labels={tmp_path}/known.csv")


def test_estimate_foretells_a_run(cascade, colours):
    guess = gr.estimate(
        colours.folder,
        "policy.budget=40",
        {"evidence.labels": {"n1": "red"}},
        "estimate.nodes=10",
        "price.prompt=1000",
        engine=ScriptedEngine,
    )
    used = cascade[0].metrics
    assert (guess["nodes"], guess["llm_calls"]) == (120, 40)
    assert guess["prompt_tokens"] == pytest.approx(used["prompt_tokens"] * 40 / used["llm_calls"], rel=0.15)
    assert guess["cost"] == pytest.approx(guess["prompt_tokens"] / 1000, abs=1e-3)
    assert not [name for name in os.listdir(colours.folder.path()) if "estimate" in name]
