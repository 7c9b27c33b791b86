"""A second command starts from the run's settings, and gives only what changes."""

import logging

import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.pipeline.request import policy_of, read_request
from graphreact_ray.run.settings import StoredSettings, compute_settings
from graphreact_ray.storage import Folder
from tests.reviewing import labels_of
from tests.support import free_port

ENDPOINT = {"llm.backend": "openai", "llm.base_url": "http://127.0.0.1:9/v1", "llm.api_key_env": "KEY_A"}
PAID = ENDPOINT | {"llm.model": "strong", "price.prompt": 2, "price.generated": 8, "policy.max_cost": 3}


def by_people(run):
    return (run.to_pandas()["source"] == "person").sum()


@pytest.fixture
def begun(unlabelled, truth, tmp_path, monkeypatch):
    """A run whose evidence came in files with relative paths. Later commands are given in another folder."""
    (files := tmp_path / "files").mkdir()
    monkeypatch.chdir(files)
    table = pd.DataFrame({"id": list(truth), "label": list(truth.values())})
    table[:20].to_csv("labels.csv", index=False)
    table[20:80].assign(confidence=0.9).to_csv("answers.csv", index=False)
    (files / "descriptions.csv").write_text("label,description\nred,Like a rose\n")
    evidence = [f"evidence.{name}={name}.csv" for name in ("labels", "answers", "descriptions")]
    run = gr.run(unlabelled[0], tmp_path / "run", *evidence, "policy.teacher=recorded", "policy.budget=40")
    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize("lost", [None, "files", "run/settings.json"])
def test_evidence_stays_also_if_its_files_have_gone_or_the_run_has_only_its_config(unlabelled, begun, tmp_path, lost):
    before = labels_of(begun)
    if lost:
        Folder(tmp_path).delete(lost)
    run = gr.run(unlabelled[0], begun.folder, "run.retry_failed=true")
    assert (labels_of(run), by_people(run), len(run.answers())) == (before, 20, 40)
    assert run.store.descriptions() == {"red": "Like a rose"}
    assert "run.retry_failed" not in StoredSettings.of(run.store).last


def test_a_change_is_told_and_null_drops_a_setting(unlabelled, begun, caplog):
    caplog.set_level(logging.INFO, "graphreact_ray")
    run = gr.run(unlabelled[0], begun.folder, gr.load_config("policy.budget=50"))
    assert (by_people(run), len(run.answers())) == (20, 50)
    assert "Changed: policy.budget=50, which was 40" in caplog.messages
    assert any(line.startswith("Kept from the run: policy.teacher=recorded") for line in caplog.messages)
    gr.run(unlabelled[0], begun.folder, "evidence.labels=null", "evidence.descriptions=null", "domain.advice=null")
    run = gr.run(unlabelled[0], begun.folder)
    assert (by_people(run), run.store.descriptions(), run.store.config().domain.advice) == (0, {}, "")


def test_a_refused_command_changes_no_setting(unlabelled, begun):
    with pytest.raises(InputError, match=r"select\.limit was"):
        gr.run(unlabelled[0], begun.folder, "select.limit=30")
    assert gr.run(unlabelled[0], begun.folder).metrics["nodes"] == 400


def test_a_corrected_confidence_counts(unlabelled, begun, tmp_path):
    path = tmp_path / "files" / "answers.csv"
    pd.read_csv(path, dtype=str).assign(confidence=0.2).to_csv(path, index=False)
    run = gr.run(unlabelled[0], begun.folder)
    assert run.answers()["confidence"].to_pylist() == pytest.approx([0.2 + 0.8 / 4] * 40)
    assert len(run.metrics["teachers"]) == 1
    assert len(gr.run(unlabelled[0], begun.folder).annotations()) == 20 + 2 * 40


