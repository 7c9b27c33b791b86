"""The start of a cascade: from a sample of the graph to its smoothed vectors and its prior."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphreact_ray.execution.shard_actors import embedding_like
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import VectorStore
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.runs.evidence import Evidence
from graphreact_ray.strategies.cascade import names, prior
from graphreact_ray.strategies.cascade.classifier import LinearClassifier
from graphreact_ray.strategies.cascade.noise import class_similarity

_SAMPLE, _SCORES_IN_MEMORY = 40_000, 20_000_000
_TEXT_CHARS = 600
_EDGE_SAMPLE, _NEIGHBOURS = 4000, 10


@dataclass(frozen=True)
class Start:
    prior: LinearClassifier
    edge_agreement: float
    smoothing: float


def find_start(client: GraphClient, evidence: Evidence, smoothed: Callable[[float], VectorStore]) -> Start:
    """`smoothed` gives the vectors for a weight of the neighbours."""
    graph, classes = client.graph, client.graph.manifest.classes
    size = min(_SAMPLE, _SCORES_IN_MEMORY // len(classes))
    sample = np.random.default_rng(0).permutation(graph.manifest.nodes)[:size]
    vectors = asyncio.run(client.vectors(sample, graph.text_space))
    texts = [
        full_text(title, text)[:_TEXT_CHARS] for _, title, text in asyncio.run(client.records(sample, _TEXT_CHARS))
    ]
    meanings = None
    if graph.manifest.embedder:  # Otherwise the vectors were supplied, and the names cannot be embedded like them.
        with embedding_like(graph) as embed:
            meanings = names.class_vectors(classes, evidence.descriptions, texts, vectors.mean(0), embed)
    text = prior.text_scores(vectors, meanings, names.word_matches(classes, evidence.descriptions, texts))
    linked, neighbours = _neighbour_means(client, sample[:_EDGE_SAMPLE])
    agreement = prior.edge_agreement(text, vectors[:_EDGE_SAMPLE][linked], neighbours)
    smoothing = prior.smoothing_for(agreement)
    vectors = asyncio.run(client.vectors(sample, smoothed(smoothing)))
    return Start(prior.fit_prior(text, vectors, class_similarity(meanings, len(classes))), agreement, smoothing)


def _neighbour_means(client: GraphClient, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which nodes have neighbours, and the mean vector of a few of them."""
    found = asyncio.run(client.gather("sample", nodes, _NEIGHBOURS, 0))
    present = found != NO_NODE
    vectors = np.zeros((*found.shape, client.graph.manifest.width), np.float32)
    vectors[present] = asyncio.run(client.vectors(found[present], client.graph.text_space))
    linked = present.any(1)
    return linked, vectors.sum(1)[linked] / present.sum(1)[linked, None]
