from dataclasses import replace

import numpy as np
import pytest

from graphreact_ray.student.bias import remove_class_bias
from graphreact_ray.student.interface import Examples
from graphreact_ray.student.regression import CentredRidge, Ridge
from graphreact_ray.student.warnings import teacher_warnings
from tests.student.worlds import CLASSES, World

seeds = pytest.mark.parametrize("seed", range(3))


@seeds
def test_a_constant_or_random_teacher_is_ignored(seed):
    world = World(seed, 1)
    for answers in (np.full(200, seed), world.rng.integers(CLASSES, size=200)):
        student = world.student(answers)
        assert student.trust < 0.1
        assert world.accuracy(student) > world.accuracy(world.student()) - 0.01


@seeds
@pytest.mark.parametrize(("name_noise", "shift"), [(None, 0), (0.3, 1)])
def test_a_right_teacher_wins_over_a_prior_that_is_blank_or_wrong(seed, name_noise, shift):
    world = World(seed, name_noise, shift)
    assert world.accuracy(world.student(world.truth[:200])) > 0.75 > 0.3 > world.accuracy(world.student())


@seeds
def test_known_labels_overrule_a_teacher_that_is_consistently_wrong(seed):
    world = World(seed, 0.3)
    wrong = (world.truth[:200] + 1) % CLASSES
    student = world.student(wrong, known=30)
    assert world.student(wrong).trust > 0.5 > 0.1 > student.trust
    assert world.accuracy(student) > world.accuracy(world.student(known=30)) - 0.01


@seeds
@pytest.mark.parametrize("name_noise", [0.3, 1])
def test_corrections_alone_do_not_harm_the_other_nodes(seed, name_noise):
    world = World(seed, name_noise)
    before = world.student().probabilities(world.nodes)
    wrong = np.flatnonzero(before.argmax(1) != world.truth)
    for corrected in (wrong[:50], wrong[np.argsort(-before.max(1)[wrong])[:50]]):
        after = world.student(known=corrected).probabilities(world.nodes)
        gained = (after.argmax(1) == world.truth) * 1.0 - (before.argmax(1) == world.truth)
        assert np.delete(gained, corrected).mean() > -0.005


@seeds
def test_each_nodes_own_answer_counts_as_far_as_known_labels_bear_it_out(seed):
    world = World(seed, 0.3)
    right = world.truth
    random = world.rng.integers(CLASSES, size=len(right))
    for said, least in ((right, 0.99), (random, world.accuracy(world.student()) - 0.03)):
        world.answer_every_node(said)
        assert world.accuracy(world.student(said, known=60)) > least
    mostly_right = np.where(world.rng.random(len(right)) < 0.03, (right + 1) % CLASSES, right)
    world.answer_every_node(mostly_right)
    assert world.accuracy(world.student(mostly_right, known=np.flatnonzero(mostly_right != right)[:30])) > 0.94


@seeds
def test_more_of_the_same_mistakes_do_not_make_the_student_much_surer(seed):
    world = World(seed, 1)
    answers = np.where(world.rng.random(2000) < 0.4, 0, world.truth)
    few, many = (world.student(answers[:count]).probabilities(world.nodes) for count in (200, 2000))
    assert many.max(1).mean() < few.max(1).mean() + 0.05


@pytest.mark.parametrize("answers", range(9))
@pytest.mark.parametrize("known", [0, 1, 2])
def test_very_little_evidence_gives_probabilities(answers, known):
    world = World(0, 1)
    probabilities = world.student(world.truth[:answers], known).probabilities(world.nodes)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    assert probabilities.min() >= 0


def test_a_class_bias_is_removed_but_a_certain_answer_stays():
    truth = np.repeat([0, 1, 2], [40, 30, 30])
    biased = np.exp(np.eye(3)[truth] + [0, 0, 2])
    assert (remove_class_bias(biased / biased.sum(1, keepdims=True)).argmax(1) == truth).all()
    np.testing.assert_allclose(remove_class_bias(np.eye(3)[truth]), np.eye(3)[truth])


def test_a_left_out_prediction_is_that_of_a_fit_without_the_row():
    features, targets = np.random.default_rng(0).normal(size=(2, 12, 5))
    expected = features[0] @ Ridge(features[1:], 0.7).weights(targets[1:])
    np.testing.assert_allclose(Ridge(features, 0.7).left_out(targets)[0], expected, atol=1e-5)
    targets -= targets.mean(0)
    rest = CentredRidge(features[1:], 0.7)
    expected = (features[0] - rest.middle) @ rest.weights(targets[1:]) + targets[1:].mean(0)
    np.testing.assert_allclose(CentredRidge(features, 0.7).left_out(targets)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("said", "weight", "expected"),
    [
        ([0, 1, 2] * 9, 0.7, []),
        ([], 0, []),
        ([1, 2], 0, ["ignored"]),
        ([1] * 27, 0, ["ignored", "one category: 100% say 'b'"]),
        ([1, 2, 0] * 9, 0.7, ["For 100% of the nodes"]),
    ],
)
def test_warnings(said, weight, expected):
    warnings = teacher_warnings(["a", "b", "c"], np.array(said, int), np.arange(len(said)) % 3, weight)
    assert all(words in warning for words, warning in zip(expected, warnings, strict=True))


def test_labels_of_few_classes_count_in_full_where_a_review_asked_for_them():
    world = World(0, name_noise=1.0)
    rows = np.flatnonzero(world.truth < 2)[:25]
    labels = Examples(world.features(rows), np.eye(CLASSES, dtype=np.float32)[world.truth[rows]])
    nothing = Examples(world.features(rows[:0]), labels.probabilities[:0])
    given, reviewed = (world.fitted(nothing, replace(labels, asked=asked)) for asked in (0, 25))
    assert np.linalg.norm(reviewed.blend.correction) > 2 * np.linalg.norm(given.blend.correction)
