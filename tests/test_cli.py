import json

import pytest

from graphreact_ray.cli import job, main
from graphreact_ray.runtime.console import plain
from tests.support import colour_source


def test_prepare_then_info(cluster, tmp_path, capsys):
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
        ("run nowhere --out x stray", "Unexpected argument stray"),
    ],
)
def test_mistakes_get_one_line(words, message, capsys):
    assert main(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_job_names_its_places_with_keys(capsys):
    assert job("run", ["--config=products"], argv=["out=x", "select.limit=3", "graph=nowhere"]) == 1
    assert "nowhere is not a graph" in capsys.readouterr().err


def test_escapes_do_not_reach_the_terminal():
    assert plain("a\x1b[2J\x9b\u202eb\né") == "a\\x1b[2J\\x9b\\u202eb\né"
