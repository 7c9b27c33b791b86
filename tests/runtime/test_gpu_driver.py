import pytest
import torch

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError
from graphreact_ray.llm.backends import build_engine
from graphreact_ray.runtime import cluster
from graphreact_ray.runtime.gpu_driver import can_use_gpus, check_driver


def test_a_driver_too_old_for_torch_is_named_before_a_model_loads(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 550.54.15\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    assert check_driver() == "driver 550.54.15, CUDA 12.8"
    assert can_use_gpus()
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(ConfigError, match=r"550\.54\.15.*580 or later"):
        build_engine(LLMConfig(backend="transformers", model=str(tmp_path), gpus=1))
    assert not can_use_gpus()  # so a laptop's own Ray offers no GPU, and its job runs on the CPU


@pytest.mark.parametrize(("kind", "usable"), [("M2-Pro", 0), ("M1", 0), ("M60", 1), ("A100", 1)])
def test_apple_silicon_is_no_gpu(kind, usable, monkeypatch):
    node = {"Alive": True, "Resources": {"CPU": 8, "GPU": 1, f"accelerator_type:{kind}": 1}}
    monkeypatch.setattr("ray.nodes", lambda: [node])
    assert cluster.gpus() == usable
