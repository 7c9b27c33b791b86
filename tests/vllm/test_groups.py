import subprocess
import sys
from collections import Counter

import pytest

import graphreact_ray as gr
from tests.support import MODEL, colour_source

pytestmark = pytest.mark.vllm


def test_by_default_a_group_is_a_cached_prefix_and_is_checked(tmp_path):
    gr.prepare(colour_source(tmp_path / "source"), tmp_path / "graph")
    command = [sys.executable, "-m", "graphreact_ray", "run", tmp_path / "graph", "--out", tmp_path / "run"]
    command += ["llm.backend=vllm", f"llm.model={MODEL}", "llm.threads=1", "policy.budget=8", "policy.sure=1"]
    subprocess.run([*command, "domain.label=colour"], check=True)  # Its Ray stays out of this process.
    run = gr.Run.open(tmp_path / "run")
    reasons = Counter(run.answers(["stop_reason"])["stop_reason"].to_pylist())
    assert "in_group" not in reasons and 1 <= reasons["second_look"] <= 2
    steps = run.traces().to_pandas()
    assert steps.query("action == 'group'")["output"].str.contains("Most of them are about").sum() == 8
    questions = steps.query("action == 'predict' and round == 1")
    assert questions["cached_tokens"].sum() > questions["prompt_tokens"].sum() / 3
