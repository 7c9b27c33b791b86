"""The embedding stage of `prepare`: a pool of actors that commit parts, so that it can resume."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import ray

from graphreact_ray.config.schema import Config
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.retrieval.embedder import MAX_CHARS_A_TOKEN, Embedder
from graphreact_ray.runtime import cluster, tasks
from graphreact_ray.runtime.progress import Progress
from graphreact_ray.storage import Folder

PART_ROWS = 1024


class EmbeddingActor(Embedder):
    def commit(self, texts: list[str], folder: Folder, name: str) -> int:
        folder.write_array(name, self.embed(texts))
        return len(texts)


def embed_nodes(nodes: pa.Table, parts: Folder, config: Config) -> None:
    """Embed the parts that are not in the folder yet."""
    committed = set(parts.names())
    missing = [start for start in range(0, len(nodes), PART_ROWS) if _name(start) not in committed]
    if not missing:
        return
    settings = config.embedding
    gpus = settings.gpus if settings.gpus is not None else min(1, cluster.gpus())
    replicas = min(
        len(missing), settings.replicas or max(1, int(cluster.gpus() / gpus) if gpus else cluster.cpus() // 4)
    )
    actor = ray.remote(EmbeddingActor).options(num_gpus=gpus, **cluster.restartable(config.run.max_attempts))
    threads = cluster.threads_for(replicas)
    actors = [actor.remote(settings.model, settings.max_tokens, threads) for _ in range(replicas)]
    chars = settings.max_tokens * MAX_CHARS_A_TOKEN

    def submit(embedder: ray.actor.ActorHandle, start: int) -> ray.ObjectRef:
        rows = nodes.slice(start, PART_ROWS).select(["title", "text"]).to_pylist()
        texts = [full_text(row["title"], row["text"])[:chars] for row in rows]
        return embedder.commit.remote(texts, parts, _name(start))

    done = len(nodes) - sum(min(PART_ROWS, len(nodes) - start) for start in missing)
    try:
        with Progress("Embedding", len(nodes), done) as progress:
            for count in tasks.map_on_actors(actors, submit, missing, config.run, "embedding actor"):
                done += count
                progress.update(done)
    finally:
        for embedder in actors:
            ray.kill(embedder)


def read_parts(parts: Folder, start: int, end: int) -> Iterator[np.ndarray]:
    """The committed vectors of the nodes from `start` up to `end`."""
    for first in range(start - start % PART_ROWS, end, PART_ROWS):
        yield parts.map_array(_name(first))[max(0, start - first) : end - first]


def _name(start: int) -> str:
    return f"part-{start // PART_ROWS:07d}.npy"
