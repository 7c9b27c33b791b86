"""Candidates for new classes: clusters among the nodes that fit no class."""

from dataclasses import dataclass

import numpy as np

from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.student.explanation import Explainer

_SAMPLE = 2000  # At most this many nodes are clustered, and their words are compared with as many others'.
_MOST_GROUPS = 8
_NODES_A_GROUP = 5  # The clusters must have at least this many nodes on average.
_WORDS = 8
_EXAMPLES = 5
_TEXT_CHARS = 600
_EXAMPLE_CHARS = 160


@dataclass(frozen=True)
class Candidate:
    nodes: int  # The cluster's size, which is estimated from a sample if many nodes fit no class.
    confidence: float | None  # The mean confidence of its predictions, without the labels that people gave.
    words: list[str]
    examples: list[tuple[int, object, str]]  # Nodes with their ids and texts, with the most typical first.


def candidates(scored_run: ScoredRun) -> list[Candidate]:
    """Return the clusters of the nodes that were labelled `policy.other`, with the largest first."""
    from graphreact_ray.student.names import distinctive_words

    graph = scored_run.graph
    rows = np.random.default_rng(0).permutation(scored_run.own)
    is_other = rows["predicted"] == scored_run.run.space.other
    if graph is None or not is_other.any():
        return []
    others = rows[is_other][:_SAMPLE]
    explainer = Explainer.of(scored_run.run, graph)
    nodes = others["node"]
    vectors = explainer.features.read(nodes).vectors if explainer else GraphReader(graph).vectors(nodes)
    groups = _groups(vectors)
    records = GraphReader(graph).records(np.append(nodes, rows["node"][~is_other][:_SAMPLE]), _TEXT_CHARS)
    texts = [full_text(title, text) for _, title, text in records]
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    found = []
    for positions, words in zip(members, distinctive_words(texts, members, _WORDS), strict=True):
        typical = positions[np.argsort(-vectors[positions] @ vectors[positions].mean(0))[:_EXAMPLES]]
        examples = [(int(nodes[at]), records[at, 0], texts[at][:_EXAMPLE_CHARS]) for at in typical]
        size = round(len(positions) * is_other.sum() / len(others))
        confidence = others["confidence"][positions][~others["by_person"][positions]]
        found.append(Candidate(size, float(confidence.mean()) if len(confidence) else None, words, examples))
    return sorted(found, key=lambda candidate: -candidate.nodes)


def _groups(vectors: np.ndarray) -> np.ndarray:
    """Return each vector's cluster, from Ward's clustering cut where the silhouette score is best."""
    from scipy.cluster.hierarchy import fcluster, ward
    from sklearn.metrics import pairwise_distances, silhouette_score

    whole = np.zeros(len(vectors), int)
    sizes = range(2, min(_MOST_GROUPS, len(vectors) // _NODES_A_GROUP) + 1)
    if not sizes or not np.ptp(vectors, axis=0).any():
        return whole
    distances = pairwise_distances(vectors)
    tree = ward(distances[np.triu_indices(len(vectors), 1)])
    cuts = [cut for cut in (fcluster(tree, size, "maxclust") for size in sizes) if cut.max() > 1]
    return max(cuts, key=lambda cut: silhouette_score(distances, cut, metric="precomputed"), default=whole)
