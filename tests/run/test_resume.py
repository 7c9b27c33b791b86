"""What a resume must match, and what may be stored."""

import pytest

import graphreact_ray as gr
from graphreact_ray.config.loading import dump_config
from graphreact_ray.models import revision_of
from graphreact_ray.reasoning.code_digest import code_digest
from graphreact_ray.reasoning.policies import POLICIES
from tests.scripted import ScriptedEngine
from tests.support import MODEL

ENGINE = {"llm.model": MODEL, "llm.backend": "vllm", "llm.revision": "a" * 40}
POLICY = """
LIMIT = 2
def helper(trajectory): return trajectory.topological(LIMIT)
async def policy(trajectory): return await trajectory.predict([await helper(trajectory)])
"""


def policy_from(source):
    exec(source, scope := {"__name__": "mine"})
    return scope["policy"]


@pytest.fixture
def resume(unlabelled, tmp_path, monkeypatch):
    """Gives `run` again on a run that holds answers from a policy of the user's."""

    def run(changes=None, source=POLICY):
        monkeypatch.setitem(POLICIES, "mine", policy_from(source))
        settings = ("policy.teacher=mine", "policy.budget=5", ENGINE, changes or {})
        return gr.run(unlabelled[0], tmp_path / "run", *settings, engine=ScriptedEngine)

    assert len(run().answers()) == 5
    return run


def test_another_teacher_is_refused_unless_it_is_allowed(resume):
    for key, value in (("llm.backend", "transformers"), ("llm.revision", "b" * 40)):
        with pytest.raises(gr.GraphReActError, match=f"{key} was"):
            resume({key: value})
    with pytest.raises(gr.GraphReActError, match=r"policy\.code was"):
        resume(source=POLICY.replace("topological", "semantic"))
    assert resume().manifest.changes == []
    (told,) = resume({"llm.backend": "transformers", "run.allow_change": ["llm.backend"]}).manifest.changes
    assert "'vllm'" in told


def test_what_is_left_open_stays_as_it_began(resume):
    llm = resume(dict.fromkeys(ENGINE)).spec.config.llm
    assert [llm.model, llm.backend, llm.revision] == list(ENGINE.values())


def test_a_policys_digest_follows_its_helpers_and_constants_but_not_its_layout():
    digest = code_digest(policy_from(POLICY))
    assert code_digest(policy_from(f"# A comment\n{POLICY}\nUNUSED = 1".replace(": ", ":\n    "))) == digest
    for old, new in (("= 2", "= 3"), ("topological", "semantic"), ("([await", "([''] + [await")):
        assert code_digest(policy_from(POLICY.replace(old, new))) != digest


def test_a_revision_is_a_commit_or_the_digest_of_a_folder(tmp_path):
    assert len(commit := revision_of(MODEL)) == 40
    assert revision_of(MODEL, commit) == commit
    (tmp_path / "model.safetensors").write_bytes(b"a" * 100)
    before = revision_of(str(tmp_path))
    (tmp_path / "README.md").write_text("Notes")
    assert revision_of(str(tmp_path)) == before
    (tmp_path / "model.safetensors").write_bytes(b"a" * 99 + b"b")
    assert revision_of(str(tmp_path), before) != before


@pytest.mark.parametrize("key", ["sk-proj-Zx81", "gsk_4kQz9TbW2", "hf_" + "QzXw" * 8, "AKIA" + "Q7" * 8])
def test_a_key_in_place_of_its_variable_is_refused_and_not_repeated(key):
    with pytest.raises(gr.GraphReActError, match="may be the key itself") as raised:
        gr.load_config(f"llm.api_key_env={key}")
    assert key not in str(raised.value)


def test_no_credential_is_stored_with_the_settings():
    settings = {"evidence.labels": "s3://me:SEC/RET@bucket/a@b.csv?region=eu&secret_key=SECRET"}
    settings |= {"source.mirror": "https://SECRET@host/files", "llm.engine_args": {"hf_token": "SECRET", "seed": 1}}
    settings |= {"llm.request_args": {"headers": {"x-api-key": "SECRET"}, "max_tokens": 9}}
    stored = dump_config(gr.load_config(settings))
    assert "SEC" not in stored
    assert all(kept in stored for kept in ("s3://bucket/a@b.csv?region=eu", "seed: 1", "max_tokens: 9"))
