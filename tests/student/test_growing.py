"""When the student takes a network. Accuracy is judged on real answers elsewhere."""

from dataclasses import replace

import numpy as np

from graphreact_ray.student.growing import GrowingStudent
from graphreact_ray.student.interface import Examples, TrainingSet
from tests.student.worlds import CLASSES, CONSTANTS, World


def fitted(world, classes, trust):
    answers = Examples(world.features(slice(len(classes))), np.eye(CLASSES, dtype=np.float32)[classes])
    student = GrowingStudent(world.prior, CONSTANTS)
    student.fit(TrainingSet(answers, answers.take(np.arange(0)), lambda: world.nodes, trust=trust))
    return student


def test_a_network_needs_many_answers_from_a_trusted_teacher_and_is_saved():
    world = World(0, 1)
    signs = np.sign(world.vectors[:, :2] - world.vectors[:, :2].mean(0))
    curved = (signs.prod(1) > 0).astype(int)  # No line parts these two classes.
    assert not fitted(world, curved[:400], 1).blend.network
    assert not fitted(world, curved[:1500], 0.1).blend.network
    student = fitted(world, curved[:1500], 1)
    unseen = student.probabilities(world.nodes)[1500:].argmax(1) == curved[1500:]
    linear = replace(student.blend, network=None).probabilities(world.nodes)[1500:].argmax(1) == curved[1500:]
    assert unseen.mean() > linear.mean() + 0.1

    loaded = GrowingStudent(world.prior, CONSTANTS)
    loaded.load(student.save())
    np.testing.assert_array_equal(loaded.probabilities(world.nodes), student.probabilities(world.nodes))
