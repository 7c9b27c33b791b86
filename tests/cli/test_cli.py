import json
import os
import re
import subprocess
import sys

import pytest

import graphreact_ray as gr
from graphreact_ray.cli import job, main
from graphreact_ray.config.keys import FIELDS
from graphreact_ray.runtime.console import plain
from tests.support import colour_source


def test_prepare_then_info(tmp_path, capsys):
    source = colour_source(tmp_path / "source", 30)
    assert main(["prepare", "graph.shards=3", str(source), "--out", str(tmp_path / "a=b"), "-c", "laptop"]) == 0
    capsys.readouterr()
    assert main(["info", str(tmp_path / "a=b"), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["nodes"], facts["shards"]) == (30, 3)
    assert main(["info", str(tmp_path / "a=b")]) == 0
    assert "red; green; blue" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("info nowhere", "graphreact prepare"),
        ("run nowhere --out x policy.nme=paper", "Did you mean policy.name"),
        ("run nowhere --out x limit=3", "Did you mean select.limit"),
        ("run nowhere --out x --budget 200", "write policy.budget=VALUE"),
        ("run nowhere --out x --token-budget=9", "write policy.token_budget=VALUE"),
        ("run nowhere --out x --import nothing.py", "Cannot import nothing.py"),
        ("run nowhere --out x stray", "Unexpected argument stray"),
    ],
)
def test_mistakes_get_one_line(words, message, capsys):
    assert main(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_info_describes_a_run_and_help_shows_settings_that_exist(fresh_run, capsys):
    gr.learn(fresh_run, {"n1": "red"})
    assert main(["info", str(fresh_run.folder), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["finished"], facts["nodes"], facts["annotations"]) == (True, 400, {"the table (person)": 1})
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    shown = set(re.findall(r"(?m)^  (\w+\.\w+)", capsys.readouterr().out))
    assert {"policy.budget", "llm.model", "evidence.labels"} < shown < FIELDS.keys()


def test_a_job_names_its_places_with_keys(capsys):
    assert job("run", ["--config=products"], argv=["out=x", "select.limit=3", "graph=nowhere"]) == 1
    assert "nowhere is not a graph" in capsys.readouterr().err


def test_escapes_do_not_reach_the_terminal():
    assert plain("a\x1b[2J\x9b\u202eb\né") == "a\\x1b[2J\\x9b\\u202eb\né"


@pytest.mark.slow
def test_a_ray_that_does_not_start_gets_a_message(colours, tmp_path):
    too_long = tmp_path / ("x" * 100)  # for the path of a socket
    command = [sys.executable, "-m", "graphreact_ray", "run", str(colours.folder), "--out", tmp_path / "run"]
    done = subprocess.run(command, env=os.environ | {"RAY_TMPDIR": str(too_long)}, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "error: Ray did not start on this machine" in done.stderr
