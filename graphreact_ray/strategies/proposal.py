"""Proposing classes: twice as many clusters are found and named, the LLM helps to merge them, and names the result."""

import re
from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from graphreact_ray.execution.session import Compute
from graphreact_ray.graph.format import Embed
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.runs.class_list import examples_cell
from graphreact_ray.selection import clusters
from graphreact_ray.storage import Folder
from graphreact_ray.students.features import smoothed_for_clusters
from graphreact_ray.teachers.naming import Naming, Question

USUAL_COUNT = 24
MOST_CLASSES = 200
_SAMPLE = 8000
_NODES_A_CLASS = 25  # at least, by default
_EXAMPLES = 12
_SHOWN = 8  # of those, to the LLM
_WORDS = 8
_TEXT_CHARS = 600
_EXAMPLE_CHARS = 80
_MOST_NAME_WORDS = 5
_SWAY = 0.5  # of the distance between two clusters, from the LLM's no to its yes
_SAME_NAME = 0.5  # of their distance is left
_VAGUE = 0.55  # A name is vague if it is less than this as like its nodes as their typical words are.
_COPIED = 20  # characters in a row of one example, with which a description is of that node alone


@dataclass(frozen=True)
class Sample:
    ids: list[object]
    texts: list[str]
    vectors: np.ndarray  # their own
    points: np.ndarray  # that are clustered
    share: float  # of the graph
    embed: Embed | None  # None where the vectors were supplied

    @classmethod
    def of(cls, compute: Compute, seed: int, scratch: Folder) -> "Sample":
        reader, total = compute.reader, compute.graph.manifest.nodes
        nodes = np.random.default_rng(seed).permutation(total)[:_SAMPLE]
        smoothed = smoothed_for_clusters(compute, nodes, scratch)
        records = reader.records(nodes, _TEXT_CHARS)
        texts = [" ".join(full_text(title, text).split()) for _, title, text in records]
        points = clusters.denoised(reader.vectors(nodes, smoothed))
        embed = compute.embedder() if compute.graph.manifest.embedder else None
        return cls(records[:, 0].tolist(), texts, reader.vectors(nodes), points, len(nodes) / total, embed)


@dataclass(frozen=True)
class _Group:
    places: np.ndarray
    words: list[str]
    examples: list[tuple[object, str]]

    def question(self, template: str) -> Question:
        return Question(template, [text for _, text in self.examples[:_SHOWN]], ", ".join(self.words))


def propose(sample: Sample, count: int | None, naming: Naming, seed: int) -> list[dict[str, Any]]:
    """A row for each class, the largest first."""
    wanted = count or int(np.clip(len(sample.ids) // _NODES_A_CLASS, 2, USUAL_COUNT))
    small = _groups(sample, clusters.k_means(sample.points, 2 * wanted, seed))
    wanted = min(wanted, len(small))
    names = [
        _name_in(reply.text)
        for reply in naming.ask("Naming clusters", [g.question("name_class") for g in small], 2 * wanted)
    ]
    merges = clusters.merged(_apart(sample, small, names, naming, 2 * wanted), wanted) if wanted > 1 else [np.arange(1)]
    merges.sort(key=lambda numbers: -sum(len(small[at].places) for at in numbers))
    groups = _groups(sample, [np.concatenate([small[at].places for at in numbers]) for numbers in merges])
    replies = naming.ask("Naming classes", [group.question("name_class") for group in groups])
    labels = [_name_in(reply.text) or names[numbers[0]] for reply, numbers in zip(replies, merges, strict=True)]
    replies = naming.ask("Describing classes", [group.question("describe_class") for group in groups])
    return [
        {
            "label": label,
            "description": _description(reply.text, group),
            "nodes": round(len(group.places) / sample.share),
            "examples": examples_cell(group.examples),
        }
        for label, reply, group in zip(_telling(labels, groups, sample), replies, groups, strict=True)
    ]


def _groups(sample: Sample, members: list[np.ndarray]) -> list[_Group]:
    """The largest first."""
    from graphreact_ray.students.names import distinctive_words  # It imports scikit-learn, which takes a second.

    members = sorted(members, key=len, reverse=True)
    groups = []
    for places, words in zip(members, distinctive_words(sample.texts, members, _WORDS), strict=True):
        chosen = clusters.examples_of(sample.vectors, places, _EXAMPLES)
        groups.append(_Group(places, words, [(sample.ids[at], sample.texts[at][:_EXAMPLE_CHARS]) for at in chosen]))
    return groups


def _apart(sample: Sample, groups: list[_Group], names: list[str], naming: Naming, kept: int) -> np.ndarray:
    """The LLM is asked about the nearest pairs. Its answers count by rank, since a model may favour either word."""
    from scipy.stats import rankdata

    apart = clusters.distances(sample.points, [group.places for group in groups])
    pairs = np.transpose(np.triu_indices(len(groups), 1))
    pairs = pairs[np.argsort(apart[tuple(pairs.T)], kind="stable")[: len(groups)]]
    shown = [f"{name or 'Unnamed'} ({', '.join(group.words)})" for name, group in zip(names, groups, strict=True)]
    replies = naming.ask("Merging", [Question("same_class", [shown[one], shown[other]]) for one, other in pairs], kept)
    for (one, other), rank in zip(pairs, rankdata([reply.yes for reply in replies]) / (len(pairs) + 1), strict=True):
        apart[one, other] = apart[other, one] = apart[one, other] * (1 - _SWAY * (rank - 0.5))
    folded = np.array([name.casefold() for name in names])
    return np.where((folded[:, None] == folded) & (folded != ""), _SAME_NAME * apart, apart)


def _name_in(reply: str) -> str:
    """Empty if the reply is no name."""
    name = " ".join(re.sub(r"[^\w\s&+#'/-]", " ", re.split(r"[.;:(]\s|[.;:(]$|,", reply)[0]).split()).strip("'/- ")
    return name[:1].upper() + name[1:] if len(name.split()) <= _MOST_NAME_WORDS and re.search(r"[^\W\d_]", name) else ""


def _telling(labels: list[str], groups: list[_Group], sample: Sample) -> list[str]:
    """Typical words are added to vague names and to namesakes, and name a class that the LLM did not."""
    counts = Counter(map(str.casefold, labels))
    is_clear = np.array([counts[label.casefold()] == 1 for label in labels])
    if sample.embed:
        means = np.array([sample.vectors[group.places].mean(0) for group in groups]) - sample.vectors.mean(0)
        typical = [", ".join(group.words[:3]) for group in groups]
        own, best = ((sample.embed(texts) * means).sum(1) for texts in (labels, typical))
        is_clear &= own >= _VAGUE * best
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
    if max(match.size for match in matches) >= _COPIED or len(set(words)) <= len(words) / 2:  # or it is a loop
        sentence = ""
    parts = [sentence[:1].upper() + sentence[1:], "Typical words: " * bool(group.words) + ", ".join(group.words)]
    return ". ".join(filter(None, parts))
