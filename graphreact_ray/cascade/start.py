"""The start of a cascade: from a sample of the graph to its smoothed vectors and its prior."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphreact_ray import cluster
from graphreact_ray.cascade import names, prior
from graphreact_ray.cascade.model import Model
from graphreact_ray.cascade.trust import alike_classes
from graphreact_ray.errors import InputError
from graphreact_ray.evidence import Evidence
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import Graph, Space
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.shard_actors import start_embedder

_SAMPLE, _SCORES_IN_MEMORY = 40_000, 20_000_000
_TEXT_CHARS = 600
_EDGE_SAMPLE, _NEIGHBOURS = 4000, 10


@dataclass(frozen=True)
class Start:
    prior: Model
    edge_agreement: float
    smoothing: float


def find_start(client: GraphClient, evidence: Evidence, smoothed: Callable[[float], Space]) -> Start:
    """`smoothed` gives the vectors for a weight of the neighbours."""
    graph, classes = client.graph, client.graph.manifest.classes
    size = min(_SAMPLE, _SCORES_IN_MEMORY // len(classes))
    sample = np.random.default_rng(0).permutation(graph.manifest.nodes)[:size]
    vectors = asyncio.run(client.vectors(sample, graph.text_space))
    texts = [
        full_text(title, text)[:_TEXT_CHARS] for _, title, text in asyncio.run(client.records(sample, _TEXT_CHARS))
    ]
    meanings = _class_vectors(graph, evidence, texts, vectors.mean(0))
    text = prior.text_scores(vectors, meanings, names.word_matches(classes, evidence.descriptions, texts))
    linked, neighbours = _neighbour_means(client, sample[:_EDGE_SAMPLE])
    agreement = prior.edge_agreement(text, vectors[:_EDGE_SAMPLE][linked], neighbours)
    smoothing = prior.smoothing_for(agreement)
    vectors = asyncio.run(client.vectors(sample, smoothed(smoothing)))
    return Start(prior.fit_prior(text, vectors, alike_classes(meanings, len(classes))), agreement, smoothing)


def _class_vectors(graph: Graph, evidence: Evidence, texts: list[str], centre: np.ndarray) -> np.ndarray | None:
    """There are none if the graph's vectors were supplied, since the names cannot be embedded like them."""
    if graph.manifest.embedder is None:
        return None
    embedder = start_embedder(graph)

    def embed(batch: list[str]) -> np.ndarray:
        return np.asarray(cluster.get(embedder.actors[0].embed.remote(batch)))

    try:
        if (width := embed([""]).shape[1]) != graph.manifest.width:
            raise InputError(
                f"{graph.folder} has vectors of width {graph.manifest.width}, and {graph.manifest.embedder} makes "
                f"{width}. Prepare it again with the right embedding.model, or without embedding.made_supplied."
            )
        return names.class_vectors(graph.manifest.classes, evidence.descriptions, texts, centre, embed)
    finally:
        embedder.stop()


def _neighbour_means(client: GraphClient, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which nodes have neighbours, and the mean vector of a few of them."""
    found = asyncio.run(client.gather("sample", nodes, _NEIGHBOURS, 0))
    present = found != NO_NODE
    vectors = np.zeros((*found.shape, client.graph.manifest.width), np.float32)
    vectors[present] = asyncio.run(client.vectors(found[present], client.graph.text_space))
    linked = present.any(1)
    return linked, vectors.sum(1)[linked] / present.sum(1)[linked, None]
