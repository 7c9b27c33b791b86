"""Scoring texts against the classes' names, descriptions and examples, by meaning and by shared words."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer, TfidfVectorizer

from graphreact_ray.graph.format import Embed, unit_rows
from graphreact_ray.run.class_history import Wording


def class_vectors(wordings: Sequence[Wording], embed: Embed, example_weight: float) -> np.ndarray:
    """Return a unit vector for each class. It is the mean of several wordings, which is steadier than any one."""
    names = [wording.name for wording in wordings]
    plain = unit_rows(embed(names) + embed([f"This text is about {name}." for name in names]))
    total = unit_rows(plain + _distinctive_pieces(names, embed))
    descriptions = [[f"{each.name}: {each.description}"] * bool(each.description) for each in wordings]
    examples = [each.texts for each in wordings]
    return unit_rows(total + _means(descriptions, embed) + example_weight * _means(examples, embed))


def _means(groups: list[list[str]], embed: Embed) -> np.ndarray | float:
    """Return the direction of each group's texts, or zeros for a group with none."""
    if not any(groups):
        return 0.0
    vectors = embed(list(itertools.chain(*groups)))
    ends = np.cumsum(list(map(len, groups)))
    return unit_rows(np.array([part.sum(0) for part in np.split(vectors, ends[:-1])]))


def _distinctive_pieces(classes: Sequence[str], embed: Embed) -> np.ndarray:
    """Embed the comma-separated pieces of each name, as in "Networking, Routing". Rarer pieces weigh more."""
    pieces = [[piece.strip() for piece in name.split(",")] for name in classes]
    shared = Counter(piece for name in pieces for piece in name)
    vectors = dict(zip(shared, embed(list(shared)), strict=True))
    return unit_rows(np.array([sum(vectors[piece] / shared[piece] for piece in name) for name in pieces]))


def word_matches(wordings: Sequence[Wording], texts: Sequence[str]) -> np.ndarray:
    """Return a TF-IDF score for each text and class. A term counts for less the more classes have it."""
    names = [" ".join([each.name, each.description, *each.texts]) for each in wordings]
    terms = sorted({term for name in names for term in _terms(name)})
    if not terms:
        return np.zeros((len(texts), len(names)), np.float32)
    weigher = TfidfVectorizer(analyzer=_terms, vocabulary=terms, sublinear_tf=True, norm=None, dtype=np.float32)
    found = weigher.fit_transform(texts)
    wanted = weigher.transform(names)
    wanted = wanted.multiply(1 / np.sqrt(np.maximum(wanted.getnnz(0), 1))).tocsr()
    lengths = np.sqrt(np.asarray(wanted.power(2).sum(1))).ravel()
    return np.asarray((found @ wanted.T).toarray() / np.maximum(lengths, 1e-9), dtype=np.float32)


def distinctive_words(texts: list[str], members: list[np.ndarray], count: int) -> list[list[str]]:
    """Return, for each group of texts, the words that many of its texts hold and few other texts do."""
    if not any(map(words_in, texts)):
        return [[] for _ in members]
    counter = CountVectorizer(analyzer=words_in, binary=True)
    holds = counter.fit_transform(texts)
    words = counter.get_feature_names_out()
    overall = np.asarray(holds.mean(0)).ravel()
    found = []
    for places in members:
        share = np.asarray(holds[places].mean(0)).ravel()
        scores = share * np.log(np.maximum(share, 1e-9) / overall)
        found.append([words[at] for at in np.argsort(-scores, kind="stable")[:count] if scores[at] > 0])
    return found


def words_in(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]{2,}", text.lower()) if word not in ENGLISH_STOP_WORDS]


def _terms(text: str) -> list[str]:
    """Return crude stems of the text's words, and each pair of adjacent stems."""
    stems = [re.sub(r"(ies|ing|s)$", "", word)[:6] for word in words_in(text)]
    return stems + [f"{one} {other}" for one, other in itertools.pairwise(stems)]
