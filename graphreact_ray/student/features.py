"""Computing the student's features from a graph. The prior and the smoothed vectors are cached beside the graph."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphreact_ray.errors import logger
from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.format import Graph, VectorStore, unit_rows
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.graph.smoothing import smooth
from graphreact_ray.graph.versions import derived_folder
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.run.class_history import Wording
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.student.constants import CascadeConstants
from graphreact_ray.student.interface import Features
from graphreact_ray.student.prior import Prior, TextScores, edge_agreement, fit_prior, smoothing_for, text_scores

_SAMPLE_NODES = 40_000  # The driver holds the vectors and texts of this many nodes.
_SAMPLE_SCORES = 20_000_000  # This limit on nodes times classes shrinks the sample where classes are many.
_TEXT_CHARS = 600  # This much of a text is searched for a class's words. A prompt shows as much by default.
_AGREEMENT_NODES = 4000  # Agreement along edges is measured on this many nodes.
_AGREEMENT_NEIGHBOURS = 10  # Only this many neighbours are read, so that a hub costs no more than another node.
_SUMMARY = "summary.json"
_PRIOR = "prior.safetensors"
_METHOD_VERSION = 2  # Raise this when the same constants would give another prior, so that stored ones are not reused.


@dataclass(frozen=True)
class FeatureReader:
    reader: GraphReader
    smoothed: VectorStore
    prior: Prior

    def here(self) -> "FeatureReader":
        """Return a copy that reads the shards in this process, which suits a task whose nodes are consecutive."""
        return replace(self, reader=GraphReader(self.reader.graph))

    def read(self, nodes: np.ndarray) -> Features:
        return Features.of(self.prior, *self.vectors(nodes))

    def vectors(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes' own text vectors and their smoothed vectors."""
        return self.reader.vectors(nodes), self.reader.vectors(nodes, self.smoothed)


def find_prior(
    compute: Compute, space: LabelSpace, wordings: list[list[Wording]], constants: CascadeConstants, run: Folder
) -> tuple[Prior, dict[str, Any]]:
    """Load or fit the prior, and return it with a summary that has `edge_agreement` and `smoothing`.

    Reusing a stored prior saves loading the embedder. `wordings` has one or more entries for each class, but none for
    `policy.other`.
    """
    flat = [wording for of_class in wordings for wording in of_class]
    numbers = constants.model_dump(include={"prior", "smoothing", "examples"})
    key = fingerprint(_METHOD_VERSION, numbers, [wording.as_compared() for wording in flat])
    folder = derived_folder(compute.graph, f"prior-{key}", "policy cascade", run)
    if not folder.exists(_SUMMARY):
        prior, summary = _fit(compute, flat, constants, run)
        folder.write_tensors(_PRIOR, {name: array.astype(np.float32) for name, array in prior.arrays.items()})
        folder.write_json(_SUMMARY, summary)
    prior = Prior(**folder.read_tensors(_PRIOR))
    sizes = [max(1, len(of_class)) for of_class in wordings]
    if space.other is not None:
        prior = prior.with_unused_class(sum(sizes[: space.other]))
    if max(sizes) > 1:
        prior = prior.merged(np.repeat(np.arange(len(space)), sizes))
    return prior, folder.read_json(_SUMMARY)


