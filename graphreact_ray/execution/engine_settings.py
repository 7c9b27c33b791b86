"""The engines' settings on the cluster at hand. What can be checked without a GPU is checked here."""

import logging

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.llm import backends
from graphreact_ray.models import revision_of
from graphreact_ray.runtime import cluster
from graphreact_ray.runtime.autoscaler import obtainable_gpus

logger = logging.getLogger(__name__)


def resolve_on_cluster(
    asked: LLMConfig, checkpoint: Checkpoint | None = None, only_chooses: bool = False, loads_model: bool = True
) -> LLMConfig:
    config = backends.resolve(asked, obtainable_gpus(), checkpoint, only_chooses)
    if loads_model and config.backend != "openai":
        config = config.replace(revision=revision_of(str(config.model), config.revision))
    is_small_by_default = not (asked.model or checkpoint) and config.model != backends.GPU_MODEL
    if is_small_by_default and config.gpus:
        logger.warning(
            "The model is the small %s, as vLLM is not in use. Install the gpu extra, or set llm.model.", config.model
        )
    elif is_small_by_default and asked.gpus is None and not cluster.is_private():
        logger.warning(
            "This cluster shows no GPUs, so the model is the small %s, on a CPU. "
            "If it can start GPU machines, add llm.gpus=1 to ask for them.",
            config.model,
        )
    return config
