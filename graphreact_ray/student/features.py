"""From a graph to what a student sees of its nodes. The prior and the smoothed vectors are kept beside the graph."""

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
from graphreact_ray.student.constants import CascadeConstants, PriorConstants, SmoothingConstants
from graphreact_ray.student.interface import Features
from graphreact_ray.student.prior import Prior, TextScores, edge_agreement, fit_prior, smoothing_for, text_scores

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
    compute: Compute, space: LabelSpace, senses: list[list[Wording]], constants: CascadeConstants, run: Folder
) -> tuple[Prior, dict[str, Any]]:
    """The prior, and a summary with `edge_agreement` and `smoothing`. Reusing one saves loading the embedder.

    Each class has one or more `senses`, but `policy.other` has none.
    """
    flat = [sense for own in senses for sense in own]
    numbers = constants.model_dump(include={"names", "prior", "smoothing", "examples"})
    key = fingerprint(_METHOD_VERSION, numbers, [sense.model_dump() for sense in flat])
    folder = derived_folder(compute.graph, f"prior-{key}", "policy cascade", run)
    if not folder.exists(_SUMMARY):
        prior, summary = _fit(compute, flat, constants, run)
        folder.write_tensors(_PRIOR, {name: array.astype(np.float32) for name, array in prior.arrays.items()})
        folder.write_json(_SUMMARY, summary)
    prior = Prior(**folder.read_tensors(_PRIOR))
    sizes = [max(1, len(own)) for own in senses]
    if space.other is not None:
        prior = prior.with_unused_class(sum(sizes[: space.other]))
    if max(sizes) > 1:
        prior = prior.merged(np.repeat(np.arange(len(space)), sizes))
    return prior, folder.read_json(_SUMMARY)


def sample_nodes(graph: Graph, classes: int, constants: PriorConstants) -> np.ndarray:
    """The nodes that stand for the whole graph, in random order."""
    size = min(constants.sample_nodes, constants.sample_scores // classes)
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


def smoothed_for_clusters(compute: Compute, sample: np.ndarray, run: Folder) -> VectorStore:
    """With no classes, the vectors themselves show how far the edges agree."""
    constants = CascadeConstants()
    weight = smoothing_for(_agreement(compute.reader, sample, None, constants.smoothing), constants.smoothing)
    return smoothed_store(compute, weight, constants.smoothing.hops, run)


def smoothed_name(weight: float, hops: int) -> str:
    return f"smoothed-{weight:g}" if hops == 6 else f"smoothed-{weight:g}-{hops}"


def _fit(
    compute: Compute, senses: list[Wording], constants: CascadeConstants, run: Folder
) -> tuple[Prior, dict[str, Any]]:
    sample = sample_nodes(compute.graph, len(senses), constants.prior)
    text, agreement = compute.workers.call(_score_texts, compute, sample, senses, constants)
    weight = smoothing_for(agreement, constants.smoothing)
    if any(sense.examples for sense in senses):
        weight = min(weight, constants.examples.smoothing)
    smoothed = smoothed_store(compute, weight, constants.smoothing.hops, run)
    prior = compute.workers.call(lambda: fit_prior(text, compute.reader.vectors(sample, smoothed), constants.prior))
    return prior, {"edge_agreement": agreement, "smoothing": weight}


def _score_texts(
    compute: Compute, sample: np.ndarray, senses: list[Wording], constants: CascadeConstants
) -> tuple[TextScores, float]:
    """Also how well the scores agree along edges."""
    from graphreact_ray.student import names  # It imports scikit-learn, which takes a second.

    reader = compute.reader
    vectors = reader.vectors(sample)
    chars = constants.prior.text_chars
    texts = [full_text(title, text)[:chars] for _, title, text in reader.records(sample, chars)]
    classes = [sense.name for sense in senses]
    descriptions = {sense.name: sense.description for sense in senses if sense.description}
    class_vectors = None
    if compute.graph.manifest.embedder:  # Otherwise the vectors were supplied, and names cannot be embedded like them.
        embed = compute.embedder()
        class_vectors = names.class_vectors(classes, descriptions, texts, vectors.mean(0), embed, constants.names)
    if (examples := _example_means(reader, senses)).any():
        class_vectors = unit_rows(
            constants.examples.weight * examples + (0 if class_vectors is None else class_vectors)
        )
    text = text_scores(vectors, class_vectors, names.word_matches(classes, descriptions, texts), constants.prior)
    return text, _agreement(reader, sample, text, constants.smoothing)


def _example_means(reader: GraphReader, senses: list[Wording]) -> np.ndarray:
    """Unit vectors, or zeros for a class none of whose examples is in the graph."""
    nodes = reader.graph.find(name for sense in senses for name in sense.examples)
    owners = np.repeat(np.arange(len(senses)), [len(sense.examples) for sense in senses])
    sums = np.zeros((len(senses), reader.graph.manifest.width), np.float32)
    if (is_there := nodes != NO_NODE).any():
        np.add.at(sums, owners[is_there], reader.vectors(nodes[is_there]))
    return unit_rows(sums)


def _agreement(
    reader: GraphReader, sample: np.ndarray, text: TextScores | None, constants: SmoothingConstants
) -> float:
    few = sample[: constants.sample_nodes]
    linked, neighbours = _neighbour_means(reader, few, constants.sample_neighbours)
    return edge_agreement(text, reader.vectors(few)[linked], neighbours)


def _neighbour_means(reader: GraphReader, nodes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Which nodes have neighbours, and the mean vector of a few of them."""
    found = reader.gather("sample", nodes, count, 0)
    present = found != NO_NODE
    vectors = np.zeros((*found.shape, reader.graph.manifest.width), np.float32)
    vectors[present] = reader.vectors(found[present])
    linked = present.any(1)
    return linked, vectors.sum(1)[linked] / present.sum(1)[linked, None]
