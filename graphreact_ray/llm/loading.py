"""Loading a transformers model."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.models import pretrained


def is_encoder_decoder(config: LLMConfig) -> bool:
    return bool(pretrained(AutoConfig, config).is_encoder_decoder)


def load_model(config: LLMConfig, kind: Any = AutoModelForCausalLM, **options: Any) -> Any:
    """The model on this process's GPU if it has one. The default is half precision there, and float32 on a CPU.

    For int8 it is float32 on a CPU, which an engine then quantises.
    """
    on_gpu = torch.cuda.is_available() and config.gpus != 0 and config.dtype != "int8"
    dtype = config.dtype
    if dtype in ("auto", "int8"):
        dtype = "float32" if not on_gpu else "bfloat16" if torch.cuda.is_bf16_supported() else "float16"
    model = pretrained(kind, config, dtype=dtype, **options)
    return model.to("cuda" if on_gpu else "cpu").eval()
