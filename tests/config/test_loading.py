import pytest

from graphreact_ray.config.keys import FIELDS
from graphreact_ray.config.layers import PRESETS
from graphreact_ray.config.loading import dump_config, load_config
from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError
from graphreact_ray.llm.backends import resolve
from tests.support import ROOT


@pytest.mark.parametrize("preset", sorted(path.stem for path in PRESETS.glob("*.yaml")))
def test_every_preset_loads_and_survives_a_round_trip(preset, tmp_path):
    config = load_config(preset)
    (tmp_path / "config.yaml").write_text(dump_config(config))
    assert load_config(tmp_path / "config.yaml") == config != load_config()


def test_later_layers_win(tmp_path):
    (tmp_path / "mine.yaml").write_text("policy: {steps: 2, similar: 7}\nllm.engine_args: {seed: 1}\n")
    config = load_config("paper", tmp_path / "mine.yaml", "policy.steps=3", "llm.engine_args.block_size=64")
    assert (config.policy.steps, config.policy.similar, config.policy.neighbours) == (3, 7, 4)
    assert config.llm.engine_args == {"seed": 1, "block_size": 64}


@pytest.mark.parametrize("text", ["no", "007", "a: b", "2024-01-01"])
def test_text_stays_as_typed(text):
    assert load_config(f"select.split={text}").select.split == text


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("select.limt=3", r"Did you mean select\.limit"),
        ("backend=vllm", r"Did you mean llm\.backend"),
        ("select.limit=0", r"select\.limit cannot be 0"),
        ("llm.backend=vlm", "'vllm'"),
        ("lapotp", "presets are: .*laptop"),
    ],
)
def test_mistakes_are_explained(layer, message):
    with pytest.raises(ConfigError, match=message):
        load_config(layer)


@pytest.mark.parametrize("text", ["a: [1\nb: 2", "- a list", "llm: !!python/object/apply:os.getpid []", "llm: 3"])
def test_a_bad_file_is_named(tmp_path, text):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(ConfigError, match=r"bad\.yaml"):
        load_config(tmp_path / "bad.yaml")


def test_defaults_follow_the_hardware():
    laptop = resolve(LLMConfig(), 0)
    assert (laptop.backend, laptop.gpus, laptop.max_replicas) == ("transformers", 0, 1)
    rack = resolve(LLMConfig(backend="vllm", tensor_parallel=2), 8)
    assert (rack.gpus, rack.max_replicas, rack.concurrency) == (2, 4, 512)


def test_every_setting_is_in_the_manual():
    manual = (ROOT / "docs" / "configuration.md").read_text()
    assert [key for key in FIELDS if f"`{key}`" not in manual] == []
