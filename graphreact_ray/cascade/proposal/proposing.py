"""Proposing classes. Twice as many clusters as wanted are found and named, and the LLM helps to merge them."""

import re
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from graphreact_ray.cascade.proposal import clusters
from graphreact_ray.cascade.proposal.naming import ClusterNamer, Question
from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.format import Embed
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.storage import Folder
from graphreact_ray.student.clusters import k_means
from graphreact_ray.student.features import smoothed_for_clusters
from graphreact_ray.tables.class_table import examples_cell

USUAL_COUNT = 24
MOST_CLASSES = 200
_SAMPLE = 8000
_NODES_A_CLASS = 25  # By default, the sample has at least this many nodes for each class.
_EXAMPLES = 12
_SHOWN = 8  # The LLM is shown this many of a class's examples.
_WORDS = 8
_TEXT_CHARS = 600
_EXAMPLE_CHARS = 80
_MOST_NAME_WORDS = 5
_SWAY = 0.5  # Between the LLM's firmest no and its firmest yes, two clusters' distance changes by this share.
_SAME_NAME = 0.5  # The distance between two clusters with the same name is multiplied by this.
_VAGUE = 0.55  # A name is vague if it matches its nodes less than this times as well as their typical words do.
_COPIED = 20  # A description that copies this many characters in a row from one example describes only that node.


@dataclass(frozen=True)
class Sample:
    ids: list[object]
    texts: list[str]
    vectors: np.ndarray  # the nodes' text vectors, not smoothed
    points: np.ndarray  # the denoised vectors, which are clustered
    share: float  # the sample's share of the graph's nodes
    embed: Embed | None  # None where the vectors were supplied

    @classmethod
    def of(cls, compute: Compute, seed: int, scratch: Folder) -> "Sample":
        reader, total = compute.reader, compute.graph.manifest.nodes
        nodes = np.random.default_rng(seed).permutation(total)[:_SAMPLE]
        smoothed = smoothed_for_clusters(compute, nodes, scratch)
        records = reader.records(nodes, _TEXT_CHARS)
        texts = [" ".join(full_text(title, text).split()) for _, title, text in records]
        vectors = reader.vectors(nodes)
        points = clusters.denoised(vectors, reader.vectors(nodes, smoothed))
        embed = compute.embedder() if compute.graph.manifest.embedder else None
        return cls(records[:, 0].tolist(), texts, vectors, points, len(nodes) / total, embed)


@dataclass(frozen=True)
class _Group:
    places: np.ndarray
    name: str  # empty unless the LLM gave one
    words: list[str]
    examples: list[tuple[object, str]]

    def question(self, template: str) -> Question:
        return Question(template, [text for _, text in self.examples[:_SHOWN]], ", ".join(self.words))


