"""From a graph to what a student sees of its nodes. The prior and the smoothed vectors are kept beside the graph."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphreact_ray.errors import logger
from graphreact_ray.execution.session import Compute
from graphreact_ray.graph.format import NO_NODE, Graph, VectorStore
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.graph.smoothing import smooth
from graphreact_ray.graph.versions import derived_folder
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.students.constants import CascadeConstants, PriorConstants
from graphreact_ray.students.interface import Features
from graphreact_ray.students.prior import Prior, TextScores, edge_agreement, fit_prior, smoothing_for, text_scores

_SUMMARY = "summary.json"
_PRIOR = "prior.safetensors"
_METHOD_VERSION = 1  # Raise it when the same constants would give another prior, or stored ones would be reused.


@dataclass(frozen=True)
class FeatureReader:
    reader: GraphReader
    smoothed: VectorStore
    prior: Prior

    def here(self) -> "FeatureReader":
        """For a task whose nodes are consecutive: it reads their shards itself."""
        return replace(self, reader=GraphReader(self.reader.graph))

    def read(self, nodes: np.ndarray) -> Features:
        return Features.of(self.prior, *self.vectors(nodes))

    def vectors(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' own, and their smoothed ones."""
        return self.reader.vectors(nodes), self.reader.vectors(nodes, self.smoothed)


def find_prior(
    compute: Compute, space: LabelSpace, descriptions: dict[str, str], constants: CascadeConstants, run: Folder
) -> tuple[Prior, dict[str, Any]]:
    """The prior, and a summary with `edge_agreement` and `smoothing`. Reusing one saves loading the embedder."""
    classes = [name for number, name in enumerate(space.classes) if number != space.other]
    descriptions = {name: text for name, text in descriptions.items() if name in classes}
    fewer_classes = [] if classes == compute.graph.manifest.classes else [classes]
    numbers = constants.model_dump(include={"names", "prior", "smoothing"})
    key = fingerprint(_METHOD_VERSION, numbers, descriptions, *fewer_classes)
    folder = derived_folder(compute.graph, f"prior-{key}", "policy cascade", run)
    if not folder.exists(_SUMMARY):
        prior, summary = _fit(compute, classes, descriptions, constants, run)
        folder.write_tensors(_PRIOR, {name: array.astype(np.float32) for name, array in vars(prior).items()})
        folder.write_json(_SUMMARY, summary)
    prior = Prior(**folder.read_tensors(_PRIOR))
    return prior if space.other is None else prior.with_unused_class(space.other), folder.read_json(_SUMMARY)


def sample_nodes(graph: Graph, constants: PriorConstants) -> np.ndarray:
    """The nodes that stand for the whole graph, in random order."""
    size = min(constants.sample_nodes, constants.sample_scores // len(graph.manifest.classes))
    return np.random.default_rng(0).permutation(graph.manifest.nodes)[:size].copy()


def smoothed_store(compute: Compute, weight: float, hops: int, run: Folder) -> VectorStore:
    """They are computed unless an earlier run did so."""
    graph = compute.graph
    if not weight:
        return graph.text_space
    out = VectorStore(derived_folder(graph, smoothed_name(weight, hops), "policy cascade", run), graph.manifest)
    if not out.has_vectors():
        logger.info("Smoothing the vectors over the edges, with weight %g", weight)
        smooth(graph, weight, hops, out, run / "smoothing", compute.workers)
    return out


def smoothed_name(weight: float, hops: int) -> str:
    return f"smoothed-{weight:g}" if hops == 6 else f"smoothed-{weight:g}-{hops}"


def _fit(
    compute: Compute, classes: list[str], descriptions: dict[str, str], constants: CascadeConstants, run: Folder
) -> tuple[Prior, dict[str, Any]]:
    sample = sample_nodes(compute.graph, constants.prior)
    text, agreement = compute.workers.call(_score_texts, compute, sample, classes, descriptions, constants)
    weight = smoothing_for(agreement, constants.smoothing)
    smoothed = smoothed_store(compute, weight, constants.smoothing.hops, run)
    prior = compute.workers.call(lambda: fit_prior(text, compute.reader.vectors(sample, smoothed), constants.prior))
    return prior, {"edge_agreement": agreement, "smoothing": weight}


def _score_texts(
    compute: Compute, sample: np.ndarray, classes: list[str], descriptions: dict[str, str], constants: CascadeConstants
) -> tuple[TextScores, float | None]:
    """Also how well the scores agree along edges."""
    from graphreact_ray.students import names  # It imports scikit-learn, which takes a second.

    reader = compute.reader
    vectors = reader.vectors(sample)
    chars = constants.prior.text_chars
    texts = [full_text(title, text)[:chars] for _, title, text in reader.records(sample, chars)]
    class_vectors = None
    if compute.graph.manifest.embedder:  # Otherwise the vectors were supplied, and names cannot be embedded like them.
        embed = compute.embedder()
        class_vectors = names.class_vectors(classes, descriptions, texts, vectors.mean(0), embed, constants.names)
    text = text_scores(vectors, class_vectors, names.word_matches(classes, descriptions, texts), constants.prior)
    few = slice(constants.smoothing.sample_nodes)
    linked, neighbours = _neighbour_means(reader, sample[few], constants.smoothing.sample_neighbours)
    return text, edge_agreement(text, vectors[few][linked], neighbours)


def _neighbour_means(reader: GraphReader, nodes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Which nodes have neighbours, and the mean vector of a few of them."""
    found = reader.gather("sample", nodes, count, 0)
    present = found != NO_NODE
    vectors = np.zeros((*found.shape, reader.graph.manifest.width), np.float32)
    vectors[present] = reader.vectors(found[present])
    linked = present.any(1)
    return linked, vectors.sum(1)[linked] / present.sum(1)[linked, None]
