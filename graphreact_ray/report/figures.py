"""The numbers behind a run's tables, charts and drawings, and the groups of nodes that fit no class."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.space import NO_CLASS
from graphreact_ray.labels.tag_scores import tag_scores
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.report.explanations import Mention, NodeExplanation
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run.scoring import score, scored_tags
from graphreact_ray.run.store import PREDICTIONS
from graphreact_ray.student.explanation import Explainer

_MATRIX_CLASSES = 24
_BINS = 10
_SCORES = ("precision", "recall", "f1")
_MOST_DOTS = 14
_SAMPLE = 2000  # nodes that are grouped, and as many others to compare their words with
_MOST_GROUPS = 8
_NODES_A_GROUP = 5  # at least, on average
_WORDS = 8
_EXAMPLES = 5
_TEXT_CHARS = 600
_EXAMPLE_CHARS = 160


def by_class(rows: np.ndarray, classes: list[str]) -> list[dict[str, Any]]:
    """The classes that occur, largest first. A person's certainty is no part of a class's mean confidence."""
    from sklearn.metrics import precision_recall_fscore_support

    labelled = rows[rows["predicted"] >= 0]
    given = np.bincount(labelled["predicted"], minlength=len(classes))
    own = labelled[~labelled["by_person"]]
    confidence, counted = (np.bincount(own["predicted"], each, len(classes)) for each in (own["confidence"], None))
    *scores, true = precision_recall_fscore_support(*_scored(rows), labels=range(len(classes)), zero_division=np.nan)
    return [
        {"number": int(c), "name": classes[c], "given": given[c], "share": given[c] / len(rows), "true": int(true[c])}
        | {"confidence": confidence[c] / counted[c] if counted[c] else None}
        | {name: None if np.isnan(of[c]) else of[c] for name, of in zip(_SCORES, scores, strict=True)}
        for c in np.lexsort((-given, -true))
        if given[c] or true[c]
    ]


def by_tag(scored_run: ScoredRun) -> dict[str, Any]:
    """The scores of all tags together, and `classes` as from `by_class`. A share is that of the nodes."""
    tags, space = scored_run.tags, scored_run.run.space
    predicted, truth = (
        scored_tags(tags, scored_run.rows, scored_run.truth) if scored_run.truth else (tags[:0], tags[:0])
    )
    said, true, right = (np.asarray(each.sum(0)) for each in (predicted, truth, predicted * truth))
    given, counted = np.zeros((2, len(space)), int)
    confidence = np.zeros(len(space))
    for probabilities, by_person in _own_probabilities(scored_run):
        chosen = space.chosen(probabilities)
        given += chosen.sum(0)
        counted += chosen[~by_person].sum(0)
        confidence += (probabilities * chosen)[~by_person].sum(0)
    classes = [
        {"number": c, "name": space.classes[c], "given": given[c], "share": given[c] / tags.shape[0], "true": true[c]}
        | {"confidence": confidence[c] / counted[c] if counted[c] else None}
        | {name: right[c] / of[c] if of[c] else None for name, of in (("precision", said), ("recall", true))}
        for c in np.lexsort((-given, -true)).tolist()
    ]
    return tag_scores(predicted, truth) | {"classes": classes}


def _own_probabilities(scored_run: ScoredRun) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In blocks, as if there had been no audit, and with whether each row is a person's."""
    places, audit = scored_run.under_audit
    yield audit.probabilities, np.zeros(len(audit), bool)
    is_audited = np.isin(np.arange(len(scored_run.rows)), places)
    for number, table in scored_run.run.store.parts().each(PREDICTIONS, ["probabilities"]):
        inside = scored_run.rows["part"] == number
        kept = ~is_audited[inside]
        yield scored_run.run.space.matrix(table)[kept], scored_run.rows["by_person"][inside][kept]


@dataclass(frozen=True, eq=False)
class Confusion:
    """True classes by row and predicted ones by column. The last of each holds every other outcome."""

    name: str
    names: list[str]
    counts: np.ndarray
    cells: np.ndarray  # each node's place in the flattened counts, or -1

    @classmethod
    def of(cls, name: str, rows: np.ndarray, classes: list[str]) -> "Confusion":
        is_scored = rows["truth"] != UNLABELLED
        shown = by_class(rows[is_scored], classes)[:_MATRIX_CLASSES]
        places = np.full(len(classes) - NO_CLASS, len(shown))  # Negative numbers reach the end.
        places[[entry["number"] for entry in shown]] = np.arange(len(shown))
        width = len(shown) + 1
        cells = np.where(is_scored, places[rows["truth"]] * width + places[rows["predicted"]], -1)
        counts = np.bincount(cells[is_scored], minlength=width**2).reshape(width, width)
        return cls(name, [*(entry["name"] for entry in shown), "another class, or none"], counts, cells)


def _scored(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """True and predicted classes, with one row of neither, since scikit-learn refuses an empty list."""
    rows = rows[rows["truth"] != UNLABELLED]
    return np.append(rows["truth"], -1), np.append(rows["predicted"], -1)


def by_confidence(rows: np.ndarray) -> list[dict[str, Any]]:
    """Of the run's own labels. Where the truth is that no class fits, or an auditor gave none, a label is wrong."""
    rows = rows[(rows["predicted"] >= 0) & ~rows["by_person"]]
    bins = np.minimum((rows["confidence"] * _BINS).astype(int), _BINS - 1)
    figures = []
    for number in np.unique(bins).tolist():
        inside = rows[bins == number]
        place = {"start": number / _BINS, "width": 1 / _BINS, "nodes": len(inside), "share": len(inside) / len(rows)}
        scores = score(inside["truth"], inside["predicted"])
        figures.append(place | scores | {"confidence": float(inside["confidence"].mean())})
    return figures


def audit_by_confidence(scored_run: ScoredRun) -> list[dict[str, Any]]:
    """The bins of all the run's own labels, each scored on its audited nodes as the audit's accuracy is."""
    rows = scored_run.own.copy()
    places, audit = scored_run.under_audit
    rows["truth"] = UNLABELLED
    rows["truth"][places] = audit.truth
    return by_confidence(rows)


@dataclass(frozen=True)
class Dot:
    mention: Mention
    x: float  # from -1 to 1, with the explained node at the origin
    y: float


@dataclass(frozen=True)
class Drawing:
    dots: list[Dot]
    edges: list[tuple[float, float, float, float]]  # edges of the graph between any two of the nodes shown
    unlinked: list[Dot]  # found by similarity, with no edge to the explained node


def draw(explanation: NodeExplanation, reader: GraphReader | None) -> Drawing:
    mentions = list({mention.id: mention for mention in explanation.mentions}.values())[:_MOST_DOTS]
    angles = [2 * math.pi * (at + 0.5) / len(mentions) for at in range(len(mentions))]
    dots = [Dot(mention, -math.sin(angle), -math.cos(angle)) for mention, angle in zip(mentions, angles, strict=True)]
    if reader is None:
        return Drawing(dots, [], dots)
    nodes = np.array([explanation.node, *(mention.index for mention in mentions)])
    linked = reader.gather("linked", nodes, nodes)
    places = [(0.0, 0.0), *((d.x, d.y) for d in dots)]
    walked = {other.id for step in explanation.steps if step["action"] == "topological" for other in step["retrieved"]}
    unlinked = [dot for dot, edge in zip(dots, linked[0, 1:], strict=True) if not edge and dot.mention.id not in walked]
    return Drawing(dots, [(*places[a], *places[b]) for a, b in np.argwhere(np.triu(linked))], unlinked)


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
