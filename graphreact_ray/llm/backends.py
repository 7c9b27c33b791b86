"""Choosing and building the engine that the settings ask for."""

from collections.abc import Callable
from importlib.util import find_spec

from graphreact_ray.config import LLMConfig
from graphreact_ray.encoder.checkpoint import Checkpoint, model_identity
from graphreact_ray.llm.protocol import Engine

EngineFactory = Callable[[LLMConfig], Engine]
CPU_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPU_MODEL = "Qwen/Qwen2.5-7B-Instruct"


def resolve(config: LLMConfig, cluster_gpus: float) -> LLMConfig:
    """Fill in the settings whose defaults depend on the hardware."""
    gpus = config.gpus if config.gpus is not None else (config.tensor_parallel if cluster_gpus else 0)
    backend = config.backend
    if backend == "auto":
        backend = "vllm" if gpus and find_spec("vllm") else "transformers"
    serious = bool(gpus) and backend == "vllm"
    if config.checkpoint:  # Actors need an absolute path.
        checkpoint = Checkpoint.open(config.checkpoint)
        place = checkpoint.folder.path() if checkpoint.folder.is_local else config.checkpoint
        config = config.replace(checkpoint=place, model=config.model or checkpoint.manifest.base_model)
    resolved: LLMConfig = config.replace(
        backend=backend,
        gpus=gpus,
        model=model_identity(config.model or (GPU_MODEL if serious else CPU_MODEL)),
        max_replicas=config.max_replicas or max(config.min_replicas, int(cluster_gpus / gpus) if gpus else 1),
        concurrency=config.concurrency or (512 if serious else 32),
    )
    return resolved


def build_engine(config: LLMConfig) -> Engine:
    if config.backend == "vllm":
        from graphreact_ray.llm.vllm_engine import VLLMEngine

        return VLLMEngine(config)
    from graphreact_ray.llm.transformers_engine import TransformersEngine

    return TransformersEngine(config)
