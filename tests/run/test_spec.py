"""What a run stores of its spec, and which differences a resume sees."""

import json
import typing

import pytest

import graphreact_ray as gr
from graphreact_ray.config.roles import Role
from graphreact_ray.config.schema import ServerKey
from graphreact_ray.run.spec import ROLES, Digests, RunSpec


def spec_of(*settings, **digests):
    return RunSpec(gr.load_config(*settings), Digests(graph="abc", **digests))


def stored(spec):
    return RunSpec.from_record(json.loads(json.dumps(spec.record())))


def test_a_stored_spec_equals_the_one_that_was_stored_and_holds_no_secret():
    secret = {"llm.engine_args": {"hf_token": "SECRET", "seed": 1}, "domain.examples": ["007"]}
    spec = spec_of("policy.budget=all", "prompts.node_chars=300", secret, classes="def", templates={"predict": "123"})
    assert "SECRET" not in json.dumps(spec.record())
    assert stored(spec).record() == spec.record()
    assert spec.differences_from(stored(spec)) == []


@pytest.mark.parametrize(
    ("setting", "role"),
    [
        ("select.seed=3", Role.RUN),
        ("policy.other=misc", Role.RUN),
        ("policy.steps=9", Role.TEACHER),
        ("domain.label=colour", Role.TEACHER),
        ("domain.advice=Be brief", Role.RELABEL),
        ("llm.backend=vllm", Role.SERVER),
        ("llm.dtype=float32", Role.MANNER),
        ("policy.budget=7", Role.REFIT),
        ("policy.max_cost=2", Role.RELABEL),
        ("llm.concurrency=3", None),
        ("policy.levels=>", None),
        ("evidence.labels=moved.csv", None),
    ],
)
def test_a_difference_has_the_role_of_its_field(setting, role):
    found = [(each.key, each.role) for each in spec_of(setting).differences_from(stored(spec_of()))]
    assert found == ([(setting.partition("=")[0], role)] if role else [])


def test_a_setting_that_an_earlier_release_lacked_is_never_compared():
    record = {key: value for key, value in spec_of().record().items() if key != "policy.steps"}
    earlier = stored(RunSpec.from_record(record))
    later = spec_of("policy.steps=9")
    assert later.differences_from(earlier) == []
    assert later.with_values_of(earlier, ROLES).config.policy.steps == 9


def test_the_user_may_allow_a_change_of_just_those_settings_that_name_the_server():
    assert set(typing.get_args(ServerKey)) == {key for key, role in ROLES.items() if role is Role.SERVER}
