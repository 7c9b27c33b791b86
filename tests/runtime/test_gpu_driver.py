import pytest
import torch

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError
from graphreact_ray.llm.backends import build_engine
from graphreact_ray.runtime.gpu_driver import check_driver


def test_a_driver_too_old_for_torch_is_named_before_a_model_loads(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 550.54.15\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    assert check_driver() == "driver 550.54.15, CUDA 12.8"
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(ConfigError, match=r"550\.54\.15.*580 or later"):
        build_engine(LLMConfig(backend="transformers", model=str(tmp_path), gpus=1))
