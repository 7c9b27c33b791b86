"""The promise's mathematics, on simulated labels. `python -m benchmarks reviewing` checks it on real ones."""

import numpy as np
import pytest

from graphreact_ray.audit.statistics.binomial import passing_bounds
from graphreact_ray.audit.statistics.precision import RISK, Design, Goal, promise, weak_classes

NODES = 20_000
DESIGN = Design(0.9)
CONFIDENCE = np.linspace(0, 1, NODES)


@pytest.mark.parametrize(
    "chances",
    [np.full(NODES, 0.89), 0.7 + 0.3 * CONFIDENCE, 1 - 0.3 * CONFIDENCE, np.where(CONFIDENCE > 0.6, 0.99, 0.5)],
    ids=["just short", "rising", "falling", "a step"],
)
@pytest.mark.parametrize("audited", [40, 300])
def test_it_is_broken_no_more_often_than_it_says_even_if_the_audit_grows(chances, audited):
    rng = np.random.default_rng(0)
    is_right = rng.random(NODES) < chances
    broken = []
    for sample in rng.integers(NODES, size=(100, 3 * audited)):
        threshold = promise(CONFIDENCE[::20], CONFIDENCE[sample], is_right[sample], Design(0.9, audited)).threshold
        broken.append(threshold is not None and is_right[threshold <= CONFIDENCE].mean() < 0.9)
    assert np.mean(broken) <= RISK


@pytest.mark.parametrize(("risk", "allowed", "planned"), [(0.08, 0.1, 300), (0.01, 0.3, 40), (0.05, 0.02, 500)])
def test_the_chance_of_ever_passing_is_the_risk(risk, allowed, planned):
    errors = (np.random.default_rng(0).random((10_000, 1024)) < allowed).cumsum(1)
    passes = (errors < passing_bounds(risk, allowed, planned, 1024)).any(1).mean()
    assert 0.7 * risk < passes < risk + 2 * np.sqrt(risk / 10_000)


@pytest.mark.parametrize("checked", [0, 300])
def test_a_goal_that_is_just_out_of_reach_is_seldom_promised_however_often_one_looks(checked):
    """People's own labels count towards it, so the accepted set is judged with the audit's errors mended."""
    rng = np.random.default_rng(0)
    confidence = np.linspace(0, 1, 1000)
    is_right = np.ones(1000, bool)
    is_right[rng.choice(np.arange(100, 1000), 115 + checked // 10, replace=False)] = False
    false = 0
    for _ in range(100):
        order = rng.permutation(1000)
        for sample in (order[:count] for count in (60, 100, 140, 180)):
            design = Design(0.9, 200, goal=Goal(0.9, checked + len(sample)))
            threshold = promise(confidence, confidence[sample], is_right[sample], design).threshold
            rest = np.delete(is_right, sample)[np.delete(confidence, sample) >= (threshold or 2)]
            if (~rest).sum() > 0.1 * (len(rest) + len(sample) + checked):
                false += 1
                break
    assert false <= 100 * RISK


def test_all_of_a_runs_audits_share_the_risk():
    assert sum(Design(0.9, number=number).risk for number in range(1, 1000)) == pytest.approx(RISK, abs=1e-4)


def sample_of(count):
    return np.random.default_rng(0).permutation(np.linspace(0, 1, count))


def test_it_accepts_most_of_what_can_be():
    sample = sample_of(400)
    assert 0.2 < promise(CONFIDENCE, sample, sample > 0.3, DESIGN).threshold <= 0.3


def test_a_good_run_is_accepted_even_if_its_confidence_says_nothing():
    assert promise(CONFIDENCE, sample_of(300), np.arange(300) % 20 > 0, DESIGN).threshold == 0


def test_nodes_that_left_the_sampled_set_are_taken_for_its_best():
    is_right = np.arange(300) % 20 > 0
    assert promise(CONFIDENCE, sample_of(300), is_right, Design(0.9, removed=NODES)).threshold is None


@pytest.mark.parametrize("audited", [0, 5, 20])
def test_a_small_audit_is_told_how_many_more_labels_will_do(audited):
    def on(count):
        return promise(CONFIDENCE, sample_of(count), np.ones(count, bool), Design(0.9, audited or 300))

    small = on(audited)
    assert small.threshold is None
    # With no audit there is no error rate to go by, so the advice is an audit of the usual size.
    assert 0 < small.more_labels < 200 if audited else small.more_labels == 300
    assert on(audited + small.more_labels).threshold == 0


def test_more_labels_are_not_asked_for_when_they_cannot_help():
    hopeless = promise(CONFIDENCE, sample_of(900), np.arange(900) % 2 == 0, DESIGN)
    assert (hopeless.threshold, hopeless.more_labels) == (None, None)


def test_a_class_is_weak_only_beyond_chance():
    predicted = np.repeat([0, 1, 3], 10)
    is_right = np.tile(np.arange(10), 3) < np.repeat([10, 8, 4], 10)
    assert weak_classes(predicted, is_right, 0.9) == [(3, 4, 10)]
