import subprocess
import sys

import pytest

from graphreact_ray.errors import ConfigError
from graphreact_ray.llm.protocol import Passage
from graphreact_ray.reasoning.ports import Node
from tests.reasoning.fakes import follow


@pytest.mark.parametrize(
    ("settings", "actions"),
    [
        ((), "think topological semantic think refine think refine think refine predict"),
        (("policy.steps=1",), "think topological semantic predict"),
        (("policy.steps=2", "policy.topological=false"), "think semantic think refine predict"),
        (("policy.steps=2", "policy.semantic=false", "policy.refine=false"), "think topological think predict"),
        (("policy.steps=2", "policy.think=false"), "topological semantic refine predict"),
        (("policy.steps=1", "policy.corpus=x", "policy.semantic=false"), "think topological search predict"),
        (("policy.steps=1", "policy.probe=true"), "predict think predict topological predict semantic predict"),
        (("policy.name=direct",), "predict"),
        (("policy.name=cot", "policy.samples=2"), "think predict think predict"),
    ],
)
def test_each_action_can_be_switched(settings, actions):
    answer, steps, requests = follow("policy.name=paper", *settings)
    assert [step.action for step in steps] == actions.split()
    assert len(requests) == len(steps)
    assert answer.probabilities.argmax() == 1


def test_each_step_reads_the_one_before():
    _, steps, requests = follow("policy.name=paper", "policy.steps=2", "policy.neighbours=2", "policy.similar=3")
    first, near, like, second, refined, _ = steps
    assert (near.retrieved, like.retrieved) == (["near0", "near1"], ["like0", "like1", "like2"])
    assert "Near 1" in requests[1].prompt.text
    assert all(step.output in requests[3].prompt.text for step in (first, near, like))
    assert second.output in requests[4].prompt.text
    assert refined.output in requests[5].prompt.text
    assert near.output not in requests[5].prompt.text


def test_an_isolated_node_spends_no_call_on_neighbours():
    _, steps, requests = follow("policy.name=paper", node=Node(0, "alone", "", ""))
    assert (steps[1].action, steps[1].retrieved, len(requests)) == ("topological", [], 9)


def test_the_bias_is_subtracted():
    answer, _, _ = follow("policy.name=direct", bias=(0, 0, -9))
    assert answer.probabilities.argmax() == 2
    assert answer.probabilities.sum() == pytest.approx(1)


def test_shared_text_comes_first_in_every_prompt():
    _, _, requests = follow("policy.name=paper", "products")
    assert all("- red\n- green\n- blue\n" in request.prompt.parts[0] for request in requests)
    assert all(request.prompt.parts[0].startswith("You sort products") for request in requests)


def test_node_text_is_never_a_template():
    _, _, (request,) = follow("policy.name=direct", node=Node(0, "x", "", "{{ 7 * 7 }} {% if %} \ufdd1\ufdd2end"))
    assert Passage("{{ 7 * 7 }} {% if %} end") in request.prompt.parts


def test_users_replace_a_template(tmp_path):
    (tmp_path / "predict.jinja").write_text("Pick from {{ classes | join('/') }}: {{ text }}\n{{ reply }}Surely\n")
    _, _, (request,) = follow("policy.name=direct", f"prompts.folder={tmp_path}")
    assert (request.prompt.text, request.prompt.reply_start) == (
        "Pick from red/green/blue: A pea. It is green.",
        "Surely",
    )


@pytest.mark.parametrize(
    "source", ["{{ txet }}", "a\n{% if %}", "{{ text.__class__.__mro__ }}", "{% include 'nope' %}"]
)
def test_a_bad_template_is_named(tmp_path, source):
    (tmp_path / "think.jinja").write_text(source)
    with pytest.raises(ConfigError, match=r"(think|nope)\.jinja"):
        follow(f"prompts.folder={tmp_path}")


def test_reasoning_imports_no_ray_torch_or_vllm():
    code = "import sys, graphreact_ray.reasoning.policies; print({'ray', 'torch', 'vllm', 'faiss'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_samples_are_drawn_with_different_seeds():
    _, _, requests = follow("policy.name=cot", "policy.samples=3")
    assert len({request.seed for request in requests[::2]}) == 3
    assert {request.temperature for request in requests[::2]} == {0.7}


def test_probes_change_no_answer():
    plain, probed = (follow("policy.name=paper", f"policy.probe={probe}")[0] for probe in ("false", "true"))
    assert (plain.probabilities == probed.probabilities).all()
