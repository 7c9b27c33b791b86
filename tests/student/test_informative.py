import numpy as np
import pytest

from graphreact_ray.labels.recalibration import Recalibration
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.student.informative import _Process, most_informative
from tests.student.worlds import World

seeds = pytest.mark.parametrize("seed", range(3))


def chosen_from(world, rows, count, seen=()):
    pool = world.features(rows)
    places = most_informative(pool, LabelSpace([]).margins(pool.prior), world.features(list(seen)), count)
    return np.asarray(rows)[places]


@seeds
def test_chosen_labels_teach_more_than_random_ones(seed):
    world = World(seed, 3)
    chosen = chosen_from(world, np.arange(2000), 30)
    at_random = [world.accuracy(world.student(known=world.rng.permutation(2000)[:30])) for _ in range(5)]
    assert world.accuracy(world.student(known=chosen)) > np.mean(at_random)


@seeds
def test_twins_come_last(seed):
    world = World(seed, 1)
    chosen = chosen_from(world, np.repeat(np.arange(10), 5), 50, seen=[0])
    assert sorted(chosen[:9]) == list(range(1, 10))
    assert sorted(chosen) == sorted(np.repeat(np.arange(10), 5))


def test_an_update_gives_the_posterior_of_a_fresh_fit():
    vectors = World(0, 1).nodes.vectors[:200]
    weights = np.linspace(0.1, 1, 200, dtype=np.float32)
    updated = _Process(vectors, weights, vectors[:2])
    for at in range(2, 30):
        updated.observe(at)
    fresh = _Process(vectors, weights, vectors[:30])
    np.testing.assert_allclose(updated.gains(), fresh.gains(), rtol=1e-3)


@seeds
@pytest.mark.parametrize("power", [0.4, 2])
def test_recalibration_finds_the_accuracy_and_changes_no_label(seed, power):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.full(8, 0.2), 3000).astype(np.float32)
    confidence = probabilities.max(1)
    is_right = rng.random(3000) < confidence**power
    after = Recalibration.fit(confidence[:500], is_right[:500])(probabilities)
    assert abs(after.max(1).mean() - is_right.mean()) < 0.05 < abs(confidence.mean() - is_right.mean())
    assert (after.argmax(1) == probabilities.argmax(1)).all()
    assert (np.diff(after.max(1)[np.argsort(confidence)]) > -1e-6).all()
    np.testing.assert_allclose(after.sum(1), 1, atol=1e-3)
