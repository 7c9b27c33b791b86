"""Class names as vectors, with the real embedder."""

import numpy as np

from graphreact_ray.student.constants import NameConstants
from graphreact_ray.student.names import class_vectors

TEXTS = [
    "An algorithm that routes packets between computers on the internet.",
    "An algorithm that ranks web pages for a search query.",
    "An algorithm whose proof bounds its worst running time.",
]


def vectors_for(classes, embed, descriptions=None, texts=TEXTS):
    return class_vectors(classes, descriptions or {}, texts, embed(TEXTS).mean(0), embed, NameConstants())


def test_each_text_is_nearest_to_the_unit_vector_of_its_class(embed):
    vectors = vectors_for(["Networking", "Information Retrieval", "Complexity Theory"], embed)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert (embed(TEXTS) @ vectors.T).argmax(1).tolist() == [0, 1, 2]


def test_a_description_gives_meaning_to_its_class_alone(embed):
    codes = ["A1", "B2", "C3"]
    bare = vectors_for(codes, embed)
    described = vectors_for(codes, embed, {"C3": "routing packets on the internet"})
    np.testing.assert_allclose(described[:2], bare[:2], atol=1e-6)
    assert described[2] @ embed(TEXTS)[0] > bare[2] @ embed(TEXTS)[0] + 0.15


def test_a_piece_that_classes_share_counts_for_less(embed):
    shared = vectors_for(["Hardware, Memory", "Hardware, Displays", "Hardware, Keyboards"], embed, texts=[""])[0]
    unshared = vectors_for(["Hardware, Memory", "Art, Displays", "Music, Keyboards"], embed, texts=[""])[0]
    hardware, memory = embed(["Hardware", "Memory"])
    assert shared @ hardware < unshared @ hardware - 0.02
    assert shared @ memory > unshared @ memory + 0.02


def test_a_vague_name_is_read_beside_the_graphs_typical_words(embed):
    (subject,) = embed(["algorithms"])
    alone, in_context = (vectors_for(["Theory", "Practice"], embed, texts=texts) for texts in ([""], TEXTS))
    assert (in_context @ subject > alone @ subject + 0.05).all()
