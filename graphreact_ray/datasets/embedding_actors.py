"""Who embeds: the driver, an actor on each machine's CPUs, or actors on GPUs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from graphreact_ray.datasets.work import Work
from graphreact_ray.embedders.embedder import STATIC, Embedder
from graphreact_ray.errors import logger
from graphreact_ray.runtime import cluster, streaming
from graphreact_ray.runtime.autoscaler import obtainable_gpus
from graphreact_ray.runtime.connection import is_on_its_own
from graphreact_ray.runtime.gpu_driver import has_driver
from graphreact_ray.storage import Folder

# Assumed for the default embedder. They only decide how many GPU machines to ask for.
_NODES_A_GPU_SECOND = 3000
_NODES_A_CPU_SECOND = 100
_FEW_TEXTS = 10_000  # No GPU is looked for.
_CORES_AN_ACTOR = 8


def gpus_for(texts: int, work: Work) -> float:
    """For each actor."""
    asked = work.config.embedding.gpus
    if asked is not None:
        return asked
    if not work.on_cluster and (texts <= _FEW_TEXTS or (is_on_its_own(work.config.ray) and not has_driver())):
        return 0
    work.join_cluster()
    is_slow_on_cpus = texts / _NODES_A_CPU_SECOND / max(1, cluster.cpus()) > _start_seconds(work)
    return min(1, obtainable_gpus() if is_slow_on_cpus else cluster.gpus())


def embed_parts(names: list[str], texts: int, folder: Folder, settings: dict[str, Any], work: Work) -> Iterator[int]:
    """Store the vectors of each part beside its texts, and yield how many it had."""
    config = work.config.embedding
    suits_gpus = settings.get("precision") != "int8" and not settings["model"].startswith(STATIC)
    gpus = gpus_for(texts, work) if suits_gpus else 0
    if not (gpus or config.replicas or work.on_cluster):
        return map(_committer(names, folder, settings, None, "cpu"), range(len(names)))
    work.join_cluster()
    if gpus:
        seconds = texts / _NODES_A_GPU_SECOND
        useful = cluster.worth_having(int(cluster.gpus() / gpus), seconds, _start_seconds(work))
    else:
        useful = sum(-(-slots // _CORES_AN_ACTOR) for slots in cluster.task_slots().values())
    actors = min(len(names), config.replicas or useful)
    if gpus:
        spelled = cluster.spell_seconds(seconds)
        logger.info(f"Plan: embedding is about {spelled} of one GPU's work. GPU actors: {actors}")
    # Ray hides no card from an actor that asks for none.
    make = partial(_committer, names, folder, settings, cluster.threads_for(actors), None if gpus else "cpu")
    return streaming.map_on_actors(make, len(names), actors, gpus, work.config.run)


def _committer(
    names: list[str], folder: Folder, settings: dict[str, Any], threads: int | None, device: str | None
) -> Callable[[int], int]:
    embedder = Embedder(settings, threads, device)

    def commit(number: int) -> int:
        texts = folder.read_arrow(f"{names[number]}.arrow")["text"].to_pylist()
        folder.write_array(f"{names[number]}.npy", embedder.embed(texts))
        return len(texts)

    return commit


def _start_seconds(work: Work) -> float:
    given = work.config.run.start_seconds
    return cluster.ASSUMED_START_SECONDS if given is None else given
