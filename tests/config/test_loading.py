import json

import pytest
from omegaconf import OmegaConf

from graphreact_ray.config.loading import PRESETS, dump_config, load_config
from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError
from graphreact_ray.llm.backends import resolve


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
        (["laptop"], "Settings cannot be a list"),
        ("policy=paper", r"policy is a section, and cannot be 'paper'"),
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


TEXTS = ["no", "007", "1e5", "1_0", "2024-01-01", "${price}", "${oc.env:HOME}", "costs ${", "???", "a \\${b}"]


@pytest.mark.parametrize("text", TEXTS)
def test_text_stays_as_typed_in_every_layer(text, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"domain:\n  advice: {text}\n  examples:\n  - {text}\nselect.split: {text}\n")
    mapping = {"domain": {"advice": text, "examples": [text]}, "select.split": text}
    words = [f"domain.advice={text}", f"domain.examples={json.dumps([text])}", f"select.split={text}"]
    for layers in ([tmp_path / "mine.yaml"], [mapping], words):
        config = load_config({"domain.advice": "earlier"}, *layers, "policy.steps=2")
        assert (config.domain.advice, config.domain.examples, config.select.split) == (text, [text], text)
        (tmp_path / "stored.yaml").write_text(dump_config(config))
        assert load_config(tmp_path / "stored.yaml") == load_config(config) == config


def test_text_stays_as_typed_in_lists_tables_and_variants(tmp_path):
    assert load_config("source.text=007,no").source.text == ["007", "no"]
    (tmp_path / "mine.yaml").write_text(
        "evidence: {labels: {007: no}}\nsweep: {variants: {v1.0: {select: {split: 007, limit: 007}}}}"
    )
    config = load_config(tmp_path / "mine.yaml")
    assert config.evidence.labels == {"id": ["007"], "label": ["no"]}
    assert config.sweep.variants == {"v1.0": {"select": {"split": "007", "limit": 7}}}


def test_a_mapping_replaces_the_one_before_and_a_key_adds_to_it():
    earlier = {"llm.engine_args": {"outer": {"a": 1}, "kept": "${x}"}}
    assert load_config(earlier, {"llm.engine_args.outer": {"b": 2}}).llm.engine_args == {
        "outer": {"b": 2},
        "kept": "${x}",
    }
    assert load_config(earlier, "llm.engine_args.outer.b=2").llm.engine_args["outer"] == {"a": 1, "b": 2}
    assert earlier["llm.engine_args"]["outer"] == {"a": 1}


def test_a_dict_config_follows_its_references_except_in_prose():
    hydra = OmegaConf.create(
        {
            "k": 3,
            "name": "org/model",
            "graphreact": {
                "policy": {"neighbours": "${k}", "similar": "${.neighbours}"},
                "llm": {"model": "${name}", "engine_args": {"seed": "${k}"}},
                "train": {"fanouts": ["${k}", 2]},
                "select": {"split": "${nowhere}"},
                "domain": {"advice": "Mind ${k} and ${oc.env:HOME}.", "examples": ["\\${k}"]},
            },
        }
    )
    for layer in (hydra.graphreact, dict(hydra.graphreact)):
        config = load_config(layer, "policy.steps=2")
        assert (config.policy.neighbours, config.policy.similar, config.train.fanouts) == (3, 3, [3, 2])
        assert (config.llm.model, config.llm.engine_args, config.select.split) == (
            "org/model",
            {"seed": 3},
            "${nowhere}",
        )
        assert (config.domain.advice, config.domain.examples) == ("Mind ${k} and ${oc.env:HOME}.", ["${k}"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"select": {"limit": 0}}, r"select\.limit cannot be 0"),
        ({"select": {"limit": "${nowhere}"}}, r"select\.limit cannot be '\$\{nowhere\}'"),
        ({"select": {"limt": 1}}, r"Did you mean select\.limit"),
        ({"llm": {"model": "???"}}, r"llm\.model is \?\?\?"),
    ],
)
def test_a_dict_config_is_checked(values, message):
    with pytest.raises(ConfigError, match=message):
        load_config(OmegaConf.create(values))
