"""Candidates for new classes: groups among the nodes that fit no class."""

from dataclasses import dataclass

import numpy as np

from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.student.explanation import Explainer

_SAMPLE = 2000  # nodes that are grouped, and as many others to compare their words with
_MOST_GROUPS = 8
_NODES_A_GROUP = 5  # at least, on average
_WORDS = 8
_EXAMPLES = 5
_TEXT_CHARS = 600
_EXAMPLE_CHARS = 160


@dataclass(frozen=True)
class Candidate:
    nodes: int  # estimated from a sample, if they are many
    confidence: float | None  # of the run's own labels among them
    words: list[str]
    examples: list[tuple[object, str]]  # ids and texts, the most typical first


def candidates(scored_run: ScoredRun) -> list[Candidate]:
    """The largest first."""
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
    for places, words in zip(members, distinctive_words(texts, members, _WORDS), strict=True):
        typical = places[np.argsort(-vectors[places] @ vectors[places].mean(0))[:_EXAMPLES]]
        examples = [(records[at, 0], texts[at][:_EXAMPLE_CHARS]) for at in typical]
        size = round(len(places) * is_other.sum() / len(others))
        confidence = others["confidence"][places][~others["by_person"][places]]
        found.append(Candidate(size, float(confidence.mean()) if len(confidence) else None, words, examples))
    return sorted(found, key=lambda candidate: -candidate.nodes)


def _groups(vectors: np.ndarray) -> np.ndarray:
    """Ward's clustering, cut where the silhouette is best."""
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
