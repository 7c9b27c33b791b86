from collections import Counter

import pytest

import graphreact_ray as gr
from tests.support import MODEL

pytestmark = pytest.mark.vllm


def test_by_default_a_group_is_a_cached_prefix_and_is_checked(colours, tmp_path):
    settings = {"llm.backend": "vllm", "llm.model": MODEL, "llm.threads": 1, "policy.budget": 8, "policy.sure": 1}
    run = gr.run(colours, tmp_path, settings, "domain.label=colour")
    reasons = Counter(run.answers(["stop_reason"])["stop_reason"].to_pylist())
    assert "in_group" not in reasons and 1 <= reasons["second_look"] <= 2
    steps = run.traces().to_pandas()
    assert steps.query("action == 'group'")["output"].str.contains("Most of them are about").sum() == 8
    questions = steps.query("action == 'predict' and round == 1")
    assert questions["cached_tokens"].sum() > questions["prompt_tokens"].sum() / 3
