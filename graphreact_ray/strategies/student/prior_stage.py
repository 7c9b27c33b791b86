"""From a sample of the graph to its prior, which later runs reuse."""

from typing import Any

import numpy as np

from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.derived import derived_folder
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.runtime.event_loop import block_on
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.strategies.student import prior, stored
from graphreact_ray.strategies.student.classifier import LinearClassifier
from graphreact_ray.strategies.student.constants import CascadeConstants, PriorConstants
from graphreact_ray.strategies.student.smoothing import smoothed_store

_SUMMARY = "summary.json"
_METHOD_VERSION = 1  # Raise it when the same constants would give another prior, or stored ones would be reused.


def find_prior(
    compute: Compute, classes: list[str], descriptions: dict[str, str], constants: CascadeConstants, run: Folder
) -> tuple[LinearClassifier, dict[str, Any]]:
    """The prior, and a summary with `edge_agreement` and `smoothing`. Reusing one saves loading the embedder."""
    descriptions = {name: text for name, text in descriptions.items() if name in classes}
    fewer_classes = [] if classes == compute.client.graph.manifest.classes else [classes]
    numbers = constants.model_dump(include={"names", "prior", "smoothing"})
    key = fingerprint(_METHOD_VERSION, numbers, descriptions, *fewer_classes)
    folder = derived_folder(compute.client.graph, f"prior-{key}", "policy cascade", run)
    if not folder.exists(_SUMMARY):
        classifier, summary = _fit(compute, classes, descriptions, constants, run)
        classifier.save(folder, stored.PRIOR)
        folder.write_json(_SUMMARY, summary)
    return LinearClassifier.load(folder, stored.PRIOR), folder.read_json(_SUMMARY)


def sample_nodes(graph: Graph, constants: PriorConstants) -> np.ndarray:
    """The nodes that stand for the whole graph, in random order."""
    size = min(constants.sample_nodes, constants.sample_scores // len(graph.manifest.classes))
    return np.random.default_rng(0).permutation(graph.manifest.nodes)[:size]


def _fit(
    compute: Compute, classes: list[str], descriptions: dict[str, str], constants: CascadeConstants, run: Folder
) -> tuple[LinearClassifier, dict[str, Any]]:
    from graphreact_ray.strategies.student import names  # It imports scikit-learn, which takes a second.

    client = compute.client
    graph = client.graph
    sample = sample_nodes(graph, constants.prior)
    vectors = block_on(client.vectors(sample, graph.text_space))
    texts = _texts(client, sample, constants.prior.text_chars)

    class_vectors = None
    if graph.manifest.embedder:  # Otherwise the vectors were supplied, and the names cannot be embedded like them.
        with compute.embedder() as embed:
            class_vectors = names.class_vectors(classes, descriptions, texts, vectors.mean(0), embed, constants.names)
    matches = names.word_matches(classes, descriptions, texts)
    text = prior.text_scores(vectors, class_vectors, matches, constants.prior)

    few = slice(constants.smoothing.sample_nodes)
    linked, neighbours = _neighbour_means(client, sample[few], constants.smoothing.sample_neighbours)
    agreement = prior.edge_agreement(text, vectors[few][linked], neighbours)
    weight = prior.smoothing_for(agreement, constants.smoothing)
    smoothed = block_on(client.vectors(sample, smoothed_store(compute, graph, weight, constants.smoothing.hops, run)))

    classifier = prior.fit_prior(text, smoothed, constants.prior)
    return classifier, {"edge_agreement": agreement, "smoothing": weight}


def _texts(client: GraphClient, nodes: np.ndarray, chars: int) -> list[str]:
    return [full_text(title, text)[:chars] for _, title, text in block_on(client.records(nodes, chars))]


def _neighbour_means(client: GraphClient, nodes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Which nodes have neighbours, and the mean vector of a few of them."""
    found = block_on(client.gather("sample", nodes, count, 0))
    present = found != NO_NODE
    vectors = np.zeros((*found.shape, client.graph.manifest.width), np.float32)
    vectors[present] = block_on(client.vectors(found[present], client.graph.text_space))
    linked = present.any(1)
    return linked, vectors.sum(1)[linked] / present.sum(1)[linked, None]
