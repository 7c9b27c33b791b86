"""The promise's mathematics, on simulated labels. `benchmarks.reviewing` checks it on real ones."""

import numpy as np
import pytest

from graphreact_ray.analysis.promise import RISK, promise, weak_classes

NODES = 20_000
CONFIDENCE = np.linspace(0, 1, NODES)


@pytest.mark.parametrize(
    "chances",
    [np.full(NODES, 0.89), 0.7 + 0.3 * CONFIDENCE, 1 - 0.3 * CONFIDENCE, np.where(CONFIDENCE > 0.6, 0.99, 0.5)],
    ids=["just short", "rising", "falling", "a step"],
)
@pytest.mark.parametrize("audited", [40, 300])
def test_it_is_broken_no_more_often_than_it_says(chances, audited):
    rng = np.random.default_rng(0)
    is_right = rng.random(NODES) < chances
    broken = []
    for sample in rng.integers(NODES, size=(200, audited)):
        threshold = promise(CONFIDENCE[::20], CONFIDENCE[sample], is_right[sample], 0.9).threshold
        broken.append(threshold is not None and is_right[threshold <= CONFIDENCE].mean() < 0.9)
    assert np.mean(broken) <= RISK


def test_it_accepts_most_of_what_can_be():
    sample = CONFIDENCE[:: NODES // 400]
    assert 0.2 < promise(CONFIDENCE, sample, sample > 0.3, 0.9).threshold <= 0.3


def test_a_good_run_is_accepted_even_if_its_confidence_says_nothing():
    assert promise(CONFIDENCE, np.linspace(0, 1, 300), np.arange(300) % 20 > 0, 0.9).threshold == 0


@pytest.mark.parametrize("audited", [0, 5, 20])
def test_a_small_audit_is_told_how_many_more_labels_will_do(audited):
    def on(count):
        return promise(CONFIDENCE, np.linspace(0, 1, count), np.ones(count, bool), 0.9)

    small = on(audited)
    assert small.threshold is None
    assert 0 < small.more_labels < 200
    assert on(audited + small.more_labels).threshold == 0


def test_more_labels_are_not_asked_for_when_they_cannot_help():
    hopeless = promise(CONFIDENCE, CONFIDENCE[::21], np.arange(len(CONFIDENCE[::21])) % 2 == 0, 0.9)
    assert (hopeless.threshold, hopeless.more_labels) == (None, None)


def test_a_class_is_weak_only_beyond_chance():
    predicted = np.repeat([0, 1, 3], 10)
    is_right = np.tile(np.arange(10), 3) < np.repeat([10, 8, 4], 10)
    assert weak_classes(predicted, is_right, 0.9) == [(3, 4, 10)]