def propose(sample: Sample, count: int | None, naming: ClusterNamer, seed: int) -> list[dict[str, Any]]:
    """Return a row for each proposed class, the largest first.

    With no `count`, similar classes that get the same name are merged.
    """
    wanted = count or int(np.clip(len(sample.ids) // _NODES_A_CLASS, 2, USUAL_COUNT))
    members = sorted(k_means(sample.points, 2 * wanted, seed), key=len, reverse=True)
    if len(members) < 2:
        return []
    wanted = min(wanted, len(members))
    groups = _named(_groups(sample, members, [""] * len(members)), naming, "Naming clusters", 2 * wanted)
    groups = _merged(sample, groups, _adjusted_distances(sample, groups, naming, 2 * wanted), wanted)
    groups = _named(groups, naming, "Naming classes")
    if count is None:
        distances = clusters.distances(sample.points, [group.places for group in groups])
        groups = _merged(sample, groups, np.where(_have_same_name(groups), distances, 2 * len(groups)), None)
    replies = naming.ask("Describing classes", [group.question("describe_class") for group in groups])
    return [
        {
            "label": label,
            "description": _description(reply.text, group),
            "nodes": round(len(group.places) / sample.share),
            "examples": examples_cell(group.examples),
        }
        for label, reply, group in zip(_labels(groups, sample), replies, groups, strict=True)
    ]


def _groups(sample: Sample, members: list[np.ndarray], names: list[str]) -> list[_Group]:
    from graphreact_ray.student.names import distinctive_words  # It imports scikit-learn, which takes a second.

    groups = []
    for places, name, words in zip(members, names, distinctive_words(sample.texts, members, _WORDS), strict=True):
        chosen = clusters.examples_of(sample.vectors, places, _EXAMPLES)
        examples = [(sample.ids[at], sample.texts[at][:_EXAMPLE_CHARS]) for at in chosen]
        groups.append(_Group(places, name, words, examples))
    return groups


def _named(groups: list[_Group], naming: ClusterNamer, title: str, reserved: int = 0) -> list[_Group]:
    replies = naming.ask(title, [group.question("name_class") for group in groups], reserved)
    return [replace(old, name=_name_in(reply.text) or old.name) for old, reply in zip(groups, replies, strict=True)]


def _merged(sample: Sample, groups: list[_Group], distances: np.ndarray, count: int | None) -> list[_Group]:
    """Merge the groups and return them, the largest first. Each takes the name of its largest part."""
    merges = clusters.merged(distances, count)
    merges.sort(key=lambda numbers: -sum(len(groups[at].places) for at in numbers))
    members = [np.concatenate([groups[at].places for at in numbers]) for numbers in merges]
    return _groups(sample, members, [groups[numbers[0]].name for numbers in merges])


def _have_same_name(groups: list[_Group]) -> np.ndarray:
    folded = np.array([group.name.casefold() for group in groups])
    return np.asarray((folded[:, None] == folded) & (folded != ""))


def _adjusted_distances(sample: Sample, groups: list[_Group], naming: ClusterNamer, reserved: int) -> np.ndarray:
    """Return the distances between groups, adjusted by asking the LLM whether the nearest pairs belong together.

    Its answers count by rank, since a model may favour either yes or no.
    """
    from scipy.stats import rankdata

    distances = clusters.distances(sample.points, [group.places for group in groups])
    pairs = np.transpose(np.triu_indices(len(groups), 1))
    pairs = pairs[np.argsort(distances[tuple(pairs.T)], kind="stable")[: len(groups)]]
    shown = [f"{group.name or 'Unnamed'} ({', '.join(group.words)})" for group in groups]
    replies = naming.ask(
        "Merging", [Question("same_class", [shown[one], shown[other]]) for one, other in pairs], reserved
    )
    for (one, other), rank in zip(pairs, rankdata([reply.yes for reply in replies]) / (len(pairs) + 1), strict=True):
        distances[one, other] = distances[other, one] = distances[one, other] * (1 - _SWAY * (rank - 0.5))
    return np.where(_have_same_name(groups), _SAME_NAME * distances, distances)


def _name_in(reply: str) -> str:
    """Return the class name in a reply, or "" if it has none. A chat model may repeat the reply's start, in bold."""
    reply = re.sub(r"(?i)^\W*common [\w ]+:", "", reply)
    name = " ".join(re.sub(r"[^\w\s&+#'/-]", " ", re.split(r"[.;:(]\s|[.;:(]$|,", reply)[0]).split()).strip("'/- ")
    return name[:1].upper() + name[1:] if len(name.split()) <= _MOST_NAME_WORDS and re.search(r"[^\W\d_]", name) else ""


def _labels(groups: list[_Group], sample: Sample) -> list[str]:
    """Return a distinct label for each group.

    Typical words are added to a vague or repeated name, and they stand in for a name that the LLM did not give.
    """
    labels = [group.name for group in groups]
    is_clear = _have_same_name(groups).sum(1) == 1
    if sample.embed:
        means = np.array([sample.vectors[group.places].mean(0) for group in groups]) - sample.vectors.mean(0)
        typical = [", ".join(group.words[:3]) for group in groups]
        name_match, words_match = ((sample.embed(texts) * means).sum(1) for texts in (labels, typical))
        is_clear &= name_match >= _VAGUE * words_match
    found: dict[str, str] = {}
    for number, (label, group) in enumerate(zip(labels, groups, strict=True), 1):
        words = ", ".join([word for word in group.words if word not in label.casefold()][:2]) or f"class {number}"
        name = words.capitalize() if not label else label if is_clear[number - 1] else f"{label} ({words})"
        name += f" {number}" * (name.casefold() in found)
        found[name.casefold()] = name
    return list(found.values())


def _description(reply: str, group: _Group) -> str:
    matches = (SequenceMatcher(None, reply.lower(), text.lower()).find_longest_match() for _, text in group.examples)
    sentence, words = re.split(r"\.(\s|$)", reply)[0].strip("- "), reply.lower().split()
    # The reply is dropped if it copies an example, or repeats itself in a loop.
    if max(match.size for match in matches) >= _COPIED or len(set(words)) <= len(words) / 2:
        sentence = ""
    parts = [sentence[:1].upper() + sentence[1:], "Typical words: " * bool(group.words) + ", ".join(group.words)]
    return ". ".join(filter(None, parts))
