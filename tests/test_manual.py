"""The manual is true: its commands run, its links lead somewhere, and the settings that it names exist."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.config.keys import FIELDS, is_section
from graphreact_ray.config.reference import MAIN, with_tables
from tests import provider as scripted
from tests.support import MODEL, ROOT

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TASKS = ["../README", "sources", "running", "classes", "reviewing", "judging", "growing"]


def blocks(page, language):
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", (ROOT / page).read_text())
    return [text for kind, text in found if kind == language]


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if not line.startswith("#")]


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "examples/shop/README.md"]:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], (page, anchor)


def test_the_tables_of_settings_are_those_of_the_schema():
    page = (ROOT / "docs/settings.md").read_text()
    assert page == with_tables(page), "Run python -m graphreact_ray.config.reference docs/settings.md"
    assert [key for key in FIELDS if not re.search(rf"(?m)^\| [^|]*`{key}[`=]", page)] == []
    assert len(set(MAIN)) == 20


def test_every_setting_that_is_named_exists():
    named = {key for page in MANUAL for key in re.findall(r"(?<![\w/.])[a-z]+\.[a-z_]+(?![\w(])", page.read_text())}
    keys = {key for key in named if is_section(key.partition(".")[0]) and not key.endswith((".json", ".data", ".init"))}
    assert keys - FIELDS.keys() == {"policy.code"}  # That is a value of run.allow_change.


def test_the_cluster_jobs_have_valid_settings():
    jobs = [words for page in MANUAL for words in commands(page) if words[:3] == ["ray", "job", "submit"]]
    assert len(jobs) == 3
    for words in jobs:
        assert all((ROOT / word).exists() for word in words if word.endswith(".py"))
        gr.load_config(words[words.index("-c") + 1], *(word for word in words if re.match(r"\w+\.\w+=", word)))


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(ROOT / "examples/scipy_functions/write_tables.py")


@pytest.fixture(scope="module")
def truth(example):
    return {name: category for name, category, _ in example["functions"]()}


def shape(line):
    """A line of output without its figures, and with only the last part of each path."""
    return " ".join(re.sub(r"/\S*/", "", re.sub(r"\d[\d,.]*", "0", line)).split())


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows_and_keeps_its_promise(cluster, truth, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", "".join(blocks("docs/tutorial.md", "sh"))],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "RAY_ADDRESS": cluster.address},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    printed = set(map(shape, (done.stdout + done.stderr).splitlines()))
    shown = "".join(blocks("docs/tutorial.md", "")).splitlines()
    # Another CPU rounds the LLM differently, which may change one piece of advice and its command, or a warning.
    assert len([line for line in shown if shape(line) not in printed]) <= 3, done.stdout
    labels = pd.read_csv(tmp_path / "labels.csv", keep_default_na=False).query("accepted")
    assert len(labels) > len(truth) / 2
    assert (labels["label"] == labels["node_id"].map(truth)).mean() > 0.88


@pytest.fixture
def endpoint(cluster, example, truth, tmp_path, monkeypatch):
    """The tutorial's source, graph and run in the current folder, and the settings of a scripted LLM."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scripted, "colours_in", lambda text: [truth.get(text.partition(".")[0], "Signals")])
    example["write_tables"](tmp_path / "source")
    with scripted.serving() as provider:
        settings = [f"{key}={value}" for key, value in provider.settings.items()]
        gr.run(gr.prepare("source", "graph"), "run", *settings)
        yield settings


def answer_the_page(words, truth):
    """Stand in for the person, who saves a table under the page's name. The same round is written as that table."""
    page = Path(words[words.index("--out") + 1])
    table = page.with_suffix(".csv")
    assert main([str(table) if word == str(page) else word for word in words]) == 0
    rows = pd.read_csv(table, dtype=str, keep_default_na=False)
    rows.assign(label=rows["id"].map(truth)).to_csv(table, index=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", TASKS)
def test_a_pages_commands_run(name, endpoint, truth):
    page = f"docs/{name}.md"
    for table in blocks(page, "csv"):
        Path("changes.csv").write_text(table)
    given = [words[1:] for words in commands(page) if words[0] == "graphreact"]
    assert given
    for words in given:
        if words[0] == "classes":
            words += [f"llm.model={MODEL}", "policy.budget=4"]
        elif "policy.classes=classes.csv" in words:  # The scripted LLM does not know the proposed names.
            words += ["policy.budget=0"]
        elif words[0] in ("run", "estimate", "sweep"):  # The page's own settings come later, and so prevail.
            has_a_model = words[2:4] == ["--out", "run"]
            words[2:2] = [each for each in endpoint if not (has_a_model and each.startswith("llm.model"))]
        if words[0] == "learn" and not Path(words[2]).exists():  # The audit had settled its promise.
            assert words[2] == "batch.csv"
            continue
        assert main(words) == 0, words
        if words[0] == "review" and words[1] == "run" and Path(words[-1]).exists():
            answer_the_page(words, truth)
    if name == "growing":
        names = {"gr": gr, "texts": ["A filter"], "dataset": gr.Run.open("run").to_dataset()}
        exec("".join(blocks(page, "python")), names)
        assert names["student"].label(["Design a digital filter"]) == ["Signals"]


@pytest.mark.slow
def test_the_python_page_and_the_training_page_run(endpoint, truth, tmp_path):
    from tests.training.models import tiny_model

    names = {}
    exec(blocks("docs/python.md", "python")[0], names)
    assert len(names["labels"]) == len(truth)
    train, use = (words[1:] for words in commands("docs/training.md"))
    quick = [f"llm.model={tiny_model(tmp_path / 'model')}", "train.steps=1", "train.encoder_steps=1"]
    assert (main([*train, *quick]), main([*use, "calibration.nodes=0"])) == (0, 0)
