"""The embedding stage of `prepare`. Actors commit parts, and an unchanged text keeps its earlier vector."""

import json
import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray

from graphreact_ray.config.schema import ENGLISH_EMBEDDER, MULTILINGUAL_EMBEDDER, Config, EmbeddingConfig
from graphreact_ray.errors import ConfigError, InputError, logger
from graphreact_ray.graph.format import NO_NODE, Graph, Manifest, embedding_differences, unit_rows
from graphreact_ray.graph.reader import DIGEST, GraphReader, text_digests
from graphreact_ray.graph.versions import versions_in
from graphreact_ray.models import check_unchanged, model_file, revision_of
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.retrieval.embedder import MAX_CHARS_A_TOKEN, Embedder
from graphreact_ray.runtime import cluster, tasks
from graphreact_ray.runtime.autoscaler import obtainable_gpus
from graphreact_ray.runtime.console import Progress
from graphreact_ray.storage import Folder

PART_ROWS = 1024
# Assumed for the default embedder. They only decide how many GPU machines to ask for.
_NODES_A_GPU_SECOND = 3000
_NODES_A_CPU_SECOND = 20
_BLOCK = 65_536
_PROBES = 4
_SAME_COSINE = 0.999
_TEXTS = 400
_TEXT_CHARS = 200
_PASSAGE_CHARS = 600  # chardet often mistakes the language of a few words.
_FOREIGN_SHARE = 0.5
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}


class EmbeddingActor(Embedder):
    def commit(self, texts: list[str], folder: Folder, name: str) -> int:
        folder.write_array(name, self.embed(texts))
        return len(texts)


def embed_nodes(nodes: pa.Table, parts: Folder, settings: dict[str, Any], config: Config) -> None:
    """Embed the parts that are not in the folder yet. `settings` are the graph's `Manifest.embedding`."""
    committed = set(parts.names())
    missing = [start for start in range(0, len(nodes), PART_ROWS) if _name(start) not in committed]
    if not missing:
        return
    done = len(nodes) - sum(min(PART_ROWS, len(nodes) - start) for start in missing)
    gpus, replicas = _plan_actors(len(nodes) - done, config)
    actor = ray.remote(EmbeddingActor).options(num_gpus=gpus, max_restarts=-1)
    threads = cluster.threads_for(replicas)
    # Ray hides no card from an actor that asks for none.
    actors = [actor.remote(settings, threads, None if gpus else "cpu") for _ in range(replicas)]
    chars = settings["max_tokens"] * MAX_CHARS_A_TOKEN

    def submit(embedder: ray.actor.ActorHandle, start: int) -> ray.ObjectRef:
        rows = nodes.slice(start, PART_ROWS).select(["title", "text"]).to_pylist()
        texts = [full_text(row["title"], row["text"])[:chars] for row in rows]
        return embedder.commit.remote(texts, parts, _name(start))

    try:
        with Progress("Embedding", len(nodes), done) as progress:
            for count in tasks.map_on_actors(actors, submit, missing, config.run, "embedding actor"):
                done += count
                progress.update(done)
    finally:
        for embedder in actors:
            ray.kill(embedder)