def test_a_class_table_stays_with_its_descriptions(unlabelled, tmp_path):
    table = pd.DataFrame({"label": unlabelled[0].manifest.classes, "description": list("abcd")})
    table.to_csv(path := tmp_path / "classes.csv", index=False)
    before = gr.run(unlabelled[0], tmp_path / "run", f"policy.classes={path}", "policy.budget=0").store.descriptions()
    path.unlink()
    assert gr.run(unlabelled[0], tmp_path / "run").store.descriptions() == before != {}
    assert gr.run(unlabelled[0], tmp_path / "run", "policy.classes=null").store.descriptions() == {}


def test_a_reclassed_run_keeps_the_settings_and_the_labels(unlabelled, begun, tmp_path):
    new = gr.reclass(begun, {"red": "rose"}, tmp_path / "new")
    run = gr.run(unlabelled[0], new.folder)
    assert (by_people(run), len(run.answers()), run.store.descriptions()) == (20, 40, {"rose": "Like a rose"})


@pytest.fixture
def planned(unlabelled, begun):
    """For a run that has had a local model, and then a paid one."""
    by_model = {"small": {"llm.model": "small", "llm.concurrency": 16}, "strong": PAID}
    StoredSettings(last=PAID | {"policy.budget": 500}, model="strong", by_model=by_model).save(begun.folder)
    return lambda *settings: read_request(unlabelled[0], *settings, out=begun.folder).config


def test_the_cap_the_prices_and_the_endpoint_stay(planned):
    assert planned("run.retry_failed=true") == planned(PAID, "policy.budget=500", "run.retry_failed=true")
    assert (planned().policy.max_cost, planned("policy.max_cost=null").policy.max_cost) == (3, None)


def test_another_model_takes_the_endpoint_and_the_cap_but_needs_its_own_prices(planned):
    with pytest.raises(ConfigError, match="needs prices for dearer"):
        planned("llm.model=dearer")
    config = planned("llm.model=dearer", "price.prompt=20", "price.generated=80")
    assert (config.llm.base_url, config.policy.max_cost, config.policy.budget) == (ENDPOINT["llm.base_url"], 3, 500)


def test_an_earlier_model_gets_its_own_settings_back_and_a_key_stays_with_its_endpoint(planned):
    llm = planned("llm.model=small", "policy.max_cost=null").llm
    assert (llm.backend, llm.base_url, llm.concurrency) == ("auto", None, 16)
    assert planned("llm.backend=null", "policy.max_cost=null").llm == gr.Config().llm
    assert planned("llm.base_url=http://127.0.0.1:8/v1").llm.api_key_env == "OPENAI_API_KEY"


def test_a_model_that_is_named_is_asked_after_a_command_that_asked_none(unlabelled, begun, tmp_path):
    for run in (begun, gr.run(unlabelled[0], tmp_path / "unasked", "policy.budget=0")):
        assert policy_of(read_request(unlabelled[0], ENDPOINT, "llm.model=strong", out=run.folder).config.policy)


def test_later_commands_go_to_the_runs_cluster_while_it_is_there(cluster, begun, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)  # as in a new process
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    for address, expected in ((cluster.address, cluster.address), (f"127.0.0.1:{free_port()}", None)):
        StoredSettings(last={"ray.address": address}).save(begun.folder)
        assert compute_settings(begun.store).ray.address == expected


def test_a_key_stays_with_its_endpoint_also_before_any_answer():
    inherited = StoredSettings(last=PAID, model="strong").inherited({"llm.base_url": "http://127.0.0.1:8/v1"}, False)
    assert ("llm.api_key_env" in inherited, inherited["price.prompt"]) == (False, 2)


def test_ids_may_come_from_a_generator(unlabelled, tmp_path):
    def ids():
        return {"select.ids": (f"n{number}" for number in range(30))}

    run = gr.run(unlabelled[0], tmp_path / "run", "policy.budget=0", ids())
    assert run.metrics["nodes"] == gr.predict(run, unlabelled[0], tmp_path / "new", ids()).metrics["nodes"] == 30