def sample_nodes(graph: Graph, classes: int) -> np.ndarray:
    """Return a fixed random sample of the graph's nodes, in random order."""
    size = min(_SAMPLE_NODES, _SAMPLE_SCORES // classes)
    return np.random.default_rng(0).permutation(graph.manifest.nodes)[:size].copy()


def smoothed_store(compute: Compute, weight: float, hops: int, run: Folder) -> VectorStore:
    """Return the smoothed vectors, and compute them first unless an earlier run did."""
    graph = compute.graph
    if not weight:
        return graph.text_space
    out = VectorStore(derived_folder(graph, smoothed_name(weight, hops), "policy cascade", run), graph.manifest)
    if not out.has_vectors():
        logger.info("Mixing each node's vector with its neighbours', which get a weight of %g", weight)
        smooth(graph, weight, hops, out, run / "smoothing", compute.workers)
    return out


def smoothed_for_clusters(compute: Compute, sample: np.ndarray, run: Folder) -> VectorStore:
    """Return smoothed vectors for clustering. There are no classes yet, so edge agreement is measured on vectors."""
    constants = CascadeConstants()
    weight = smoothing_for(_agreement(compute.reader, sample, None), constants.smoothing)
    return smoothed_store(compute, weight, constants.smoothing.hops, run)


def smoothed_name(weight: float, hops: int) -> str:
    return f"smoothed-{weight:g}" if hops == 6 else f"smoothed-{weight:g}-{hops}"


def _fit(
    compute: Compute, wordings: list[Wording], constants: CascadeConstants, run: Folder
) -> tuple[Prior, dict[str, Any]]:
    sample = sample_nodes(compute.graph, len(wordings))
    text, agreement = compute.workers.call(_score_texts, compute, sample, wordings, constants)
    weight = smoothing_for(agreement, constants.smoothing)
    if any(wording.examples for wording in wordings):
        weight = min(weight, constants.examples.smoothing)
    smoothed = smoothed_store(compute, weight, constants.smoothing.hops, run)
    prior = compute.workers.call(lambda: fit_prior(text, compute.reader.vectors(sample, smoothed), constants.prior))
    described = np.mean([bool(wording.description or wording.texts) for wording in wordings], keepdims=True)
    return replace(prior, described=described), {"edge_agreement": agreement, "smoothing": weight}


def _score_texts(
    compute: Compute, sample: np.ndarray, wordings: list[Wording], constants: CascadeConstants
) -> tuple[TextScores, float]:
    """Fit class scores to the sample's own texts, and measure how well those scores agree along edges."""
    from graphreact_ray.student import names  # It imports scikit-learn, which takes a second.

    reader = compute.reader
    vectors = reader.vectors(sample)
    texts = [full_text(title, text)[:_TEXT_CHARS] for _, title, text in reader.records(sample, _TEXT_CHARS)]
    class_vectors = blank = None
    if compute.graph.manifest.embedder:  # Otherwise the vectors were supplied, and names cannot be embedded like them.
        embed = compute.embedder()
        class_vectors = names.class_vectors(wordings, embed, constants.prior.example_weight)
        blank = None if compute.graph.manifest.supplied else embed([""], "document")[0]
    if (examples := _example_means(reader, wordings)).any():
        class_vectors = unit_rows(
            constants.examples.weight * examples + (0 if class_vectors is None else class_vectors)
        )
    text = text_scores(vectors, class_vectors, names.word_matches(wordings, texts), constants.prior)
    return replace(text, blank=blank), _agreement(reader, sample, text)


def _example_means(reader: GraphReader, wordings: list[Wording]) -> np.ndarray:
    """Return the mean of each class's examples as a unit vector, or zeros if none of them is in the graph."""
    nodes = reader.graph.find(name for wording in wordings for name in wording.examples)
    owners = np.repeat(np.arange(len(wordings)), [len(wording.examples) for wording in wordings])
    sums = np.zeros((len(wordings), reader.graph.manifest.width), np.float32)
    if (is_there := nodes != NO_NODE).any():
        np.add.at(sums, owners[is_there], reader.vectors(nodes[is_there]))
    return unit_rows(sums)


def _agreement(reader: GraphReader, sample: np.ndarray, text: TextScores | None) -> float:
    few = sample[:_AGREEMENT_NODES]
    linked, neighbours = _neighbour_means(reader, few, _AGREEMENT_NEIGHBOURS)
    return edge_agreement(text, reader.vectors(few)[linked], neighbours)


def _neighbour_means(reader: GraphReader, nodes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return which nodes have neighbours and, for those that do, the mean vector of up to `count` neighbours."""
    found = reader.gather("sample", nodes, count, 0)
    present = found != NO_NODE
    vectors = np.zeros((*found.shape, reader.graph.manifest.width), np.float32)
    vectors[present] = reader.vectors(found[present])
    linked = present.any(1)
    return linked, vectors.sum(1)[linked] / present.sum(1)[linked, None]