def _plan_actors(nodes: int, config: Config) -> tuple[float, int]:
    """The GPUs for each actor, and the number of actors."""
    settings = config.embedding
    start_seconds = cluster.ASSUMED_START_SECONDS if config.run.start_seconds is None else config.run.start_seconds
    gpus = settings.gpus
    if gpus is None:
        is_slow_on_cpus = nodes / _NODES_A_CPU_SECOND / max(1, cluster.cpus()) > start_seconds
        gpus = min(1, obtainable_gpus() if is_slow_on_cpus else cluster.gpus())
    parts = math.ceil(nodes / PART_ROWS)
    if not gpus:
        return 0, min(parts, settings.replicas or max(1, cluster.cpus() // 4))
    work_seconds = nodes / _NODES_A_GPU_SECOND
    useful = cluster.worth_having(int(cluster.gpus() / gpus), work_seconds, start_seconds)
    replicas = min(parts, settings.replicas or useful)
    work = cluster.spell_seconds(work_seconds)
    logger.info(f"Plan: embedding is about {work} of one GPU's work. GPU actors: {replicas}")
    return gpus, replicas


def read_parts(parts: Folder, start: int, end: int) -> Iterator[np.ndarray]:
    """The committed vectors of the nodes from `start` up to `end`."""

    def read(first: int) -> np.ndarray:
        return parts.load_array(_name(first))[max(0, start - first) : end - first]

    return parts.map(read, range(start - start % PART_ROWS, end, PART_ROWS))


def _name(start: int) -> str:
    return f"part-{start // PART_ROWS:07d}.npy"


@dataclass(frozen=True, eq=False)
class Reuse:
    earlier: Graph
    places: np.ndarray  # for each node, the earlier graph's node with the same text, or `NO_NODE`

    @classmethod
    def find(cls, graph: Graph, nodes: pa.Table) -> "Reuse | None":
        """Texts are matched by content, so nodes may be reordered or renamed."""
        for earlier in versions_in(graph.folder):
            differences = embedding_differences(earlier.manifest.embedding, graph.manifest.embedding)
            if not (differences or earlier.manifest.supplied):
                known = pa.array(GraphReader(earlier).digests(np.arange(earlier.manifest.nodes)), DIGEST)
                places = np.asarray(pc.index_in(pa.array(text_digests(nodes), DIGEST), known).fill_null(NO_NODE))
                return cls(earlier, places) if (places != NO_NODE).any() else None
        return None

    @cached_property
    def is_new(self) -> np.ndarray:
        """Which texts to embed. If the earlier revision is unknown, a few old texts show that it still holds."""
        is_new = np.asarray(self.places == NO_NODE)
        if not self.earlier.manifest.embedder_revision:
            is_new[np.flatnonzero(~is_new)[:_PROBES]] = True
        return is_new

    def blocks(self, parts: Folder, start: int, end: int) -> Iterator[np.ndarray]:
        """The vectors of the nodes from `start` up to `end`. `parts` holds those of the new texts, in order."""
        new_nodes = np.flatnonzero(self.is_new)
        earlier = GraphReader(self.earlier)
        for at in range(start, end, _BLOCK):
            block = slice(at, min(at + _BLOCK, end))
            places = self.places[block]
            is_old = places != NO_NODE
            is_new = self.is_new[block]
            vectors = np.empty((len(places), self.earlier.manifest.width), np.float32)
            vectors[is_old] = earlier.vectors(places[is_old])
            if is_new.any():
                first, last = np.searchsorted(new_nodes, [at, at + len(places)]).tolist()
                fresh = unit_rows(np.concatenate(list(read_parts(parts, first, last))))
                self._check_same(vectors[is_new & is_old], fresh[is_old[is_new]])
                vectors[~is_old] = fresh[~is_old[is_new]]
            yield vectors

    def _check_same(self, before: np.ndarray, now: np.ndarray) -> None:
        if before.shape != now.shape or ((before * now).sum(1) < _SAME_COSINE * (before * before).sum(1)).any():
            raise InputError(
                f"{self.earlier.manifest.embedder} is no longer the model that embedded {self.earlier.folder}. "
                "Set embedding.revision to the one that did, or give --out a new folder."
            )


def choose_embedder(nodes: pa.Table, config: EmbeddingConfig, earlier: list[Manifest]) -> dict[str, Any]:
    """The manifest's fields. A graph keeps the embedder of its `earlier` versions, unless another is named."""
    embedded = [manifest for manifest in earlier if manifest.embedder]
    model = config.model or (embedded[0].embedder if embedded else None) or _default_for(nodes, config)
    same = next((manifest for manifest in embedded if manifest.embedder == model), None)
    pinned = same.embedder_revision if same else None
    check_unchanged("embedding.model", model, pinned)
    # A name with no owner is one of sentence-transformers' own.
    name = model if "/" in model or Path(model).is_dir() else f"sentence-transformers/{model}"
    revision = revision_of(name, config.revision or pinned, "modules.json")
    if pinned and revision != pinned:
        raise ConfigError(f"The graph has vectors from revision {pinned} of {model}. For another, give a new --out.")
    prompts = {} if config.prefix else same.embedder_prompts if same else _own_prompts(name, revision)
    return {"embedder": model, "embedder_revision": revision, "embedder_prompts": prompts}


def _default_for(nodes: pa.Table, config: EmbeddingConfig) -> str:
    if config.made_supplied or is_english(nodes):
        return ENGLISH_EMBEDDER
    logger.info("Most of the text is not English, so the embedder is %s", MULTILINGUAL_EMBEDDER)
    return MULTILINGUAL_EMBEDDER


def is_english(nodes: pa.Table) -> bool:
    """Text that is too short to tell, or that is no prose, counts as English if it is written in ASCII."""
    some = np.random.default_rng(0).permutation(len(nodes))[:_TEXTS]
    rows = (nodes.select(["title", "text"]).slice(at, 1).to_pylist()[0] for at in some)
    words = [word for row in rows for word in full_text(row["title"], row["text"])[:_TEXT_CHARS].split()]
    prose = " ".join(dict.fromkeys(word for word in words if word.isalpha() or not word.isascii()))
    passages = textwrap.wrap(prose, _PASSAGE_CHARS)
    telling = [passage for passage in passages if len(passages) > 2 or not passage.isascii()]
    is_foreign = [chardet.detect(passage.encode())["language"] != "en" for passage in telling]
    return sum(is_foreign) <= _FOREIGN_SHARE * len(passages)


def _own_prompts(model: str, revision: str | None) -> dict[str, str]:
    """What the model's makers put before a query and before a document."""
    file = model_file(model, "config_sentence_transformers.json", revision)
    prompts = (json.loads(file.read_bytes()).get("prompts") or {}) if file else {}
    return {kind: prompts[name] for kind, names in _PROMPT_NAMES.items() for name in names[::-1] if prompts.get(name)}
