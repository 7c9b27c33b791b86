import itertools

import numpy as np
import pytest
from scipy.special import log_softmax

from graphreact_ray.llm.choices import ChoiceSearch, ChoiceTree


def searched(spellings, seed, bias=None, whole=False):
    """The scores of the search and of the whole tree, and the forks that the search opened."""
    tree, rng = ChoiceTree(spellings), np.random.default_rng(seed)
    logprobs = {fork.path: log_softmax(rng.normal(0, 2, len(fork.branches) + 1))[1:] for fork in tree.forks}
    search, opened = ChoiceSearch(tree, bias, whole), 0
    while forks := search.next_forks():
        for fork in forks:
            search.record(fork, logprobs[fork.path])
            opened += 1
    return search.scores, tree.scores(list(logprobs.values())), opened


@pytest.mark.parametrize("seed", range(20))
def test_the_search_finds_the_likeliest_name_and_its_probability(seed):
    rng = np.random.default_rng(seed)
    spellings = sorted({tuple(rng.integers(3, size=rng.integers(1, 4))) for _ in range(rng.integers(1, 20))})
    scores, whole, _ = searched(spellings, seed)
    assert (scores.argmax(), scores.max()) == (whole.argmax(), pytest.approx(whole.max()))
    np.testing.assert_allclose(searched(spellings, seed, whole=True)[0], whole, atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_a_tree_of_two_forks_is_scored_whole(seed):
    scores, whole, _ = searched([[0], [1], [2], [2, 0], [2, 1]], seed)
    np.testing.assert_allclose(scores, whole, atol=1e-9)


@pytest.mark.parametrize("with_bias", [False, True])
def test_47_names_of_which_some_start_alike_take_two_forks(with_bias):
    spellings = [[name] for name in range(35)] + [[35 + pair, last] for pair in range(6) for last in (0, 1)]
    bias = np.random.default_rng(0).normal(0, 1, 47) if with_bias else np.zeros(47)
    results = [searched(spellings, seed, bias) for seed in range(200)]
    assert np.mean([opened for _, _, opened in results]) <= 2
    assert np.mean([(scores - bias).argmax() == (whole - bias).argmax() for scores, whole, _ in results]) >= 0.97


def test_a_thousand_names_take_few_forks_and_keep_their_likeliest():
    spellings = list(itertools.product(range(10), repeat=3))
    results = [searched(spellings, seed) for seed in range(100)]
    assert np.mean([opened for _, _, opened in results]) <= 10
    assert sum(scores.argmax() == whole.argmax() for scores, whole, _ in results) >= 99
    assert all(np.exp(scores).sum() == pytest.approx(1) for scores, _, _ in results)


def test_a_large_tree_is_scored_whole_to_measure_the_bias():
    scores, whole, opened = searched(list(itertools.product(range(10), repeat=3)), 0, whole=True)
    assert opened == 111
    np.testing.assert_allclose(scores, whole, atol=1e-9)


def test_an_unlikely_name_that_leads_without_its_bias_is_found():
    spellings = list(itertools.product(range(10), repeat=3))
    _, whole, _ = searched(spellings, 0)
    unlikeliest = whole.argmin()
    bias = whole - 5 * (np.arange(1000) // 10 == unlikeliest // 10) - (np.arange(1000) == unlikeliest)
    scores, _, opened = searched(spellings, 0, bias)
    assert (scores - bias).argmax() == unlikeliest
    assert opened < 40
