"""Class names as vectors, with the real embedder."""

import numpy as np
import pytest

from graphreact_ray.run.class_history import Wording
from graphreact_ray.student.names import class_vectors

TEXTS = [
    "An algorithm that routes packets between computers on the internet.",
    "An algorithm that ranks web pages for a search query.",
    "An algorithm whose proof bounds its worst running time.",
]


def vectors_for(classes, embed, **last):
    """The last class may have a description or examples."""
    return class_vectors(
        [*(Wording(name=name) for name in classes[:-1]), Wording(name=classes[-1], **last)], embed, 1.5
    )


def test_each_text_is_nearest_to_the_unit_vector_of_its_class(embed):
    vectors = vectors_for(["Networking", "Information Retrieval", "Complexity Theory"], embed)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert (embed(TEXTS) @ vectors.T).argmax(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "meaning", [{"description": "routing packets on the internet"}, {"written": ["IP routers", "BGP"]}]
)
def test_a_description_or_examples_give_meaning_to_their_class_alone(embed, meaning):
    codes = ["A1", "B2", "C3"]
    bare = vectors_for(codes, embed)
    described = vectors_for(codes, embed, **meaning)
    np.testing.assert_allclose(described[:2], bare[:2], atol=1e-6)
    assert described[2] @ embed(TEXTS)[0] > bare[2] @ embed(TEXTS)[0] + 0.15


def test_a_piece_that_classes_share_counts_for_less(embed):
    shared = vectors_for(["Hardware, Memory", "Hardware, Displays", "Hardware, Keyboards"], embed)[0]
    unshared = vectors_for(["Hardware, Memory", "Art, Displays", "Music, Keyboards"], embed)[0]
    hardware, memory = embed(["Hardware", "Memory"])
    assert shared @ hardware < unshared @ hardware - 0.02
    assert shared @ memory > unshared @ memory + 0.02
