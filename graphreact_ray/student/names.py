"""Scoring texts against the class names alone, by meaning and by shared words."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer, TfidfVectorizer

from graphreact_ray.graph.format import Embed, unit_rows
from graphreact_ray.student.constants import NameConstants


def class_vectors(
    classes: Sequence[str],
    descriptions: Mapping[str, str],
    texts: Sequence[str],
    centre: np.ndarray,
    embed: Embed,
    constants: NameConstants,
) -> np.ndarray:
    """Return a unit vector for each class. It is the mean of several wordings, which is steadier than any one."""
    plain = unit_rows(embed(list(classes)) + embed([f"This text is about {name}." for name in classes]))
    total = unit_rows(plain + _distinctive_pieces(classes, embed))
    typical = _typical_words(texts, centre, embed, constants)
    if typical:  # "Theory" means little until it is set beside the words that are typical of the graph.
        total = unit_rows(total + constants.context_weight * embed([f"{name} ({typical})" for name in classes]))
    described = [at for at, name in enumerate(classes) if name in descriptions]
    if described:
        total[described] += embed([f"{classes[at]}: {descriptions[classes[at]]}" for at in described])
    return unit_rows(total)


def _distinctive_pieces(classes: Sequence[str], embed: Embed) -> np.ndarray:
    """Embed the comma-separated pieces of each name, as in "Networking, Routing". Rarer pieces weigh more."""
    pieces = [[piece.strip() for piece in name.split(",")] for name in classes]
    shared = Counter(piece for name in pieces for piece in name)
    vectors = dict(zip(shared, embed(list(shared)), strict=True))
    return unit_rows(np.array([sum(vectors[piece] / shared[piece] for piece in name) for name in pieces]))


def _typical_words(texts: Sequence[str], centre: np.ndarray, embed: Embed, constants: NameConstants) -> str:
    """Return the few common words whose vectors are nearest to that of the mean text, joined by commas."""
    counts = Counter(word for text in texts[: constants.texts_counted] for word in dict.fromkeys(words_in(text)))
    common = [word for word, _ in counts.most_common(constants.common_words)]
    if not common:
        return ""
    nearest = np.argsort(-embed(common) @ centre)[: constants.context_words]
    return ", ".join(common[at] for at in nearest)


def word_matches(classes: Sequence[str], descriptions: Mapping[str, str], texts: Sequence[str]) -> np.ndarray:
    """Return a TF-IDF score for each text and class. A term counts for less the more classes have it."""
    names = [f"{name} {descriptions.get(name, '')}" for name in classes]
    terms = sorted({term for name in names for term in _terms(name)})
    if not terms:
        return np.zeros((len(texts), len(classes)), np.float32)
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
